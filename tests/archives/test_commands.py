"""Archives through `extract`, `map`, `render` and `report`."""

import json
from contextlib import nullcontext

import pytest

from rayjobs import load, read_frames
from rayjobs.archives import index
from rayjobs.engine.indexing import Inputs
from rayjobs.inputs.manifest import read_manifest
from tests.support import stages
from tests.support.archives import KINDS, pack
from tests.support.commands import rayjobs
from tests.support.corpora import events, make_clip, results, status_of
from tests.support.videos import cut_short, make_numbered_video


def test_poses_from_archives_equal_those_of_loose_files(tmp_path, extract):
    archives = []
    for number, kind in enumerate(KINDS):
        video = make_clip(tmp_path / f"loose/{number}.mp4", 30 + number, people=2)
        archives += [
            pack(tmp_path / "shards" / kind, {f"x/{number}.mp4": video.read_bytes(), f"x/{number}.txt": "Hi"})
        ]
    out = tmp_path / "out"
    extract(tmp_path / "loose", tmp_path / "right")

    done = extract(tmp_path / "shards", out, "--segment-frames", 12, "--delete-source")

    assert results(out) == results(tmp_path / "right") and len(events(out, "segment")) == 9
    assert all(archive.exists() for archive in archives) and "archive" in done.stderr
    assert (
        load(out / "2").meta.text == "Hi" and "3 already complete" in extract(tmp_path / "shards", out).stdout
    )
    drawn, right = (
        rayjobs("render", one / "2", check=True).stdout.strip() for one in (out, tmp_path / "right")
    )
    assert all(
        (one == other).all() for (_, one), (_, other) in zip(*map(read_frames, (drawn, right)), strict=True)
    )
    rayjobs("report", out, check=True)
    assert (out / "report.html").read_text().count("/9j/") == 3  # how a JPEG begins in base64

    (tmp_path / "m.csv").write_text("video,start_frame,end_frame\n2,12,24\n")
    extract(tmp_path / "m.csv", tmp_path / "clips", "--video-dir", tmp_path / "shards")
    (clip,) = (load(folder.parent) for folder in (tmp_path / "clips").glob("*/npz"))
    assert (clip.keypoints == load(out / "2").keypoints[24:48]).all()


def test_a_cut_archive_fails_only_what_it_lost(tmp_path, extract):
    video = make_clip(tmp_path / "a.mp4", 24).read_bytes()
    archive = pack(tmp_path / "cut.tar", {f"{name}.mp4": video for name in "abc"})
    whole = archive.read_bytes()
    cut_short(archive, (len(video) * 1.5 + 2048) / len(whole))

    done = extract(archive, tmp_path / "out", status=1)

    assert list(results(tmp_path / "out")) == ["a"] and "members after b.mp4 are lost" in done.stdout
    archive.write_bytes(whole)
    assert "2 extracted, 1 already complete" in extract(archive, tmp_path / "out").stdout
    assert status_of(tmp_path / "out")["ok"] == 3


@pytest.mark.parametrize("stage", ["InParts", "Listener"])
def test_a_stage_gets_a_members_frames_and_row(tmp_path, shared_ray, stage):
    video = make_numbered_video(tmp_path / "a.mp4", 30).read_bytes()
    archive = pack(tmp_path / "deflated.zip", {"a.mp4": video, "a.json": '{"text": "Hi", "signer": 3}'})
    options = ("--segment-frames", 12) if stage == "InParts" else ()

    arguments = (f"{stages.__file__}:{stage}", archive, "--out", tmp_path / "out", "--workers", 1, *options)
    rayjobs("map", *arguments, env=shared_ray.env, check=True)

    seen = json.loads((tmp_path / "out/a/seen.json").read_text())
    if stage == "InParts":
        assert (seen["text"], seen["row"]["signer"], len(seen["spans"])) == ("Hi", 3, 3)
        seen["frames"] = [number for _, number in seen["frames"]]
    assert seen["frames"] == [*range(30)]


def test_the_driver_lists_no_archive(tmp_path, shared_ray, monkeypatch):
    for number in range(3):
        pack(tmp_path / f"{number}.tar", {f"{number}.mp4": "video"})
    monkeypatch.setattr(index, "list_archive", lambda path: pytest.fail("listed in the driver"))

    with Inputs(lambda indexer: read_manifest(tmp_path, indexer=indexer)).opened(nullcontext) as (entries, _):
        assert [entry.video_id for entry in entries] == ["0", "1", "2"]

"""Which file a result was made from, and when --delete-source may delete it."""

import shutil

import pytest

from rayjobs.video.source import is_provably_whole
from tests.support.commands import rayjobs
from tests.support.corpora import QUICK, SIZE, make_clip, make_corpus, results, status_of
from tests.support.markers import walking_frames
from tests.support.videos import make_video


def test_a_source_that_two_ids_name_is_not_deleted(tmp_path, extract):
    (tmp_path / "alias.mp4").symlink_to(make_clip(tmp_path / "real.mp4", 3))
    extract(tmp_path, tmp_path / "out", "--delete-source")
    assert len(results(tmp_path / "out")) == 2 and (tmp_path / "alias.mp4").exists()


def test_a_source_stays_for_an_id_beyond_the_limit_and_goes_after_it(tmp_path, extract):
    video, manifest = make_clip(tmp_path / "take.mp4", 3), tmp_path / "list.csv"
    manifest.write_text("video_id,path\nfirst,take.mp4\nsecond,take.mp4\n")

    done = extract(manifest, tmp_path / "out", "--delete-source", "--limit", 1)
    assert video.exists() and "was kept: the manifest also names it as 'second'" in done.stderr

    extract(manifest, tmp_path / "out", "--delete-source")
    assert len(results(tmp_path / "out")) == 2 and not video.exists()


@pytest.mark.slow
def test_a_source_stays_for_another_array_task(tmp_path, marker_model):
    (tmp_path / "alias.mp4").symlink_to(make_clip(tmp_path / "real.mp4", 3))
    (tmp_path / "list.txt").write_text("real.mp4\nalias.mp4\n")
    options = ("--delete-source", "--model", marker_model, "--workers", 1, *QUICK)
    done = rayjobs("array-task", 1, 1, "list.txt", *options, cwd=tmp_path, check=True)
    assert (tmp_path / "alias.mp4").exists() and "was kept" in done.stderr


@pytest.mark.parametrize("option", [("--plan",), ("--limit", 1), ("--detach",), ("--cluster", 7)])
def test_an_array_task_refuses_what_it_cannot_do(tmp_path, option):
    manifest = make_corpus(tmp_path, a=3)
    done = rayjobs("array-task", 1, 1, manifest, "--delete-source", *option, cwd=tmp_path)
    assert done.returncode == 2 and f"{option[0]} does not apply to an array task" in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mp4", "manifest.txt"]


def test_a_download_that_may_only_have_paused_is_kept(tmp_path, extract):
    frames = walking_frames(5, 1, SIZE)
    paused = make_video(tmp_path / "paused.webm", frames, container_options={"live": "1"})
    whole = make_video(tmp_path / "whole.webm", frames)
    done = extract(tmp_path, tmp_path / "out", "--delete-source")
    assert paused.exists() and not whole.exists() and f"{paused} was kept" in done.stderr


@pytest.mark.parametrize(
    ("name", "options", "is_whole"),
    [
        *((f"a.{suffix}", {}, True) for suffix in ("mp4", "mov", "mkv", "avi")),
        ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}, True),
        ("a.mp4", {"movflags": "frag_keyframe+empty_moov+skip_trailer"}, False),
        ("a.mkv", {"live": "1"}, False),
        ("a.ts", {}, False),
    ],
)
def test_which_files_prove_that_they_are_whole(tmp_path, name, options, is_whole):
    path = make_video(tmp_path / name, walking_frames(30, 1, SIZE), container_options=options)
    assert is_provably_whole(path) == is_whole


@pytest.mark.parametrize("format", ["native", "signverse", "signverse-per-frame"])
def test_another_file_under_a_complete_id_clashes_and_the_same_file_elsewhere_does_not(
    tmp_path, extract, format
):
    first, other = make_clip(tmp_path / "a/take.mp4", 3), make_clip(tmp_path / "b/take.mp4", 3, people=2)
    out = tmp_path / "out"
    extract(first, out, "--format", format)

    clash = extract(other, out, "--delete-source", status=1).stdout
    assert str(first) in clash and str(other) in clash and other.exists()

    shutil.copy(first, other)
    first.unlink()
    (tmp_path / "list.txt").write_text(f"{first}\n")
    for same in (other, tmp_path / "list.txt"):
        assert "1 already complete" in extract(same, out).stdout


def test_a_manifest_whose_videos_are_not_there_yet_costs_room_once(tmp_path, extract):
    manifest, out = tmp_path / "list.txt", tmp_path / "out"
    manifest.write_text("".join(f"video-{number}\n" for number in range(3000)))
    make_clip(tmp_path / "other.mp4", 3)
    sizes = []
    for _ in range(2):
        extract(manifest, out, status=1)
        sizes.append(sum(path.stat().st_size for path in out.rglob("*") if path.is_file()))
    assert sizes[1] - sizes[0] < 1000 and status_of(out)["failed"] == 3000

    make_clip(tmp_path / "video-7.mp4", 3)
    extract(manifest, out, status=1)
    assert [status_of(out)[key] for key in ("ok", "failed")] == [1, 2999]

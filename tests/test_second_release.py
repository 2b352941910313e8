"""What release faa2990 stored is adopted or made again, and never refused."""

import shutil

import numpy as np

from rayjobs import Corpus, load
from tests.support.commands import rayjobs, start_rayjobs, wait_until
from tests.support.corpora import QUICK, events, make_clip, poses_in, status_of
from tests.support.maps import Project
from tests.support.poses import contents, rewrite, store


def test_its_half_finished_clips_resume(second_release, tmp_path, marker_model, extract):
    make_clip(tmp_path / "a.mp4", 120)
    table, out, gate = tmp_path / "clips.csv", tmp_path / "out", tmp_path / "gate"
    table.write_text("video,clip_id,start,end,text\na,long,0.5,5,Hello\n")
    options = ("--model", marker_model, *QUICK, "--local", "--workers=1", "--segment-frames=10")
    with start_rayjobs(
        "extract", table, "--out", out, *options, env=second_release, gate=gate, cwd=tmp_path
    ) as old:
        wait_until(gate.exists, "some segments")
        old.kill()

    extract(table, out)

    assert sum(event["frames"] for event in events(out, "segment")) <= 108, "no frame was done twice"
    extract(table, tmp_path / "anew")
    assert poses_in(out) == poses_in(tmp_path / "anew") and load(out / "long").meta.text == "Hello"


def test_its_map_is_adopted_and_loses_its_plain_values(second_release, tmp_path, shared_ray):
    project = Project(tmp_path, shared_ray.env)
    project.add("a", "b")
    rayjobs(
        *project.arguments("--set=word=sesame", "--limit=1", "--local"),
        env=second_release,
        cwd=tmp_path,
        check=True,
    )
    assert b"sesame" in (project.out / ".rayjobs/map.json").read_bytes() and status_of(project.out)["ok"] == 1

    assert "--set word differs" in project.run("--set=word=other", status=2).stderr
    assert "1 done, 1 already complete" in project.run("--set=word=sesame").stdout
    assert "2 already complete" in project.run("--set=word=sesame").stdout
    assert not [name for name, data in contents(project.out / ".rayjobs").items() if b"sesame" in data]


def test_its_exports_are_adopted_or_made_again(second_release, tmp_path):
    dataset = tmp_path / "dataset"
    for name in ("kept", "gone"):
        rewrite(store(dataset, name), format_version=lambda _: np.int32(1))

    def then(*words):
        rayjobs(*words, env=second_release, cwd=tmp_path, check=True)

    then("export", dataset, "--to=openpose")
    then("export", dataset, "--to=parquet", "--smooth=3")
    then("render", dataset, "--style=dwpose", "--size=32x32")
    then("render", dataset, "--style=dwpose", "--size=48x48", "--where=id == 'kept'")
    expected = list(Corpus(dataset, smooth=3))
    np.testing.assert_equal(list(Corpus(tmp_path / "dataset-parquet")), expected)

    said = rayjobs(
        "render", dataset, "--style=dwpose", "--size=48x48", "--stretch", "--where=id == 'kept'"
    ).stderr
    assert said == "0 videos rendered, 1 already there, 1 no longer wanted and removed\n"
    shutil.rmtree(dataset / "gone")
    said = rayjobs("export", dataset, "--to=openpose").stderr
    assert said == "0 videos exported, 1 already there, 1 no longer wanted and removed\n"
    rayjobs("export", dataset, "--to=parquet", "--smooth=3", check=True)
    np.testing.assert_equal(list(Corpus(tmp_path / "dataset-parquet")), expected[1:])

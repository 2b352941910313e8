import shlex

import pytest

from rayjobs import load, read_frames
from tests.support.commands import rayjobs, run_in_process

pytestmark = pytest.mark.slow

FEW_FRAMES = {"RAYJOBS_FRAME_STRIDE": 20}


@pytest.mark.usefixtures("holistic_model", "samples")
def test_the_demo_extracts_draws_and_can_be_run_again(tmp_path):
    out = tmp_path / "it's a demo"
    done = rayjobs("demo", "--out", out.name, cwd=tmp_path, env=FEW_FRAMES)
    assert done.returncode == 0, done.stderr
    for name, count in (("one_person", 1), ("two_people", 2), ("three_people", 3)):
        assert [len(people) for people in load(out / "dataset" / name)] == [count, count]
    assert str(out / "skeletons.mp4") in done.stdout
    assert next(read_frames(out / "skeletons.mp4"))[1].shape == (1920, 1088, 3)

    written = {path: path.stat().st_mtime_ns for path in out.rglob("poses.npz")}
    program, *arguments = shlex.split(done.stdout.partition("It ran:")[2])
    assert program == "rayjobs"
    for command in (arguments, ["demo", "--out", out]):
        again = rayjobs(*command, env=FEW_FRAMES)
        assert again.returncode == 0, again.stderr
    assert {path: path.stat().st_mtime_ns for path in out.rglob("poses.npz")} == written


def test_the_demo_leaves_a_user_s_manifest_alone(tmp_path):
    (tmp_path / "manifest.txt").write_text("mine\n")
    done = rayjobs("demo", "--out", tmp_path)
    assert done.returncode == 2
    assert "another --out" in done.stderr
    assert (tmp_path / "manifest.txt").read_text() == "mine\n"


def test_the_clips_can_be_copied_twice_but_never_over_a_user_s_video(tmp_path, samples):
    videos = tmp_path / "new" / "videos"
    for _ in range(2):
        assert run_in_process(["demo", "--copy-clips", videos]) == 0
    assert {path.name: path.read_bytes() for path in videos.iterdir()} == {
        path.name: path.read_bytes() for path in samples.values()
    }

    mine = tmp_path / "one_person.mp4"
    mine.write_text("mine")
    assert run_in_process(["demo", "--copy-clips", tmp_path]) == 2
    assert (list(tmp_path.glob("*.mp4")), mine.read_text()) == ([mine], "mine")

import shlex

import pytest

from rayjobs import load, read_frames
from tests.support.commands import rayjobs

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

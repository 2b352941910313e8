"""Today's code beside release 93c6b76, which is taken from git."""

import subprocess
import sys
from pathlib import Path

import av
import pytest

from tests.support.commands import rayjobs
from tests.support.corpora import QUICK, results
from tests.support.markers import walking_frames
from tests.support.videos import make_video

RELEASE = "93c6b76"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Runs that release's command."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(
        ["git", "archive", RELEASE, "rayjobs"], cwd=Path(__file__).parents[1], capture_output=True
    )
    if archive.returncode or not av.__version__.startswith("18."):
        pytest.skip(f"{RELEASE} needs the repository's history, and PyAV 18")
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    where = [sys.executable, "-P", "-c", "import rayjobs; print(rayjobs.__file__)"]
    assert subprocess.check_output(where, env={"PYTHONPATH": folder}, text=True).startswith(str(folder))
    return lambda *arguments: rayjobs(*arguments, env={"PYTHONPATH": folder}, cwd=folder, check=True)


def assert_same_poses(released, shared_ray, folder, *arguments):
    released("extract", *arguments, "--out", folder / "then", "--local")
    rayjobs("extract", *arguments, "--out", folder / "now", "--workers", 1, env=shared_ray.env, check=True)
    assert results(folder / "now") == results(folder / "then") != {}


@pytest.mark.parametrize("mode", [(), ("--fast",)], ids=["default", "fast"])
def test_cpu_poses_of_a_video_in_pieces_are_the_same_bits(released, shared_ray, tmp_path, marker_model, mode):
    video = make_video(tmp_path / "a.mp4", walking_frames(520, 2, (160, 120)), 30, pix_fmt="yuv420p")
    assert_same_poses(released, shared_ray, tmp_path, video, "--model", marker_model, *QUICK, *mode)


@pytest.mark.parametrize("mode", [("--frame-stride", 3), ("--fast",)], ids=["default", "fast"])
@pytest.mark.parametrize("model", ["standin", "holistic"])
def test_cpu_poses_of_real_clips_are_the_same_bits(
    released, shared_ray, tmp_path, reference_data, holistic_model, model, mode
):
    model = reference_data / model if model == "standin" else model
    options = ("--model", model, "--provider", "cpu", "--fps", 12, *mode)
    assert_same_poses(released, shared_ray, tmp_path, reference_data / "real", *options)

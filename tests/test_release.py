"""Today's code beside release 93c6b76, which is taken from git."""

import json
import os
import signal
from contextlib import contextmanager

import pytest

from rayjobs import Corpus, load
from tests.support import training
from tests.support.commands import rayjobs, start_rayjobs, wait_until
from tests.support.corpora import QUICK, events, make_corpus, poses_in, status_of, stray_files
from tests.support.crowds import crowd, link_saved
from tests.support.markers import walking_frames, write_marker_model
from tests.support.videos import make_video

pytestmark = pytest.mark.slow


def assert_same_poses(released, shared_ray, folder, *arguments):
    rayjobs("extract", *arguments, "--out", folder / "then", "--local", env=released, cwd=folder, check=True)
    now = ("--out", folder / "now", "--workers", 1, "--detector-channels", "rgb")
    rayjobs("extract", *arguments, *now, env=shared_ray.env, check=True)
    assert poses_in(folder / "now") == poses_in(folder / "then") != {}


@pytest.mark.parametrize("mode", [(), ("--fast",)], ids=["default", "fast"])
def test_cpu_poses_of_a_video_in_pieces_are_the_same_bits(released, shared_ray, tmp_path, marker_model, mode):
    # If the people filled more of the picture, --fast would suspect dissolves, and detect more often.
    video = make_video(tmp_path / "a.mp4", walking_frames(520, 2, (256, 120)), 30, pix_fmt="yuv420p")
    assert_same_poses(released, shared_ray, tmp_path, video, "--model", marker_model, *QUICK, *mode)


@pytest.mark.parametrize(
    ("model", "videos", "mode"),
    [
        ("standin", "real", ("--frame-stride", 3)),
        ("standin", "real", ("--fast",)),
        ("holistic", "real/signer.mp4", ("--frame-stride", 3)),  # Among several people, it now finds more.
    ],
    ids=["default", "fast", "holistic"],
)
def test_cpu_poses_of_real_clips_are_the_same_bits(
    released, shared_ray, tmp_path, reference_data, holistic_model, model, videos, mode
):
    model = reference_data / model if model == "standin" else model
    options = ("--model", model, "--provider", "cpu", "--fps", 12, *mode)
    assert_same_poses(released, shared_ray, tmp_path, reference_data / videos, *options)


@contextmanager
def killed_afterwards(released, folder, *arguments, gate=None):
    with start_rayjobs(*arguments, env=released, gate=gate, cwd=folder) as process:
        try:
            yield
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL


def test_a_half_finished_dataset_is_finished(released, tmp_path, marker_model, extract):
    manifest, out = make_corpus(tmp_path, done=5, bad=1, long=600), tmp_path / "out"
    (tmp_path / "bad.mp4").write_bytes(b"")
    arguments = (
        "extract",
        manifest,
        "--out",
        out,
        "--model",
        marker_model,
        *QUICK,
        "--local",
        "--workers",
        1,
    )
    assert rayjobs(*arguments, "--limit", 2, env=released, cwd=tmp_path).returncode == 1
    with killed_afterwards(released, tmp_path, *arguments, "--segment-frames", 10, gate=tmp_path / "gate"):
        wait_until((tmp_path / "gate").exists, "some segments")
    assert [status_of(out)[key] for key in ("ok", "failed", "pending")] == [1, 1, 1]

    assert "--fps" in extract(manifest, out, "--fps", 30, status=2).stderr
    assert "1 extracted, 1 already complete, 1 failed" in extract(manifest, out, status=1).stdout

    assert sum(event["frames"] for event in events(out, "segment")) <= 605, "no frame was done twice"
    assert len(events(out, "failed")) == 1 and [path.name for path in stray_files(out)] == ["bad"]
    extract(manifest, tmp_path / "anew", status=1)
    assert poses_in(out) == poses_in(tmp_path / "anew")


def test_a_half_finished_queue_is_finished(released, tmp_path):
    (tmp_path / "train.sh").write_text(
        'echo "$1" >>starts; [[ $1 == a ]] || until [[ -e go ]]; do sleep 0.1; done'
    )
    for name in ("a.yaml", "b.yaml", "c.yaml", "starts"):
        (tmp_path / name).write_text("epochs: 1" * name.endswith("yaml"))
    arguments = ("queue", "run", ".", "--settle-seconds", 0, "--command", "bash train.sh {name}")
    with killed_afterwards(released, tmp_path, *arguments):
        wait_until(lambda: "b" in (tmp_path / "starts").read_text(), "the second run")
    (tmp_path / "go").touch()

    rayjobs(*arguments, cwd=tmp_path, check=True)

    assert sorted((tmp_path / "starts").read_text().split()) == ["a", "b", "b", "c"]
    stages = json.loads(rayjobs("queue", "status", tmp_path, "--json", check=True).stdout)
    assert len(stages["finished"]) == 3 and not stages["failed"]


def test_a_run_that_was_left_is_driven_to_its_end_and_waited_for(released, tmp_path):
    project = training.make_project(tmp_path / "project")
    submit = ("submit", "--on", "local", "--runs-dir", tmp_path / "runs")
    with killed_afterwards(released, project, *submit, "--name", "old", "gated.py", tmp_path, 0):
        wait_until((tmp_path / "started").exists, "the run's start")
    (tmp_path / "go").touch()
    child = (*submit, "--after", "old", "report.py")
    variables = {"REPORT": tmp_path / "report.json"}
    assert "was cancelled or killed" in rayjobs(*child, cwd=project, env=variables).stderr

    rayjobs("submit", "--drive", tmp_path / "runs/old", check=True)

    assert "reported" in rayjobs(*child, cwd=project, env=variables, check=True).stdout


def test_a_force_that_it_left_unfinished_is_resumed(released, tmp_path, marker_model, extract):
    manifest, out = make_corpus(tmp_path, long=20, short=5), tmp_path / "out"
    arguments = ("extract", manifest, "--out", out, "--model", marker_model, *QUICK, "--local")
    rayjobs(*arguments, env=released, cwd=tmp_path, check=True)
    stopped = ("--force", "--provider", "cuda")
    rayjobs(*arguments, *stopped, env=released | {"CUDA_VISIBLE_DEVICES": ""}, cwd=tmp_path)
    (forced,) = out.glob(".rayjobs/plans/*.forced")
    os.utime(out / "long/npz/.complete", (forced.stat().st_mtime + 1,) * 2)  # as if it had got that far

    assert "1 extracted, 1 already complete" in extract(manifest, out, "--force").stdout
    assert not forced.exists()


@pytest.mark.parametrize("release", ["released", "second_release"])
def test_its_dataset_opens_without_cuts_and_goes_on_in_rgb(request, release, tmp_path, extract):
    model = write_marker_model(tmp_path / "model")
    (model / "model.toml").unlink()
    manifest, out = make_corpus(tmp_path, old=5, new=5), tmp_path / "out"
    arguments = ("extract", manifest, "--out", out, "--model", model, *QUICK, "--local", "--limit", 1)
    rayjobs(*arguments, env=request.getfixturevalue(release), cwd=tmp_path, check=True)

    extract(manifest, out, "--model", model)

    old, new = load(out / "old"), load(out / "new")
    assert (old.cuts, old.signatures, new.signatures.shape) == ([], None, (5, 7, 3))
    assert poses_in(out)["new"] == poses_in(out)["old"]
    assert [len(sample["pose"]) for sample in Corpus(out, smooth=3)] == [5, 5]
    assert rayjobs("verify", out, "--local").returncode == 0


def test_its_results_have_no_record_of_their_source_and_so_never_clash(
    released, tmp_path, marker_model, extract
):
    manifest, out = make_corpus(tmp_path, a=5), tmp_path / "out"
    arguments = ("extract", manifest, "--out", out, "--model", marker_model, *QUICK, "--local")
    rayjobs(*arguments, env=released, cwd=tmp_path, check=True)
    assert "1 already complete" in extract(make_corpus(tmp_path / "other", a=9), out).stdout


@pytest.mark.parametrize("people", [3, 40])
def test_a_crowd_gets_the_same_track_ids(released, tmp_path, people):
    path = tmp_path / "crowd.npz"
    crowd(people, 60).save(path)
    assert link_saved(path, {})[0] == link_saved(path, released)[0]

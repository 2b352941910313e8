"""Worker jobs that join a running cluster, leave it and come back."""

import json
import os
import signal
import subprocess
from contextlib import nullcontext

import numpy as np
import pytest

from rayjobs.engine.state.status import read_state
from tests.support import map_classes
from tests.support.clusters import Corpus, assert_nothing_is_left, poses
from tests.support.corpora import events
from tests.support.simulated_gpu import ON_A_SIMULATED_GPU
from tests.support.slurm_lab import CLUSTER_SCRIPT

HEAD = ("--gres=gpu:0", "--cpus-per-task=1", "--nodelist=n1")
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def grow(lab, *options, **more):
    return lab.output("rayjobs", "cluster", "grow", "--cpus=1", *options, cwd=lab.home, **more).split()


def workers_shown(lab):
    return lab.output("rayjobs", "cluster", "list").splitlines()[1].split("  ")[-1].strip()


def wait_for_work_on(lab, corpus, hosts):
    def segments():
        return read_state(corpus.dataset).segments if corpus.dataset.exists() else []

    old = len(segments())
    lab.wait_until(lambda: {one.host for one in segments()[old:]} >= set(hosts), f"segments from {hosts}")


@pytest.mark.parametrize(
    "firewall", [pytest.param(False, marks=pytest.mark.thorough), True], ids=["open", "firewall"]
)
def test_an_extraction_grows_is_preempted_and_loses_its_head(slurm_lab, tmp_path, marker_model, firewall):
    lab, corpus = slurm_lab, Corpus(tmp_path, marker_model)
    corpus.list_videos(["calm"])
    lab.output("rayjobs", *corpus.extract("--local", "--out=calm"), cwd=tmp_path)
    corpus.list_endless_videos()
    with lab.firewall() if firewall else nullcontext():
        head = lab.start_cluster(*HEAD)
        follower = lab.popen("rayjobs", *corpus.extract(), cwd=tmp_path, **PIPES)
        lab.wait_until(lambda: corpus.dataset.exists() or follower.poll() is not None, "the driver")
        assert follower.poll() is None, follower.communicate()
        wait_for_work_on(lab, corpus, ["n1"])
        (steady,) = grow(lab, "--gpu-type=h100")
        (scavenger,) = grow(lab, "--gpus=2", "--partition=scavenge", "--sbatch=--nodelist=n2")
        wait_for_work_on(lab, corpus, ["n2", "n3"])
        assert workers_shown(lab) == "2 running, 0 queued"

        lab.wait_for_job(lab.preempt("n2"))
        assert "Draining.\nPreempted: requeued." in lab.job_log(scavenger, without_slurms=True)
        lab.wait_for_log(scavenger, "Joined cluster", count=2)
        wait_for_work_on(lab, corpus, ["n2"])

        lab.output("scontrol", "requeuehold", head)
        lab.wait_until(lambda: workers_shown(lab) == "0 running, 2 queued", "the workers to free their GPUs")
        corpus.list_done_videos_and("last")
        (gate := tmp_path / "manifest.txt").rename(tmp_path / "short.txt")
        os.mkfifo(gate)  # The resumed driver waits here, until the workers are back.
        lab.output("scontrol", "release", head)
        lab.wait_for_log(steady, "Joined cluster", count=2)
        lab.wait_for_log(scavenger, "Joined cluster", count=3)
        gate.write_text((tmp_path / "short.txt").read_text())
        said = follower.communicate()[1]
        assert follower.returncode == 0, said
        lab.output("rayjobs", "cluster", "down")
        lab.wait_until(lambda: not lab.queued_jobs(), "an empty queue")

    assert "n3 has joined with GPUs that this run can't use: it was started with --provider cpu" in said
    assert "a worker job on n2 is leaving" in said and "restarting the actor" not in said
    assert "last" in corpus.done() and not read_state(corpus.dataset).failures
    calm = poses(tmp_path / "calm", "calm") | {"meta": None}  # That names the video.
    for video_id in corpus.done():
        np.testing.assert_equal(poses(corpus.dataset, video_id) | {"meta": None}, calm)
    assert_nothing_is_left(lab)


@pytest.mark.parametrize(
    "options",
    [pytest.param([], marks=pytest.mark.thorough), ["--cpu-provider=openvino"]],
    ids=["default", "openvino"],
)
def test_cpu_nodes_start_the_work_and_a_gpu_joins_them(slurm_lab, tmp_path, marker_model, options):
    lab, corpus = slurm_lab, Corpus(tmp_path, marker_model, frame_count=6)
    corpus.list_endless_videos()
    lab.start_cluster(*HEAD)
    command = corpus.extract("--provider=auto", *options, "--detach")
    lab.output("rayjobs", *command, cwd=tmp_path, env={"RAYJOBS_CACHE": tmp_path / "cache"})
    wait_for_work_on(lab, corpus, ["n1"])
    grow(lab, "--sbatch=--nodelist=n2", env={"PYTHONPATH": ON_A_SIMULATED_GPU["PYTHONPATH"]})
    wait_for_work_on(lab, corpus, ["n1", "n2"])
    lab.output("rayjobs", "cluster", "down")
    lab.wait_until(lambda: not lab.queued_jobs(), "an empty queue")

    done, segments = corpus.done(), events(corpus.dataset, "segment")
    made = {(one["host"], one["gpu"]): one["video"] for one in segments if one["video"] in done}
    assert made.keys() == {("n1", None), ("n2", "0")} and not read_state(corpus.dataset).failures
    on_cpu, on_gpu = (poses(corpus.dataset, video_id)["keypoints"] for video_id in made.values())
    assert len(on_cpu) == 12
    np.testing.assert_allclose(on_cpu, on_gpu, atol=1)
    assert_nothing_is_left(lab)


def test_a_map_waits_for_gpu_jobs_and_shrink_lets_its_calls_finish(slurm_lab, tmp_path):
    lab = slurm_lab
    Corpus(tmp_path, None, frame_count=3).list_videos(["waits-1", "waits-2"])
    lab.start_cluster(*HEAD, env={"RAYJOBS_IDLE_MINUTES": "0"})
    # As under cgroups, each job calls its GPU 0.
    (tmp_path / "site.toml").write_text("[profiles.confined]\nvariables = { CUDA_VISIBLE_DEVICES = 0 }\n")
    options = "--jobs=3", "--profile=confined", "--sbatch=--hold --nodelist=n2"
    *running, queued = grow(lab, *options, env={"RAYJOBS_CONFIG": tmp_path / "site.toml"})
    command = "map", f"{map_classes.__file__}:Scripted", "manifest.txt", "--out=out", "--set=log=."
    follower = lab.popen("rayjobs", *command, "--gpus-per-actor=1", cwd=tmp_path, **PIPES)
    next(line for line in follower.stderr if f"Slurm job {queued} is held (JobHeldUser)" in line)
    next(line for line in follower.stderr if "waiting for a worker job with a GPU" in line)
    watcher = lab.popen("rayjobs", "status", "out", "--watch", "--json", cwd=tmp_path, **PIPES)
    lab.output("scontrol", "release", ",".join(running))
    next(state for state in map(json.loads, watcher.stdout) if state["gpus_at_work"] == state["running"] == 2)

    assert "1 worker job cancelled, 0 draining" in lab.run("rayjobs", "cluster", "shrink", "--jobs=1").stderr
    assert lab.wait_for_job(queued)["JobState"] == "CANCELLED"
    assert "0 worker jobs cancelled, 2 draining" in lab.run("rayjobs", "cluster", "shrink").stderr
    for _ in running:
        next(line for line in follower.stderr if "is leaving" in line)
    (tmp_path / "go").touch()

    assert follower.wait() == 0, follower.communicate()
    assert sorted((tmp_path / "calls").read_text().split()) == ["waits-1", "waits-2"]
    assert {path.read_text() for path in tmp_path.glob("out/*/host.txt")} == {"n2 0"}
    assert {segment.gpu for segment in read_state(tmp_path / "out").segments} == {"0", "1"}
    assert [(job["JobState"], job["Restarts"]) for job in map(lab.wait_for_job, running)] == [
        ("COMPLETED", "0")
    ] * 2
    next(state for state in map(json.loads, watcher.stdout) if (state["ok"], state["gpus_at_work"]) == (2, 0))
    lab.send_signal(watcher, signal.SIGINT)
    assert "Traceback" not in watcher.communicate()[1]


@pytest.mark.every_slurm
def test_a_worker_requeues_at_its_time_limit_and_all_end_with_their_cluster(slurm_lab, tmp_path):
    lab = slurm_lab
    head = lab.sbatch(*HEAD, CLUSTER_SCRIPT, "sh", "-c", "until test -e go; do sleep 0.2; done", cwd=tmp_path)
    (worker,) = grow(lab)
    grow(lab, "--sbatch=--hold")
    lab.wait_for_log(worker, "Joined cluster")
    lab.output("scancel", "--batch", "--signal=USR1", worker)
    lab.wait_for_log(worker, "Joined cluster", count=2)
    assert "The time limit is near: requeued." in lab.job_log(worker)
    (tmp_path / "go").touch()

    lab.wait_until(lambda: not lab.queued_jobs(), "an empty queue")
    assert lab.job(head)["JobState"] == "COMPLETED"
    assert_nothing_is_left(lab)


def test_the_workers_of_a_cluster_that_never_started_end_too(slurm_lab):
    head = slurm_lab.sbatch("--hold", CLUSTER_SCRIPT)
    grow(slurm_lab)
    grow(slurm_lab, "--sbatch=--hold")
    assert workers_shown(slurm_lab) == "0 running, 1 queued, 1 held"
    slurm_lab.output("scancel", head)

    slurm_lab.wait_until(lambda: not slurm_lab.queued_jobs(), "an empty queue")

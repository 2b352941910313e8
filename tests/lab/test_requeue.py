"""Time limit, preemption and a lost head: the cluster comes back, and the extraction resumes by itself."""

import os
import subprocess
from pathlib import Path

import pytest

from rayjobs.dataset.layout import result_folder
from rayjobs.engine.state.status import read_state
from tests.support import map_classes
from tests.support.clusters import Corpus, assert_nothing_is_left
from tests.support.slurm_lab import CLUSTER_SCRIPT

SMALL = ("--gres=gpu:0", "--cpus-per-task=2")
HOLD_THE_HEAD = """
import signal, sys
if "rayjobs.cluster.node" in sys.orig_argv:
    open("held", "w").close()
    signal.pause()
"""


@pytest.fixture
def corpus(tmp_path, marker_model):
    corpus = Corpus(tmp_path, marker_model)
    corpus.list_endless_videos()
    return corpus


def wait_for_more(lab, corpus):
    done = len(corpus.done())
    lab.wait_until(lambda: len(corpus.done()) > done + 1, "more videos")


def test_a_command_drains_on_slurms_warning_is_requeued_and_finishes(slurm_lab, corpus):
    arguments = corpus.extract("--workers=1")
    job_id = slurm_lab.sbatch(*SMALL, "--signal=B:USR1@3600", CLUSTER_SCRIPT, *arguments, cwd=corpus.folder)
    wait_for_more(slurm_lab, corpus)
    first = result_folder(corpus.dataset, corpus.done()[0]) / "poses.npz"
    written_ns = first.stat().st_mtime_ns
    corpus.list_done_videos_and("last")
    # With less than the hour left, Slurm itself sends the warning.
    slurm_lab.output("scontrol", "update", f"job={job_id}", "TimeLimit=50")
    slurm_lab.wait_for_log(job_id, "draining")
    slurm_lab.output("scontrol", "update", f"job={job_id}", "TimeLimit=600", root=True)
    job, log = slurm_lab.wait_for_job(job_id), slurm_lab.job_log(job_id)

    assert (job["JobState"], job["Restarts"]) == ("COMPLETED", "1"), log
    assert log.index("draining") < log.index("Requeued, to resume") < log.index("Resuming job")
    assert "last" in corpus.done() and first.stat().st_mtime_ns == written_ns
    assert_nothing_is_left(slurm_lab)


def test_a_followed_job_outlives_preemption_and_a_lost_head(slurm_lab, corpus):
    job_id = slurm_lab.sbatch(*SMALL, "--nodes=2", CLUSTER_SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    follower = slurm_lab.popen("rayjobs", *corpus.extract("--workers=1"), cwd=corpus.folder, **pipes)
    wait_for_more(slurm_lab, corpus)

    slurm_lab.output("scontrol", "requeue", job_id)  # as preemption does
    slurm_lab.wait_for_log(job_id, " is ready ", count=2)
    wait_for_more(slurm_lab, corpus)

    head = slurm_lab.job(job_id)["BatchHost"]
    slurm_lab.power_off(head)
    corpus.list_done_videos_and("last")
    slurm_lab.wait_until(lambda: slurm_lab.job(job_id)["Restarts"] == "2", "the worker to requeue the job")
    slurm_lab.power_on(head)
    slurm_lab.wait_until(lambda: follower.poll() is not None, "the follower's end")

    said = follower.communicate()[1]
    assert follower.returncode == 0, said
    assert "after requeue 1" in said and "after requeue 2" in said
    assert "last" in corpus.done()


@pytest.mark.every_slurm
def test_a_cluster_outlives_the_signal_of_a_grace_time_drains_and_requeues(slurm_lab, corpus):
    where = "--partition=scavenge", "--nodelist=n1,n2", "--nodes=2"
    job_id = slurm_lab.sbatch(
        *SMALL, *where, CLUSTER_SCRIPT, *corpus.extract("--workers=2"), cwd=corpus.folder
    )
    wait_for_more(slurm_lab, corpus)
    corpus.list_done_videos_and("last")
    slurm_lab.preempt("n2")
    job, log = slurm_lab.wait_for_job(job_id), slurm_lab.job_log(job_id)

    assert (job["JobState"], job["Restarts"]) == ("COMPLETED", "1"), log
    assert log.index("preempted: draining") < log.index("finishing the segments") < log.index("Resuming job")
    assert "last" in corpus.done() and not read_state(corpus.dataset).failures
    assert_nothing_is_left(slurm_lab)


def test_an_idle_cluster_that_is_preempted_comes_back(slurm_lab):
    job_id = slurm_lab.start_cluster(*SMALL, "--partition=scavenge", "--nodelist=n1")
    slurm_lab.preempt("n1")

    slurm_lab.wait_for_log(job_id, " is ready ", count=2)
    assert "preempted: draining" in slurm_lab.job_log(job_id)


def test_a_head_that_is_lost_as_it_starts_is_replaced(slurm_lab, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HOLD_THE_HEAD)
    job_id = slurm_lab.sbatch(*SMALL, "--nodes=2", CLUSTER_SCRIPT, cwd=tmp_path, env={"PYTHONPATH": tmp_path})
    head = slurm_lab.wait_until(
        lambda: (tmp_path / "held").exists() and slurm_lab.job(job_id)["BatchHost"], "Ray"
    )
    other = "n2" if head == "n1" else "n1"
    # Its second thread is the one that watches.
    slurm_lab.wait_until(
        lambda: any(
            one.name().startswith("python") and one.num_threads() > 1 for one in slurm_lab.processes(other)
        ),
        "the other node's step",
    )
    slurm_lab.power_off(head)

    slurm_lab.wait_until(lambda: slurm_lab.job(job_id)["Restarts"] == "1", "the requeue")


def test_a_job_that_lost_its_script_before_any_step_is_requeued_when_it_is_seen(slurm_lab):
    job_id = slurm_lab.sbatch(
        "--nodes=2", "--no-kill", "--job-name=rayjobs-cluster", "--wrap=echo up; sleep 1d"
    )
    slurm_lab.wait_for_log(job_id, "up")
    assert "starting" in slurm_lab.output("rayjobs", "cluster", "list")
    assert slurm_lab.job(job_id)["Restarts"] == "0"
    head = slurm_lab.job(job_id)["BatchHost"]
    slurm_lab.power_off(head)
    slurm_lab.output("scontrol", "update", f"node={head}", "state=down", "reason=silent", root=True)
    slurm_lab.output("rayjobs", "cluster", "list")

    assert slurm_lab.job(job_id)["Restarts"] == "1"


def test_nothing_shows_as_running_on_a_head_that_is_silent(slurm_lab, corpus):
    job_id = slurm_lab.sbatch(*SMALL, CLUSTER_SCRIPT, *corpus.extract("--workers=1"), cwd=corpus.folder)
    wait_for_more(slurm_lab, corpus)
    slurm_lab.power_off(slurm_lab.job(job_id)["BatchHost"])
    for folder in (corpus.dataset, Path(os.environ["RAYJOBS_HOME"])):
        for beat in folder.rglob("holders/*"):
            os.utime(beat, (0, 0))  # Spares us the wait.

    assert "not answering" in slurm_lab.output("rayjobs", "cluster", "list")
    assert " waiting " in slurm_lab.output("rayjobs", "jobs", "list")
    assert "No job is at work" in slurm_lab.output("rayjobs", "status", corpus.dataset)


def test_requeues_are_bounded(slurm_lab, corpus):
    limit = {"RAYJOBS_MAX_REQUEUES": "0"}
    job_id = slurm_lab.sbatch(
        *SMALL, CLUSTER_SCRIPT, *corpus.extract("--workers=1"), cwd=corpus.folder, env=limit
    )
    wait_for_more(slurm_lab, corpus)
    slurm_lab.output("scancel", "--batch", "--signal=USR1", job_id)
    job, log = slurm_lab.wait_for_job(job_id), slurm_lab.job_log(job_id)

    assert (job["JobState"], job["ExitCode"], job["Restarts"]) == ("FAILED", "75:0", "0"), log
    assert "limit of 0 requeues" in log and "run the same command again" in log
    assert_nothing_is_left(slurm_lab)


def test_a_map_drains_is_requeued_and_finishes(slurm_lab, tmp_path):
    Corpus(tmp_path, None, frame_count=3).list_videos(["waits-1", "waits-2"])
    command = ("map", f"{map_classes.__file__}:Scripted", "manifest.txt", "--out=out", "--set=log=.")
    job_id = slurm_lab.sbatch(*SMALL, CLUSTER_SCRIPT, *command, "--workers=1", cwd=tmp_path)
    slurm_lab.wait_until((tmp_path / "calls").exists, "the first call")
    slurm_lab.output("scancel", "--batch", "--signal=USR1", job_id)
    slurm_lab.wait_for_log(job_id, "the allocation is ending")
    (tmp_path / "go").touch()
    job = slurm_lab.wait_for_job(job_id)

    assert (job["JobState"], job["Restarts"]) == ("COMPLETED", "1"), slurm_lab.job_log(job_id)
    assert sorted((tmp_path / "calls").read_text().split()) == ["waits-1", "waits-2"]
    assert len(list(tmp_path.glob("out/*/host.txt"))) == 2
    assert_nothing_is_left(slurm_lab)

"""Preempted again and again, on a Slurm that holds a job at its first automatic requeue."""

import pytest

from rayjobs.engine.state.status import read_state
from tests.support.clusters import Corpus, assert_nothing_is_left
from tests.support.corpora import events
from tests.support.slurm import new_lab
from tests.support.slurm_lab import ARRAY_SCRIPT, CLUSTER_SCRIPT, slurm_version

SCAVENGER = ("--partition=scavenge", "--nodelist=n2", "--gres=gpu:0", "--cpus-per-task=1")
PREEMPTIONS = 7


@pytest.fixture
def slurm_lab(request):
    if slurm_version() < (24, 5):
        pytest.skip("before 24.05, Slurm holds no job for its preemptions")
    with new_lab(settings=f"MaxBatchRequeue={getattr(request, 'param', 1)}") as lab:
        yield lab


@pytest.fixture
def corpus(tmp_path, marker_model):
    corpus = Corpus(tmp_path, marker_model, frame_count=6)
    corpus.list_endless_videos()
    return corpus


def wait_for_work(lab, corpus, job_id):
    """On n2, since that job last started."""
    old = len(events(corpus.dataset, "segment"))

    def is_at_work():
        job = lab.job(job_id)
        assert job["Priority"] != "0" or job["Reason"] == "job_requeued_in_held_state", lab.job_log(job_id)
        return any(event["host"] == "n2" for event in events(corpus.dataset, "segment")[old:])

    lab.wait_until(is_at_work, "work on n2")


def preempt(lab, job_id, times, corpus, before_the_last=lambda: None):
    for turn in range(1, times + 1):
        wait_for_work(lab, corpus, job_id)
        if turn == times:
            before_the_last()
        lab.wait_for_job(lab.preempt("n2"))
        assert lab.job(job_id)["Restarts"] == str(turn)


@pytest.mark.parametrize(
    ("slurm_lab", "times", "end"),
    [
        pytest.param(1, PREEMPTIONS, ("PREEMPTED", "7"), marks=pytest.mark.thorough),
        pytest.param(3, 2, ("COMPLETED", "3"), marks=pytest.mark.every_slurm),
    ],
    indirect=["slurm_lab"],
)
def test_a_cluster_outlives_its_preemptions_and_then_ends(slurm_lab, corpus, times, end):
    lab, limit = slurm_lab, {"RAYJOBS_MAX_REQUEUES": "0"}
    job_id = lab.sbatch(*SCAVENGER, CLUSTER_SCRIPT, *corpus.extract(), cwd=corpus.folder, env=limit)
    preempt(lab, job_id, times, corpus, lambda: corpus.list_done_videos_and("last"))
    job, log = lab.wait_for_job(job_id), lab.job_log(job_id)

    assert (job["JobState"], job["Restarts"], job["ExitCode"]) == (*end, "0:0"), log
    assert log.count(" is ready ") == times + 1
    assert "last" in corpus.done() and not read_state(corpus.dataset).failures
    assert_nothing_is_left(lab)


@pytest.mark.thorough
def test_a_worker_job_outlives_its_preemptions_and_then_ends(slurm_lab, corpus):
    lab = slurm_lab
    lab.start_cluster("--nodelist=n1", "--gres=gpu:0", "--cpus-per-task=1")
    options = ("--gpus=0", "--cpus=1", "--partition=scavenge", "--sbatch=--nodelist=n2")
    worker = lab.output("rayjobs", "cluster", "grow", *options, cwd=lab.home)
    lab.output("rayjobs", *corpus.extract("--detach"), cwd=corpus.folder)
    preempt(lab, worker, PREEMPTIONS, corpus)
    wait_for_work(lab, corpus, worker)
    lab.output("rayjobs", "cluster", "shrink")

    assert lab.wait_for_job(worker)["Restarts"] == str(PREEMPTIONS)
    assert not read_state(corpus.dataset).failures


@pytest.mark.thorough
def test_an_array_task_outlives_its_preemptions_and_then_ends(slurm_lab, corpus, marker_model):
    lab = slurm_lab
    lab.output("scontrol", "update", "partition=scavenge", "GraceTime=1", root=True)
    variables = {"RAYJOBS_MODEL": marker_model, "OPTIMIZED_PROVIDER": "cpu", "VIDEOS_PER_JOB": 20_000}
    job_id = lab.sbatch(
        *SCAVENGER, "--array=0", ARRAY_SCRIPT, "manifest.txt", cwd=corpus.folder, env=variables
    )
    preempt(lab, job_id, PREEMPTIONS, corpus, lambda: corpus.list_done_videos_and("last"))
    job = lab.wait_for_job(job_id)

    assert (job["Restarts"], job["ExitCode"]) == (str(PREEMPTIONS), "0:0")
    assert "last" in corpus.done() and not read_state(corpus.dataset).failures


@pytest.mark.every_slurm
def test_nobody_waits_for_a_job_that_slurm_has_held(slurm_lab, corpus):
    lab = slurm_lab
    # It exits in its grace time, as a job does whose rayjobs was killed.
    script = "--wrap=srun sh -c 'echo up; sleep 1d'"
    job_id = lab.sbatch(*SCAVENGER, "--requeue", "--job-name=rayjobs-cluster", script)
    lab.wait_for_log(job_id, "up")
    lab.wait_for_job(lab.preempt("n2"))

    listed = lab.run("rayjobs", "cluster", "list")
    assert " held (" in listed.stdout and "only an administrator can release it" in listed.stderr
    refused = lab.run("rayjobs", *corpus.extract(), cwd=corpus.folder)
    assert refused.returncode == 1 and f"Slurm job {job_id} is held" in refused.stderr

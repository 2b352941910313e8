"""A hold that a person has placed stays, and is shown."""

import json
import subprocess

from tests.support.clusters import Corpus
from tests.support.slurm_lab import CLUSTER_SCRIPT


def test_holds_outlast_requeues_and_are_shown(slurm_lab, tmp_path, marker_model):
    lab, corpus = slurm_lab, Corpus(tmp_path, marker_model, frame_count=6)
    corpus.list_endless_videos()
    head = lab.sbatch("--gres=gpu:0", "--cpus-per-task=1", CLUSTER_SCRIPT)
    worker = lab.output("rayjobs", "cluster", "grow", "--gpus=0", "--cpus=1", cwd=lab.home)
    follower = lab.popen("rayjobs", *corpus.extract("--workers=1"), cwd=tmp_path, stderr=subprocess.PIPE)
    lab.wait_for_log(worker, "Joined cluster")
    lab.wait_until(corpus.done, "a first video")

    for job_id in (worker, head):
        lab.output("scontrol", "hold", job_id)  # It keeps running until it is requeued.
        lab.output("scancel", "--batch", "--signal=USR1", job_id)
        lab.wait_until(lambda: lab.job(job_id)["JobState"] == "PENDING", "the requeue")  # noqa: B023
    next(line for line in follower.stderr if f"Cluster {head} is held" in line)

    listed = lab.run("rayjobs", "cluster", "list")
    assert " held (" in listed.stdout and "0 running, 0 queued, 1 held" in listed.stdout
    status = lab.output("rayjobs", "status", corpus.dataset)
    for job_id in (worker, head):
        assert f"`scontrol release {job_id}`" in listed.stderr and f"Slurm job {job_id} is held" in status
    held = json.loads(lab.output("rayjobs", "status", corpus.dataset, "--json"))["held_jobs"]
    assert {job["id"] for job in held} == {worker, head}

    corpus.list_done_videos_and("last")
    lab.output("scontrol", "release", head)
    lab.wait_until(lambda: follower.poll() is not None, "the follower's end")
    assert follower.returncode == 0 and "last" in corpus.done(), follower.communicate()
    assert lab.job(worker)["Priority"] == "0"

"""Sending the job that we run in back to the queue, however often it is preempted.

From 24.05, Slurm marks a job when a preemption's grace time begins, and requeues a marked job when it exits.
It counts those requeues, and at MaxBatchRequeue holds the job until an administrator releases it.
`scontrol requeue` is not counted, but it leaves the mark, so a finished job is requeued once more.
"""

import re
from contextlib import suppress
from signal import SIGTERM

from rayjobs import signals
from rayjobs.slurm import queries
from rayjobs.slurm.allocation import Allocation


def requeue(job: Allocation) -> None:
    """Raises SlurmError with the reason if it is not requeued."""
    _prepare(job)
    queries.ask("scontrol", "requeue", job.own_id)


def requeue_after(job: Allocation, other_id: str) -> None:
    """Go back to the queue, and stay there until that job has started or is cancelled."""
    _requeue_with(job, f"Dependency=after:{other_id}")


def requeue_for_gpus(job: Allocation, count: int) -> None:
    """Go back to the queue, asking for `count` GPUs on each node."""
    _requeue_with(job, f"Gres=gpu:{count}")
    with suppress(queries.SlurmError):  # Where this is refused, the job waits two minutes.
        queries.ask("scontrol", "update", f"job={job.own_id}", "StartTime=now+3")


def is_left_to_slurm(job: Allocation) -> bool:
    """For a job in its grace time: whether it may just exit, and Slurm will requeue it and not hold it."""
    # Slurm's count starts at 1. It must have room for this requeue, and for one when the job has finished.
    return _is_requeued_if_marked(job) and job.restarts + 3 <= _requeue_limit()


def end_for_good(job: Allocation, must_complete: bool) -> bool:
    """For a job that may have been preempted, and is about to exit. Gives whether it may yet start again.

    A marked job that forbids the last requeue ends as PREEMPTED. So one that `must_complete`, for the jobs
    that depend on it, takes that requeue where Slurm would not hold it.
    """
    with suppress(queries.SlurmError):
        if not _is_requeued_if_marked(job):
            return False
        if must_complete and _requeue_limit() >= 2:
            return True
        queries.ask("scontrol", "update", f"job={job.own_id}", "Requeue=0")
    return False


def _prepare(job: Allocation) -> None:
    # A requeue sends SIGTERM to all our processes. The scontrol calls that we still need inherit this.
    signals.ignore(SIGTERM)
    # Slurm would also requeue a job that its owner has just cancelled.
    if not job.is_running():
        raise queries.SlurmError("Slurm has ended the job")


def _requeue_with(job: Allocation, change: str) -> None:
    """Held meanwhile, so that it can't start without the change."""
    _prepare(job)
    is_held_by_a_person = job.details()["Priority"] == "0"  # `scontrol hold` works on a running job too.
    queries.ask("scontrol", "requeue" if is_held_by_a_person else "requeuehold", job.own_id)
    try:
        queries.ask("scontrol", "update", f"job={job.own_id}", change)
    finally:
        if not is_held_by_a_person:
            queries.ask("scontrol", "release", job.own_id)


def _requeue_limit() -> int:
    return int(queries.site_setting("MaxBatchRequeue") or 5)


def _is_requeued_if_marked(job: Allocation) -> bool:
    version = tuple(map(int, re.findall(r"\d+", queries.site_setting("SLURM_VERSION"))[:2]))
    if version < (24, 5) or not job.is_running():
        return False
    details = job.details()
    if details["Requeue"] != "1":
        return False
    try:
        if queries.site_setting("PreemptType") == "preempt/qos":
            mode = queries.ask("sacctmgr", "-nP", "show", "qos", details["QOS"], "format=PreemptMode")
            mode = queries.site_setting("PreemptMode") if mode.strip() == "cluster" else mode
        else:
            shown = queries.ask("scontrol", "show", "partition", details["Partition"])
            mode = "".join(re.findall(r"PreemptMode=(\S+)", shown))
    except queries.SlurmError:
        return False
    return "REQUEUE" in mode.upper()

"""A cluster's worker jobs, from outside: sending them away, and knowing which are still to come."""

import os
from collections.abc import Set
from contextlib import suppress

from rayjobs.cluster.folder import WORKER_PREFIX
from rayjobs.cluster.registry import Cluster, find_cluster
from rayjobs.process.environment import in_cluster_job
from rayjobs.slurm import queries
from rayjobs.storage.records import note_once


def shrink(cluster: Cluster, count: int | None) -> tuple[int, int]:
    """Send `count` worker jobs away, or all. Gives how many were cancelled, and how many now drain."""
    folder = cluster.folder
    staying = [job for job in cluster.workers if not folder.is_dismissed(job.id)]
    chosen = sorted(staying, key=lambda job: (job.state == "RUNNING", -int(job.id)))[:count]
    draining = [job for job in chosen if job.state == "RUNNING" and cluster.address]
    # All get the mark: one that is being requeued just now may outlast scancel.
    for job in chosen if cluster.address else ():
        folder.dismiss(job.id)
    if cancelled := [job.id for job in chosen if job not in draining]:
        queries.ask("scancel", *cancelled)
    return len(cancelled), len(draining)


class GpuWorkers:
    """For a driver on a cluster."""

    def __init__(self) -> None:
        self._pace = queries.Pace()
        self._states: set[str] = set()

    def are_expected(self, running_too: bool) -> bool:
        """Whether the cluster has worker jobs with GPUs in the queue, that Slurm has not held."""
        if in_cluster_job() and "SLURM_JOB_ID" in os.environ and self._pace.is_due():
            with suppress(queries.SlurmError):
                cluster = find_cluster(os.environ["SLURM_JOB_ID"])
                jobs = [job for job in cluster.workers if job.wants_gpus] if cluster else []
                self._states = {job.state for job in jobs if job.will_start}
                for job in jobs:
                    if job.is_held:
                        note_once(job.describe_hold())
        return bool(self._states if running_too else self._states - {"RUNNING"})


class Holds:
    """For `status`, which must work without Slurm, and must neither wait for the controller nor flood it."""

    def __init__(self) -> None:
        self._pace = queries.Pace()
        self._held: list[queries.QueuedJob] = []

    def among(self, job_ids: Set[str]) -> list[queries.QueuedJob]:
        """The held ones of these jobs of the user's, and of their worker jobs."""
        if job_ids and queries.is_set_up() and self._pace.is_due():
            with suppress(queries.SlurmError):
                self._held = [job for job in queries.own_jobs(at_a_glance=True) if job.is_held]
        worker_names = {f"{WORKER_PREFIX}{job_id}" for job_id in job_ids}
        return [job for job in self._held if job.id in job_ids or job.name in worker_names]

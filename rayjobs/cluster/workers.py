"""A cluster's worker jobs, from outside: sending them away, and knowing whether GPUs are still to come."""

import os
from contextlib import suppress

from rayjobs.cluster.registry import Cluster, find_cluster
from rayjobs.process.environment import in_cluster_job
from rayjobs.slurm import queries


def shrink(cluster: Cluster, count: int | None) -> tuple[int, int]:
    """Send `count` worker jobs away, or all. Gives how many were cancelled, and how many now drain."""
    folder = cluster.folder
    staying = [job for job in cluster.workers if not folder.dismissal_path(job.id).exists()]
    chosen = sorted(staying, key=lambda job: (job.state == "RUNNING", -int(job.id)))[:count]
    draining = [job for job in chosen if job.state == "RUNNING" and cluster.address]
    # All get the mark: one that is being requeued just now may outlast scancel.
    for job in chosen if cluster.address else ():
        folder.dismissal_path(job.id).touch()
    if cancelled := [job.id for job in chosen if job not in draining]:
        queries.ask("scancel", *cancelled)
    return len(cancelled), len(draining)


class GpuWorkers:
    """For a driver on a cluster."""

    def __init__(self) -> None:
        self._pace = queries.Pace()
        self._states: set[str] = set()

    def are_expected(self, running_too: bool) -> bool:
        """Whether the cluster has worker jobs with GPUs in the queue."""
        if in_cluster_job() and "SLURM_JOB_ID" in os.environ and self._pace.is_due():
            with suppress(queries.SlurmError):
                cluster = find_cluster(os.environ["SLURM_JOB_ID"])
                self._states = {job.state for job in cluster.workers if job.wants_gpus} if cluster else set()
        return bool(self._states if running_too else self._states - {"RUNNING"})

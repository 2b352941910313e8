"""Finding the user's clusters from the login node, by Slurm's queue and the folders that they publish."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rayjobs.cluster.folder import WORKER_PREFIX, Address, ClusterFolder, cluster_folders
from rayjobs.console import say
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.settings import home_dir
from rayjobs.slurm import queries

MARK = "rayjobs-cluster"
"""A cluster's job name and comment. Either one tells a cluster that has not published itself yet."""
CLUSTER_VARIABLE = "RAYJOBS_CLUSTER"
HOW_TO_START = "start one with `sbatch slurm/ray_cluster.slurm` or `rayjobs cluster up`"

_START_LIMIT_S, _END_LIMIT_S = 900, 45


@dataclass(frozen=True)
class Cluster:
    folder: ClusterFolder
    job: queries.QueuedJob
    address: Address | None  # None unless it is ready
    workers: tuple[queries.QueuedJob, ...] = ()
    is_silent: bool = False

    @property
    def id(self) -> str:
        return self.job.id

    @property
    def state(self) -> str:
        if self.address:
            return "ready"
        if self.is_silent:
            return "not answering"
        if self.job.is_held:
            return f"held ({self.job.reason})"
        if self.job.state == "PENDING":
            return "queued" if self.job.reason == "None" else f"queued ({self.job.reason})"
        return {"RUNNING": "starting", "COMPLETING": "ending"}.get(self.job.state, self.job.state.lower())


def find_clusters() -> list[Cluster]:
    """The user's clusters, queued ones too. What ended clusters could not remove themselves goes now."""
    if not queries.is_set_up():
        return []
    site = queries.site_name()
    # Listed before the queue is, so that a cluster which starts in between is not taken for ended.
    folders = [*cluster_folders(), *cluster_folders(Path.cwd())]
    jobs = {job.id: job for job in queries.own_jobs()}
    for folder in folders:
        with suppress(OSError):
            is_ours = folder.path.name == f"{site}-{folder.id}" and folder.path.stat().st_uid == os.getuid()
            if is_ours and folder.id not in jobs:
                folder.remove()
    clusters = []
    published = {folder.path.name: folder for folder in folders}
    for job in sorted(jobs.values(), key=lambda job: (len(job.id), job.id)):
        if f"{site}-{job.id}" in published:
            clusters.append(_cluster(published[f"{site}-{job.id}"], job, jobs.values()))
        elif MARK in (job.name, job.comment):
            clusters.append(_cluster(folder_of(site, job.id, job.working_folder), job, jobs.values()))
        elif job.id == os.environ.get("SLURM_JOB_ID"):  # A salloc shell's has no mark.
            folder = folder_of(site, job.id, job.working_folder)
            clusters += [_cluster(folder, job, jobs.values())] if folder.exists() else []
    # A cluster that was cancelled in the queue, or lost, could not cancel its workers.
    for name in {job.name for job in jobs.values() if job.is_waiting}:
        cluster_id = name.removeprefix(WORKER_PREFIX)
        if cluster_id != name and cluster_id.isdecimal() and cluster_id not in jobs:
            queries.cancel_named(name)
    return clusters


def folder_of(site: str, job_id: str, working_folder: Path) -> ClusterFolder:
    """In the working folder if a cluster without a home has published itself there, else in RAYJOBS_HOME."""
    usual = ClusterFolder.of(site, job_id)
    return next((one for one in cluster_folders(working_folder) if one.path.name == usual.path.name), usual)


def _cluster(folder: ClusterFolder, job: queries.QueuedJob, jobs: Iterable[queries.QueuedJob]) -> Cluster:
    address = folder.address()
    is_current = job.state == "RUNNING" and address is not None and address.restarts == job.restarts
    is_silent = is_current and folder.is_silent()
    if job.state == "RUNNING" and (is_silent or not is_current) and _has_lost_its_script(job):
        say(f"Cluster {job.id} lost {job.batch_host}, which ran its batch script: requeueing it.")
        with suppress(queries.SlurmError):
            queries.ask("scontrol", "requeue", job.id)
    workers = tuple(one for one in jobs if one.name == folder.worker_name)
    return Cluster(folder, job, address if is_current and not is_silent else None, workers, is_silent)


def _has_lost_its_script(job: queries.QueuedJob) -> bool:
    """With --no-kill the job keeps its other nodes, and perhaps nothing of ours has started on them."""
    if job.batch_host in ("", "n/a", job.node_list):
        return False
    return job.batch_host not in queries.host_names(job.node_list)


def find_cluster(cluster_id: str) -> Cluster | None:
    return next((cluster for cluster in find_clusters() if cluster.id == cluster_id), None)


def choose_cluster(wanted: str | None, if_none: str = f"you have no cluster: {HOW_TO_START}") -> Cluster:
    """The cluster with that id, or else the one in RAYJOBS_CLUSTER, or else the user's only one."""
    wanted = wanted or os.environ.get(CLUSTER_VARIABLE) or None
    found = find_clusters()
    # A job that is being requeued also passes through "ending".
    living = [c for c in found if c.state != "ending"] or [c for c in found if c.job.restarts]
    matches = [cluster for cluster in living if wanted in (None, cluster.id)]
    if len(matches) == 1:
        return matches[0]
    if not living:
        raise UsageError(if_none if wanted is None else f"there is no cluster {wanted}: {HOW_TO_START}")
    problem = "you have several clusters" if matches else f"there is no cluster {wanted}"
    lines = (f"  {c.id}  {c.state}  {c.job.node_list}".rstrip() for c in living)
    raise UsageError("\n".join([f"{problem}; choose one with --cluster ID:", *lines]))


def require_start(cluster: Cluster) -> None:
    """Raise rather than wait for ever, if Slurm has held the cluster."""
    if not cluster.job.will_start:
        raise RayjobsError(
            f"{cluster.job.describe_hold()}. Or end it with `rayjobs cluster down {cluster.id}`, "
            "start another cluster, and run the same command there."
        )


def wait_until_ready(cluster: Cluster) -> Cluster:
    said, since, pace = "", time.monotonic(), queries.Pace()
    while cluster.address is None:
        require_start(cluster)
        if cluster.state != said:
            said, since = cluster.state, time.monotonic()
            say(f"Cluster {cluster.id} is {said}; waiting for it.")
        if said == "starting" and time.monotonic() - since > _START_LIMIT_S:
            raise RayjobsError(
                f"cluster {cluster.id} runs, but has published nothing in {home_dir()}. "
                "RAYJOBS_HOME must name the same shared folder here as in the job."
            )
        while not pace.is_due((cluster.folder.exists(), cluster.folder.address())):
            time.sleep(0.5)
        try:
            latest = find_cluster(cluster.id)
        except queries.SlurmError:
            continue
        if latest is None:
            raise RayjobsError(
                f"cluster {cluster.id} ended before it was ready{queries.log_hint(cluster.id)}"
            )
        cluster = latest
    return cluster


def end_cluster(cluster: Cluster) -> None:
    queries.ask("scancel", cluster.id, *(job.id for job in cluster.workers))
    # A job stays in the queue for as long as a lost node of it can't confirm its end.
    give_up_at, pace = time.monotonic() + _END_LIMIT_S, queries.Pace()
    while time.monotonic() < give_up_at:
        if pace.is_due(cluster.folder.exists()) and not find_cluster(cluster.id):
            return
        time.sleep(0.25)

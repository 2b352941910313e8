"""The folders in which running clusters publish themselves, and finding them from the login node."""

import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from rayjobs.console import say
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.settings import home_dir
from rayjobs.slurm import queries
from rayjobs.storage.leases import living_holders
from rayjobs.storage.records import read_record, write_record

MARK = "rayjobs-cluster"
"""A cluster's job name and comment. Either one tells a cluster that has not published itself yet."""
CLUSTER_VARIABLE = "RAYJOBS_CLUSTER"
HOW_TO_START = "start one with `sbatch slurm/ray_cluster.slurm` or `rayjobs cluster up`"

_WORKER_PREFIX = "rayjobs-worker-"
_ADDRESS = {"head": str, "ray": str, "dashboard": str, "python": str, "restarts": int}
_START_LIMIT_S, _END_LIMIT_S = 900, 45


@dataclass(frozen=True)
class Address:
    head: str
    ray: str  # IP:PORT, for drivers
    dashboard: str  # IP:PORT, also of the Jobs API
    python: str
    restarts: int  # A requeued job has a new address, and a lost head can't withdraw the old one.


@dataclass(frozen=True)
class ClusterFolder:
    """Only its owner can enter it. It holds the address, the token, the nodes' logs and the jobs."""

    path: Path

    @staticmethod
    def of(site: str, job_id: str) -> "ClusterFolder":
        return ClusterFolder(home_dir() / "clusters" / f"{site}-{job_id}")

    @property
    def id(self) -> str:
        return self.path.name.rpartition("-")[2]

    @property
    def token_path(self) -> Path:
        return self.path / "token"

    @property
    def draining_path(self) -> Path:
        return self.path / "draining"

    @property
    def heartbeat_path(self) -> Path:
        return self.path / "heartbeat"

    @property
    def worker_name(self) -> str:
        """The name of each job of `cluster grow`."""
        return f"{_WORKER_PREFIX}{self.id}"

    def dismissal_path(self, worker_id: str) -> Path:
        """Tells a worker job to drain and end."""
        return self.path / f"dismissed-{worker_id}"

    def is_silent(self) -> bool:
        """Whether its batch script has stopped beating. Slurm takes minutes to give up a node."""
        return self.heartbeat_path.exists() and not living_holders(self.heartbeat_path, old_too=True)

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.withdraw()

    def publish(self, address: Address) -> None:
        write_record(self.path / "address.json", asdict(address))

    def address(self) -> Address | None:
        try:
            record = read_record(self.path / "address.json", _ADDRESS, "the cluster counts as not ready")
        except (OSError, UsageError):
            return None
        return Address(*(record[name] for name in _ADDRESS)) if record else None

    def withdraw(self) -> None:
        """Remove all that belongs to one start of the cluster. Its jobs outlast a requeue."""
        for path in (self.path / "address.json", self.token_path, self.draining_path):
            path.unlink(missing_ok=True)
        shutil.rmtree(self.heartbeat_path, ignore_errors=True)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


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
        if self.job.state == "PENDING":
            return "queued" if self.job.reason == "None" else f"queued ({self.job.reason})"
        return {"RUNNING": "starting", "COMPLETING": "ending"}.get(self.job.state, self.job.state.lower())


def cluster_folders() -> list[ClusterFolder]:
    return [ClusterFolder(path) for path in (home_dir() / "clusters").glob("*")]


def find_clusters() -> list[Cluster]:
    """The user's clusters, queued ones too. What ended clusters could not remove themselves goes now."""
    if not queries.is_set_up():
        return []
    site = queries.site_name()
    # Listed before the queue is, so that a cluster which starts in between is not taken for ended.
    folders = cluster_folders()
    jobs = {job.id: job for job in queries.own_jobs()}
    for folder in folders:
        with suppress(OSError):
            is_ours = folder == ClusterFolder.of(site, folder.id) and folder.path.stat().st_uid == os.getuid()
            if is_ours and folder.id not in jobs:
                folder.remove()
    clusters = []
    for job in sorted(jobs.values(), key=lambda job: (len(job.id), job.id)):
        folder = ClusterFolder.of(site, job.id)
        if folder in folders or MARK in (job.name, job.comment):
            clusters.append(_cluster(folder, job, jobs.values()))
    # A cluster that was cancelled in the queue, or lost, could not cancel its workers.
    for name in {job.name for job in jobs.values() if job.state == "PENDING"}:
        cluster_id = name.removeprefix(_WORKER_PREFIX)
        if cluster_id != name and cluster_id.isdecimal() and cluster_id not in jobs:
            queries.cancel_named(name)
    return clusters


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


def wait_until_ready(cluster: Cluster) -> Cluster:
    said, since, pace = "", time.monotonic(), queries.Pace()
    while cluster.address is None:
        if cluster.state != said:
            said, since = cluster.state, time.monotonic()
            say(f"Cluster {cluster.id} is {said}; waiting for it.")
        if said == "starting" and time.monotonic() - since > _START_LIMIT_S:
            raise RayjobsError(
                f"cluster {cluster.id} runs, but has published nothing in {home_dir()}. "
                "RAYJOBS_HOME must name the same shared folder here as in the job."
            )
        while not pace.is_due((cluster.folder.path.exists(), cluster.folder.address())):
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
        if pace.is_due(cluster.folder.path.exists()) and not find_cluster(cluster.id):
            return
        time.sleep(0.25)

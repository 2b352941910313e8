"""A Ray job's folder: its request, its output and its exit status.

Ray forgets its jobs with its head. These files outlast a requeue, so the next head can run an unfinished
command again, and a follower on the login node can continue.
"""

import errno
import os
import re
import secrets
import shlex
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rayjobs.cluster.jobs_api import ApiError, JobsApi
from rayjobs.cluster.registry import Address, Cluster, ClusterFolder, find_clusters
from rayjobs.process.environment import portable_variables
from rayjobs.storage.records import read_record, write_record

STOPPED = 130
UNFINISHED = os.EX_TEMPFAIL
"""The exit status of a driver that was warned, and has work left."""

_REQUEST = {
    "command": [str],
    "working_folder": str,
    "variables": {str: str},
    "resume": bool,
    "submitted_at": float,
}


@dataclass(frozen=True)
class JobRequest:
    command: list[str]  # A first word of "rayjobs" stands for the cluster's own.
    working_folder: str
    variables: dict[str, str]  # on top of the cluster's
    resume: bool  # It takes SIGUSR1 as a warning, and resumes when it is run again.
    submitted_at: float = field(default_factory=time.time)

    @staticmethod
    def from_here(command: list[str], resume: bool) -> "JobRequest":
        """With this process's working folder and variables."""
        return JobRequest(command, str(Path.cwd()), portable_variables(), resume)

    def command_line(self) -> str:
        """On one printable line, for people."""
        return "".join(letter if letter.isprintable() else "?" for letter in shlex.join(self.command))


@dataclass(frozen=True)
class Job:
    path: Path

    @staticmethod
    def named(cluster: ClusterFolder, name: str, suffix: str | None = None) -> "Job":
        words = re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:48].strip("-.") or "job"
        return Job(cluster.path / "jobs" / f"{words}-{suffix or secrets.token_hex(3)}")

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def cluster(self) -> ClusterFolder:
        return ClusterFolder(self.path.parent.parent)

    @property
    def stdout(self) -> Path:
        return self.path / "stdout"

    @property
    def stderr(self) -> Path:
        return self.path / "stderr"

    def create(self, request: JobRequest) -> None:
        # Never `parents`: that would bring back the folder of a cluster that has just ended.
        self.path.parent.mkdir(exist_ok=True)
        self.path.mkdir(exist_ok=True)
        # Made now and filled in place, because NFS remembers for up to a minute that a name is missing.
        for path in (self.stdout, self.stderr, self.path / "exit_status"):
            path.touch()
        write_record(self.path / "request.json", asdict(request), mode=0o600)

    def request(self) -> JobRequest:
        if not (record := read_record(self.path / "request.json", _REQUEST, None)):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self.path / "request.json"))
        return JobRequest(*(record[name] for name in _REQUEST))

    def start(self, address: Address) -> None:
        # The user's words reach the job through its request. The shell sees them only in a comment.
        entry = shlex.join([address.python, "-P", "-m", "rayjobs.cluster.job_entry", str(self.path)])
        entrypoint = f"# {self.request().command_line()[:1000]}\nexec {entry}"
        name = self.id.rpartition("-")[0]
        JobsApi(address.dashboard, self.cluster.token_path).submit(self.id, name, entrypoint)

    def stop(self, cluster: Cluster) -> None:
        with suppress(ApiError):
            if cluster.address and JobsApi(cluster.address.dashboard, self.cluster.token_path).stop(self.id):
                return  # It is finished once its driver has ended.
        self.finish(STOPPED)

    def exit_status(self) -> int | None:
        """None while it runs or waits to be resumed, and also once its cluster has ended."""
        try:
            return int((self.path / "exit_status").read_text().partition("\n")[0])
        except (OSError, ValueError):
            return None

    def tell(self, message: str) -> None:
        append(self.stderr, f"{message}\n".encode())

    def finish(self, status: int, cause: str | None = None) -> None:
        """Of several calls, the first counts."""
        if cause:
            self.tell(f"rayjobs: {cause}")
        append(self.path / "exit_status", f"{status}\n".encode())


def append(path: Path, data: bytes) -> None:
    # Closed each time, because that is what makes NFS pass it on.
    with path.open("ab") as file:
        file.write(data)


def jobs_of(cluster: ClusterFolder) -> list[Job]:
    requests = cluster.path.glob("jobs/*/request.json")
    return [Job(path.parent) for path in requests if read_record(path, _REQUEST, "that job is left out")]


def resumable_jobs(cluster: ClusterFolder) -> list[Job]:
    return [job for job in jobs_of(cluster) if job.exit_status() is None and job.request().resume]


def find_job(job_id: str) -> Job | None:
    return next((job for c in find_clusters() for job in jobs_of(c.folder) if job.id == job_id), None)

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
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rayjobs.cluster.folder import Address, ClusterFolder
from rayjobs.cluster.jobs_api import ApiError, JobsApi
from rayjobs.cluster.registry import Cluster, find_clusters
from rayjobs.process.environment import portable_variables
from rayjobs.redaction import without_values
from rayjobs.storage.caches import announce, refresh
from rayjobs.storage.reading import exists_now, names_in, open_to_read
from rayjobs.storage.records import Amount, read_record, write_record
from rayjobs.storage.writing import atomic_writer, remove

STOPPED = 130
UNFINISHED = os.EX_TEMPFAIL
"""The exit status of a driver that was warned, and has work left."""


@dataclass(frozen=True)
class JobRequest:
    command: list[str]  # A first word of "rayjobs" stands for the cluster's own.
    working_folder: str
    variables: dict[str, str]  # on top of the cluster's
    resume: bool  # It takes SIGUSR1 as a warning, and resumes when it is run again.
    submitted_at: Amount = field(default_factory=time.time)

    @staticmethod
    def from_here(command: list[str], resume: bool) -> "JobRequest":
        """With this process's working folder and variables."""
        return JobRequest(command, str(Path.cwd()), portable_variables(), resume)

    def command_line(self) -> str:
        """On one printable line, for people."""
        line = shlex.join(without_values(self.command))
        return "".join(letter if letter.isprintable() else "?" for letter in line)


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

    def exists(self) -> bool:
        """False once its cluster has ended."""
        return exists_now(self.path)

    def create(self, request: JobRequest, files: Mapping[str, bytes] | None = None) -> None:
        """The command finds the `files` in this folder."""
        refresh(self.path)
        # Never `parents`: that would bring back the folder of a cluster that has just ended.
        self.path.parent.mkdir(exist_ok=True)
        self.path.mkdir(exist_ok=True)
        # Filled in place, so that a follower can just open them again.
        for path in (self.stdout, self.stderr, self.path / "exit_status"):
            path.touch()
        for name, data in (files or {}).items():
            with atomic_writer(self.path / name, mode=0o600) as file:
                file.write(data)
        write_record(self.path / "request.json", asdict(request), mode=0o600)
        announce(self.cluster.path, self.path.parent, self.path)

    def request(self) -> JobRequest:
        if not (record := read_record(self.path / "request.json", JobRequest, None)):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self.path / "request.json"))
        return record

    def start(self, address: Address) -> None:
        # The user's words reach the job through its request. The shell sees them only in a comment.
        # Ray does not carry the request, since its dashboard would show the user's variables.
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
            with open_to_read(self.path / "exit_status") as file:
                return int(file.readline())
        except (OSError, ValueError):
            return None

    def mark_explained(self) -> None:
        """Say that the job's own output tells how it ended, so Ray's log has nothing to add."""
        (self.path / "explained").touch()

    def take_explained_mark(self) -> bool:
        """Taken, since the job may run again after a requeue."""
        is_explained = exists_now(self.path / "explained")
        remove(self.path / "explained")
        return is_explained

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
    folders = (cluster.path / "jobs" / name for name in names_in(cluster.path / "jobs"))
    return [
        Job(path)
        for path in folders
        if read_record(path / "request.json", JobRequest, "that job is left out")
    ]


def resumable_jobs(cluster: ClusterFolder) -> list[Job]:
    return [job for job in jobs_of(cluster) if job.exit_status() is None and job.request().resume]


def find_job(job_id: str) -> Job | None:
    return next((job for c in find_clusters() for job in jobs_of(c.folder) if job.id == job_id), None)

"""The folder in which a running cluster publishes itself."""

import os
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from rayjobs.errors import UsageError
from rayjobs.settings import HOME_VARIABLE, home_dir
from rayjobs.storage.caches import announce, refresh_from_root
from rayjobs.storage.leases import living_holders
from rayjobs.storage.reading import exists_now, names_in, open_to_read
from rayjobs.storage.records import read_record, write_record
from rayjobs.storage.writing import is_private, make_folder, make_writable_folder, remove

WORKER_PREFIX = "rayjobs-worker-"

_SPARE_HOME = f".rayjobs-home-{os.getuid()}"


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
    def spare_home(self) -> Path | None:
        """What stands in for ~/.rayjobs, if the cluster's nodes can't write there."""
        home = self.path.parents[1]
        return home if home.name == _SPARE_HOME else None

    @property
    def token_path(self) -> Path:
        return self.path / "token"

    @property
    def heartbeat_path(self) -> Path:
        return self.path / "heartbeat"

    @property
    def worker_name(self) -> str:
        """The name of each job of `cluster grow`."""
        return f"{WORKER_PREFIX}{self.id}"

    def exists(self) -> bool:
        return exists_now(self.path)

    def token(self) -> str:
        with open_to_read(self.token_path) as file:
            return file.read().decode()

    def begin_draining(self) -> None:
        self._raise_flag("draining")

    def is_draining(self) -> bool:
        return exists_now(self.path / "draining")

    def dismiss(self, worker_id: str) -> None:
        """Tell a worker job to drain and end."""
        self._raise_flag(f"dismissed-{worker_id}")

    def is_dismissed(self, worker_id: str) -> bool:
        return exists_now(self.path / f"dismissed-{worker_id}")

    def has_heartbeat(self) -> bool:
        return exists_now(self.heartbeat_path)

    def is_silent(self) -> bool:
        """Whether its batch script has stopped beating. Slurm takes minutes to give up a node."""
        return self.has_heartbeat() and not living_holders(self.heartbeat_path, old_too=True)

    def create(self) -> None:
        refresh_from_root(self.path)
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.withdraw()
        announce(*self.path.parents[:3])

    def publish(self, address: Address) -> None:
        write_record(self.path / "address.json", asdict(address))
        announce(self.path)

    def address(self) -> Address | None:
        try:
            return read_record(self.path / "address.json", Address, "the cluster counts as not ready")
        except (OSError, UsageError):
            return None

    def withdraw(self) -> None:
        """Remove all that belongs to one start of the cluster. Its jobs outlast a requeue."""
        for name in ("address.json", "token", "draining"):
            remove(self.path / name)
        _remove_folder(self.heartbeat_path)

    def remove(self) -> None:
        _remove_folder(self.path)

    def _raise_flag(self, name: str) -> None:
        (self.path / name).touch()
        announce(self.path)


def cluster_folders(working_folder: Path | None = None) -> list[ClusterFolder]:
    """Those in RAYJOBS_HOME, or else those that clusters without a home have put in that working folder."""
    home = working_folder / _SPARE_HOME if working_folder else home_dir()
    try:
        refresh_from_root(home)
        if working_folder and not is_private(home):  # Another user could pose as our cluster.
            return []
        return [ClusterFolder(home / "clusters" / name) for name in names_in(home / "clusters")]
    except PermissionError:
        return []


def ensure_home(working_folder: Path) -> None:
    """On a node. If it can't write to ~/.rayjobs, this process and its children use a spare home instead.

    That lies in the job's working folder, which the login node learns from Slurm.
    """
    home = home_dir()
    is_chosen = bool(os.environ.get(HOME_VARIABLE))
    try:
        if not is_chosen:
            home.parent.stat()  # In a container, a home folder that we made would be ours alone.
        make_writable_folder(home)
        make_folder(home / "clusters")
        return
    except OSError as error:
        problem = f"{os.uname().nodename} can't write to {home}: {error.strerror}"
    advice = f"Set {HOME_VARIABLE} to a folder that every node can write to."
    if is_chosen:
        raise UsageError(f"{problem}. {advice}")
    spare = working_folder / _SPARE_HOME
    try:
        spare.mkdir(mode=0o700, exist_ok=True)
        if not is_private(spare):
            raise UsageError(f"{problem}, and {spare} is open to other users. {advice}")
        (spare / ".gitignore").write_text("*\n")
    except OSError as error:
        raise UsageError(f"{problem}, nor to {spare}: {error.strerror}. {advice}") from None
    os.environ[HOME_VARIABLE] = str(spare)


def _remove_folder(path: Path) -> None:
    if exists_now(path):
        shutil.rmtree(path, ignore_errors=True)

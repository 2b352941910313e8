"""One Ray node, in a supervised process and a private folder, of which nothing is left behind."""

import fcntl
import json
import os
import secrets
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from subprocess import DEVNULL
from typing import Any, Literal

import psutil

from rayjobs import hardware
from rayjobs.process.logs import last_lines
from rayjobs.process.supervised import Command, SupervisedProcess, module_command
from rayjobs.slurm.network import own_address
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.writing import write_text_atomically

GPU_LABEL = "gpu-"
"""With a GPU's number in a job, names the node label that holds its number on the node."""

_PREFIX = "rayjobs-"
# Ray's sockets lie deep inside the folder, and a socket's path holds only 107 bytes.
_MAX_PARENT_BYTES = 20
# Ray opens its folder to all users, so that lies inside our private one. Sockets need the name short.
_RAY_FOLDER = "r"
_DRAIN_FILE = "drain"
# Pixels never cross the object store, so it can be small. Ray refuses less than 75 MiB.
_OBJECT_STORE_BYTES = range(80 * 2**20, 2 * 2**30)


@dataclass(frozen=True)
class NodeSpec:
    role: Literal["embedded", "head", "worker"]
    cpus: int
    gpus: int | None = None
    """None: those that the node finds visible."""
    host: str = "localhost"
    head_address: str | None = None
    ip: str | None = None
    """None: the one that leads to the head."""
    memory_bytes: int = 0
    """0: all that the node may use."""

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text: str) -> "NodeSpec":
        return NodeSpec(**json.loads(text))


@dataclass(frozen=True)
class StartedNode:
    """What a node prints, as one line of JSON, once it is up."""

    node_id: str
    address: str
    dashboard: str | None
    folder: str
    token_path: str

    @property
    def logs(self) -> Path:
        return Path(self.folder, _RAY_FOLDER, "session_latest/logs")

    def drain(self) -> None:
        """From the node's own host. It takes no more work, and ends once it has none."""
        with suppress(FileNotFoundError):
            Path(self.folder, _DRAIN_FILE).touch()

    @staticmethod
    def in_log(text: str) -> "StartedNode | None":
        for line in text.splitlines():
            with suppress(ValueError, TypeError):
                return StartedNode(**json.loads(line))
        return None


def write_new_token(path: Path) -> None:
    write_text_atomically(path, secrets.token_hex(32), mode=0o600)


@contextmanager
def running_node(spec: NodeSpec, env: dict[str, str], **streams: Any) -> Iterator[SupervisedProcess]:
    with _private_folder() as folder:
        command = Command(
            module_command("rayjobs.cluster.node", spec.to_json(), str(folder)), env, Path.cwd()
        )
        with SupervisedProcess(command, folder, stdin=DEVNULL, **streams) as process:
            yield process


@contextmanager
def _private_folder() -> Iterator[Path]:
    parents = (tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm")
    parent = next(
        Path(p) for p in parents if len(os.fsencode(p)) <= _MAX_PARENT_BYTES and os.access(p, os.W_OK)
    )
    lock_name = f"{socket.gethostname()}.lock"
    _remove_abandoned(parent, lock_name)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    try:
        with (folder / "lock").open("w") as lock:
            with suppress(OSError):  # Without locks, the folder is merely never taken for abandoned.
                fcntl.flock(lock, fcntl.LOCK_EX)
                (folder / "lock").rename(folder / lock_name)
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(parent: Path, lock_name: str) -> None:
    """Only a power cut, or a SIGKILL for the supervisor itself, leaves a folder whose lock is free."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), (folder / lock_name).open("r+") as lock:
            if folder.lstat().st_uid == os.getuid():
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)


def _run(spec: NodeSpec, folder: Path) -> None:
    """Start the node, say where it is, and stay until one of its processes dies."""
    supervisor_pid = os.getppid()
    from rayjobs.cluster.ray_internals import drain_node, start_node

    if spec.role == "embedded":
        write_new_token(folder / "token")
        os.environ["RAY_AUTH_TOKEN_PATH"] = str(folder / "token")
    refresh_from_root(os.environ["RAY_AUTH_TOKEN_PATH"])  # Each start of a cluster has a new one.
    try:
        node = start_node(spec.role, **_parameters(spec, folder))
    except Exception as error:
        _print_logs(folder)
        sys.exit(f"Ray did not start: {error}")
    token_path = os.environ["RAY_AUTH_TOKEN_PATH"]
    started = StartedNode(node.node_id, node.gcs_address, node.webui_url, str(folder), token_path)
    print(json.dumps(asdict(started)), flush=True)
    while not (dead := node.dead_processes()):
        if os.getppid() != supervisor_pid:
            shutil.rmtree(folder, ignore_errors=True)
            sys.exit("the supervisor was killed")  # Ray's processes share our fate.
        if (folder / _DRAIN_FILE).exists():
            (folder / _DRAIN_FILE).unlink()
            drain_node(node)
        time.sleep(0.5)
    _print_logs(folder)
    sys.exit(f"Ray's {dead[0][0]} ended")


def _parameters(spec: NodeSpec, folder: Path) -> dict[str, Any]:
    embedded = spec.role == "embedded"
    address = "127.0.0.1" if embedded else spec.ip or own_address(spec.head_address)
    memory_bytes = spec.memory_bytes or hardware.allowed_memory_bytes()
    store_bytes = _object_store_bytes(memory_bytes)
    return dict(  # noqa: C408 (they are keyword arguments)
        gcs_address=spec.head_address,
        node_ip_address=address,
        node_name=spec.host,
        num_cpus=spec.cpus,
        num_gpus=len(hardware.visible_gpus()) if spec.gpus is None else spec.gpus,
        labels={} if embedded else _gpu_labels(),
        memory=max(memory_bytes - store_bytes, store_bytes),
        object_store_memory=store_bytes,
        temp_dir=str(folder / _RAY_FOLDER),
        no_monitor=True,  # The autoscaler has nothing to scale.
        include_log_monitor=False,  # It would only echo actors' logs to the driver.
        include_dashboard=spec.role == "head",
        # The system picks every port, so that clusters can share a node.
        dashboard_host=address,
        dashboard_port=0,
        dashboard_agent_listen_port=0,
        min_worker_port=0,
        max_worker_port=0,
    )


def _object_store_bytes(memory_bytes: int) -> int:
    room_bytes = shutil.disk_usage("/dev/shm").free // 2 if Path("/dev/shm").is_dir() else memory_bytes
    wanted = min(memory_bytes // 10, psutil.virtual_memory().available // 4, room_bytes)
    return max(_OBJECT_STORE_BYTES.start, min(wanted, _OBJECT_STORE_BYTES.stop))


def _gpu_labels() -> dict[str, str]:
    """Where Slurm confines jobs to their devices, each job on a node calls its own first GPU 0."""
    granted = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS", "")
    visible, numbers = hardware.named_gpus() or [], granted.split(",")
    if len(visible) != len(numbers) or not all(map(str.isdecimal, (*visible, *numbers))):
        return {}
    return {f"{GPU_LABEL}{gpu}": number for gpu, number in zip(visible, numbers, strict=True)}


def _print_logs(folder: Path) -> None:
    """Ray's own account of a failure, before the supervisor removes it."""
    for log in sorted((folder / _RAY_FOLDER).glob("session_latest/logs/*.err")):
        if tail := last_lines(log, 5):
            print(f"{log.name}:\n{tail}", file=sys.stderr)


if __name__ == "__main__":
    _run(NodeSpec.from_json(sys.argv[1]), Path(sys.argv[2]))

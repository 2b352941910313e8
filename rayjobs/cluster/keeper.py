"""The process that owns one Ray node, and leaves nothing of it behind.

It runs the node until its own standard input closes or a signal comes, then kills every descendant and
removes the node's folder. A pipe closes even when its holder is killed with -9. The keeper never imports
Ray, so nothing that Ray waits for can hold it up.
"""

import ctypes
import fcntl
import json
import os
import secrets
import select
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Event
from typing import Literal

import psutil

from rayjobs.files import write_text_atomically

_PREFIX = "rayjobs-"
# Ray's sockets lie deep inside the folder, and a socket's path holds only 107 bytes.
_MAX_PARENT_BYTES = 20
_PR_SET_CHILD_SUBREAPER = 36
_KILL_LIMIT_S = 10
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1)


@dataclass(frozen=True)
class NodeSpec:
    role: Literal["embedded", "head", "worker"]
    cpus: int
    gpus: int | None = None
    """None: those that the node finds visible."""
    host: str = "localhost"
    """The name under which the other nodes reach this one."""
    head_address: str | None = None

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

    @staticmethod
    def in_line(line: str) -> "StartedNode | None":
        try:
            return StartedNode(**json.loads(line))
        except (ValueError, TypeError):
            return None


def module_command(module: str, *arguments: str) -> list[str]:
    # Without -P, a queue.py in the user's working folder would take the place of Python's own.
    return [sys.executable, "-P", "-m", module, *arguments]


def write_new_token(path: Path) -> None:
    write_text_atomically(path, secrets.token_hex(32), mode=0o600)


def adopt_orphans() -> None:
    """Make orphaned descendants our children instead of init's, so that none can slip away."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def keep(spec: NodeSpec, until: Event | None = None) -> int:
    """Run the node. The status is 0 if it was told to end, and 1 if it ended by itself."""
    signalled: list[int] = []
    for number in _ENDING_SIGNALS:
        signal.signal(number, lambda received, _: signalled.append(received))
    adopt_orphans()
    with _private_folder() as folder:
        command = module_command("rayjobs.cluster.node", spec.to_json(), str(folder))
        node_pid = os.posix_spawn(
            command[0], command, os.environ, file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, 0, 0)]
        )
        try:
            while not signalled and not (until and until.is_set()):
                if select.select([0], [], [], 0.2)[0] and not os.read(0, 4096):
                    break
                if node_pid in _reap():
                    return 1
            return 0
        finally:
            _kill_descendants()


def _reap() -> list[int]:
    ended = []
    with suppress(ChildProcessError):
        while process_id := os.waitpid(-1, os.WNOHANG)[0]:
            ended.append(process_id)
    return ended


def _kill_descendants() -> None:
    # A process inside a hung driver or file system outlasts SIGKILL. The folder must go all the same.
    give_up_at = time.monotonic() + _KILL_LIMIT_S
    # Again and again, because a dying process may just have started another.
    while (descendants := psutil.Process().children(recursive=True)) and time.monotonic() < give_up_at:
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=0.05)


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
    """Only a power cut, or a SIGKILL for the keeper itself, leaves a folder whose lock is free."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), (folder / lock_name).open("r+") as lock:
            if folder.lstat().st_uid == os.getuid():
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)


if __name__ == "__main__":
    sys.exit(keep(NodeSpec.from_json(sys.argv[1])))

"""Filling a folder of the cache once, however many processes on however many hosts want it."""

import hashlib
import json
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from rayjobs.errors import RayjobsError
from rayjobs.files import TEMPORARY_SUFFIX

LOCK_NAME = ".filling"
HEARTBEAT_S = 2.0
ABANDONED_AFTER_S = 90.0  # NFS may show a file's old times for a minute


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def holds(folder: Path, hashes: Mapping[str, str]) -> bool:
    """Whether every named file is there, with its hash."""
    try:
        return all(sha256_of(folder / name) == expected for name, expected in hashes.items())
    except OSError:
        return False


def fill_once(folder: Path, is_full: Callable[[], bool], fill: Callable[[], None]) -> None:
    """Call `fill` unless the folder is full or another process is filling it. A full one may be read-only.

    The lock only saves work: `fill` writes each file atomically, so two fillers do no harm.
    """
    if is_full():
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder / LOCK_NAME):
            if not is_full():
                fill()
            # Killed fillers left these. Only now, so that one that merely lost its lock ends well too.
            for leftover in folder.glob(f".*{TEMPORARY_SUFFIX}"):
                leftover.unlink(missing_ok=True)
    except OSError as error:
        if is_full():
            return
        raise RayjobsError(
            f"cannot fill the cache at {folder}: {error.strerror or error}. RAYJOBS_CACHE moves the cache."
        ) from None


@contextmanager
def _locked(lock: Path) -> Iterator[None]:
    """An exclusively created file, since flock is missing or local on many shared file systems."""
    while not _create(lock):
        print(f"Waiting for another process to fill {lock.parent}", file=sys.stderr, flush=True)
        _wait_for_holder(lock)
    released = threading.Event()
    threading.Thread(target=_keep_fresh, args=(lock, released), daemon=True).start()
    try:
        yield
    finally:
        released.set()
        lock.unlink(missing_ok=True)


def _create(lock: Path) -> bool:
    try:
        with lock.open("x") as file:
            json.dump({"version": 1, "host": socket.gethostname(), "pid": os.getpid()}, file)
    except FileExistsError:
        return False
    return True


def _keep_fresh(lock: Path, released: threading.Event) -> None:
    while not released.wait(HEARTBEAT_S):
        with suppress(OSError):
            os.utime(lock)


def _wait_for_holder(lock: Path) -> None:
    """Until the lock is gone. Its age is judged by this host's clock alone, since clocks differ."""
    seen_ns, seen_at = None, time.monotonic()
    with suppress(FileNotFoundError):
        while not _holder_has_died(lock):
            if (touched_ns := lock.stat().st_mtime_ns) != seen_ns:
                seen_ns, seen_at = touched_ns, time.monotonic()
            elif time.monotonic() - seen_at > ABANDONED_AFTER_S:
                break
            time.sleep(0.1)
        lock.unlink()


def _holder_has_died(lock: Path) -> bool:
    try:
        holder = json.loads(lock.read_bytes())
    except (ValueError, PermissionError):  # not written yet, or another user's
        return False
    return holder["host"] == socket.gethostname() and _has_ended(holder["pid"])


def _has_ended(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error:  # gone, or another user's and hidden
        return not psutil.pid_exists(pid)

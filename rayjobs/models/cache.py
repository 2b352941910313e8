"""Filling a folder of the cache once, however many processes on however many hosts want it."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rayjobs.console import say
from rayjobs.errors import RayjobsError
from rayjobs.storage.caches import refresh, refresh_from_root
from rayjobs.storage.leases import LEASE_S, Leases
from rayjobs.storage.reading import open_to_read
from rayjobs.storage.writing import TEMPORARY_SUFFIX


def sha256_of(path: Path) -> str:
    with open_to_read(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def holds(folder: Path, hashes: Mapping[str, str]) -> bool:
    """Whether every named file is there, with its hash."""
    try:
        return all(sha256_of(folder / name) == expected for name, expected in hashes.items())
    except OSError:
        return False


def fill_once(folder: Path, is_full: Callable[[], bool], fill: Callable[[], None]) -> None:
    """Call `fill` unless the folder is full or another process is filling it. A full one may be read-only.

    On NFS, a second filler would replace files that other hosts are reading, and their reads would fail.
    """
    refresh_from_root(folder)
    if is_full():
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _claimed(folder):
            refresh(folder)
            if not is_full():
                fill()
            # Killed fillers left these. Only now, so that one that merely lost its claim ends well too.
            for leftover in folder.glob(f".*{TEMPORARY_SUFFIX}"):
                leftover.unlink(missing_ok=True)
    except OSError as error:
        if is_full():
            return
        raise RayjobsError(
            f"cannot fill the cache at {folder}: {error.strerror or error}. RAYJOBS_CACHE moves the cache."
        ) from None


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    # A folder for each user, who may not be allowed to write in another's.
    with (
        Leases(folder.parent / f".leases-{os.getuid()}", LEASE_S) as leases,
        leases.holding(folder.name, lambda: say(f"Waiting for another process to fill {folder}")),
    ):
        yield
        leases.sweep()

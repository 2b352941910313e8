"""Each archive's listing in the cache, so that it is read through once and not by every actor and run."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from rayjobs.archives.listing import Listing, Member, Sidecar, list_archive
from rayjobs.settings import cache_dir, cache_folder
from rayjobs.storage.caches import refresh, refresh_from_root
from rayjobs.storage.leases import Leases
from rayjobs.storage.records import read_record, write_record
from rayjobs.storage.retries import retried

_FOLDER = "archives"


@dataclass
class _Members:
    members: dict[str, Member]
    fault: str


@dataclass
class _Sidecars:
    """In a file of their own, since actors do without them."""

    sidecars: dict[str, Sidecar]


Indexer = Callable[[list[Path]], dict[Path, Listing]]
"""Calls `listing_or_fault` for each archive, somewhere."""


def index_here(archives: list[Path]) -> dict[Path, Listing]:
    return {archive: listing_or_fault(archive) for archive in archives}


def listing_or_fault(archive: Path) -> Listing:
    try:
        refresh_from_root(archive)
        return listing_of(archive)
    except OSError as error:
        return Listing({}, {}, f"the archive can't be listed: {error.filename}: {error.strerror}")


def listing_of(archive: Path) -> Listing:
    """From the cache, or else made now, by one of the processes that want it."""
    key = _key(archive)
    if listing := _read(cache_dir() / _FOLDER, key):
        return listing
    folder = cache_folder(_FOLDER)
    with Leases(folder / f".leases-{os.getuid()}") as leases, leases.holding(key):
        if listing := _read(folder, key):
            return listing
        listing = retried(list_archive)(archive)
        write_record(folder / f"{key}.sidecars.json", {"sidecars": listing.sidecars}, mode=0o600)
        write_record(folder / f"{key}.json", {"members": listing.members, "fault": listing.fault}, mode=0o600)
    return listing


def cached_listing(archive: Path) -> Listing | None:
    refresh(archive)
    try:
        return _read(cache_dir() / _FOLDER, _key(archive))
    except OSError:  # Listing it will tell why.
        return None


def members_of(archive: str, status: os.stat_result) -> dict[str, Member]:
    return _members(archive, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=256)
def _members(archive: str, size_bytes: int, modified_ns: int) -> dict[str, Member]:
    record = _read_members(cache_dir() / _FOLDER, _key(Path(archive)))
    return record.members if record else listing_of(Path(archive)).members


@retried
def _key(archive: Path) -> str:
    """An index shows what the archive holds, so each user has a private one."""
    status = archive.stat()
    identity = os.getuid(), str(archive.absolute()), status.st_size, status.st_mtime_ns
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]


def _read(folder: Path, key: str) -> Listing | None:
    members = _read_members(folder, key)
    sidecars = members and read_record(folder / f"{key}.sidecars.json", _Sidecars, "it is made anew")
    return Listing(members.members, sidecars.sidecars, members.fault) if members and sidecars else None


def _read_members(folder: Path, key: str) -> _Members | None:
    try:
        return read_record(folder / f"{key}.json", _Members, "it is made anew")
    except PermissionError:
        return None

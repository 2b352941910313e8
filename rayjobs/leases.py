"""Claims on a shared file system that outlast no holder. They need neither locks nor agreeing clocks.

A holder is a process that keeps touching its file in `holders/`. A claim is a symbolic link in `claims/`
whose text is `holder/key`: making one is atomic and exclusive, on NFS too.
"""

import hashlib
import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

from rayjobs.files import write_text_atomically

VERSION = 1
LEASE_S = 45.0
# Clocks may disagree, but not by this much: a heartbeat so old need not be watched for a whole lease.
_SURELY_STALE_S = 900.0


@dataclass(frozen=True)
class Claim:
    """Proof of a claim, which a process on another host can check."""

    link: Path
    text: str

    def stands(self) -> bool:
        return _read_link(self.link) == self.text


class Leases:
    """One holder's claims in `folder`. Leaving the context gives them all up."""

    def __init__(self, folder: Path, lease_s: float = LEASE_S) -> None:
        self.holder = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}"
        self.started_ns = 0  # by the file system's clock
        self._folder = folder
        self._lease_s = lease_s
        self._held: dict[str, Claim] = {}
        self._last_change: dict[str, tuple[int, float]] = {}
        self._leaving = threading.Event()
        self._heartbeat = threading.Thread(target=self._keep_beating, name="leases", daemon=True)

    def __enter__(self) -> Self:
        for name in ("holders", "claims"):
            (self._folder / name).mkdir(parents=True, exist_ok=True)
        self._beat()
        self.started_ns = self._holder_file(self.holder).stat().st_mtime_ns
        self._heartbeat.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._heartbeat.join()
        with suppress(OSError):  # what can't be removed expires
            for key in list(self._held):
                self.release(key)
            self._holder_file(self.holder).unlink()

    def acquire(self, key: str) -> Claim | None:
        """Claim `key`, unless a living holder has it."""
        name = hashlib.sha256(os.fsencode(key)).hexdigest()[:32]
        claim = Claim(self._folder / "claims" / name, f"{self.holder}/{key}")
        if not self._take(claim.link, claim.text):
            return None
        self._held[key] = claim
        return claim

    def holds(self, key: str) -> bool:
        """False also for a claim that was taken over while this process was stopped or cut off."""
        return key in self._held and self._held[key].stands()

    def release(self, key: str) -> None:
        if self.holds(key):
            self._held[key].link.unlink(missing_ok=True)
        self._held.pop(key, None)

    def others(self) -> list[str]:
        """The other holders that may be alive."""
        return [
            holder for holder in _holders(self._folder) if holder != self.holder and self.is_alive(holder)
        ]

    def heartbeats(self) -> dict[str, int | None]:
        """The last beat of each other holder that may be alive. One that changes is alive for sure."""
        return {holder: _last_beat_ns(self._holder_file(holder)) for holder in self.others()}

    def sweep(self) -> None:
        """Remove what dead holders left."""
        for link, text in _claims(self._folder):
            if not self.is_alive(text.partition("/")[0]) and self._take(link, f"{self.holder}/"):
                link.unlink(missing_ok=True)
        claimants = {text.partition("/")[0] for _, text in _claims(self._folder)}
        self._beat()
        lapsed_ns = self._holder_file(self.holder).stat().st_mtime_ns - self._lease_s * 1e9
        for holder in _holders(self._folder):
            # Without claims it has nothing to lose, so the clocks may judge: if it lives, it writes anew.
            has_lapsed = (
                holder not in claimants and (_last_beat_ns(self._holder_file(holder)) or 0) < lapsed_ns
            )
            if has_lapsed or not self.is_alive(holder):
                self._holder_file(holder).unlink(missing_ok=True)

    def is_alive(self, holder: str) -> bool:
        if holder == self.holder:
            return True
        beat_ns = _last_beat_ns(self._holder_file(holder))
        if beat_ns is None or self.started_ns - beat_ns > _SURELY_STALE_S * 1e9:
            return False
        if holder not in self._last_change or self._last_change[holder][0] != beat_ns:
            self._last_change[holder] = beat_ns, time.monotonic()
        return time.monotonic() - self._last_change[holder][1] < self._lease_s

    def _take(self, link: Path, text: str) -> bool:
        with suppress(FileExistsError):
            link.symlink_to(text)
            return True
        current = _read_link(link)
        if current is None or current == text:  # just released; or NFS repeated our own request
            return current == text or self._take(link, text)
        holder = current.partition("/")[0]
        if self.is_alive(holder):
            return False
        # Replacing a dead holder is a claim of its own, so that of several successors only one does it.
        takeover = link.with_name(hashlib.sha256(os.fsencode(link.name + holder)).hexdigest()[:32])
        if not self._take(takeover, text):
            return False
        if _read_link(link) != current:
            takeover.unlink(missing_ok=True)
            return False
        takeover.replace(link)
        return True

    def _holder_file(self, holder: str) -> Path:
        return self._folder / "holders" / holder

    def _beat(self) -> None:
        try:
            os.utime(self._holder_file(self.holder))
        except FileNotFoundError:
            process = {"pid": os.getpid(), "started": _start_of(os.getpid())}
            identity = {"version": VERSION, "pid_space": _pid_space(), **process}
            write_text_atomically(self._holder_file(self.holder), json.dumps(identity))

    def _keep_beating(self) -> None:
        while not self._leaving.wait(self._lease_s / 9):
            with suppress(OSError):  # the file system may come back before the lease ends
                self._beat()


def living_holders(folder: Path) -> set[str]:
    """At a glance, by this host's clock: good for display, not for taking a claim over."""
    beats = {holder: _last_beat_ns(folder / "holders" / holder) for holder in _holders(folder)}
    return {holder for holder, ns in beats.items() if ns and time.time() - ns / 1e9 < 2 * LEASE_S}


def claimed_keys(folder: Path) -> set[str]:
    """The keys that `living_holders` have."""
    living = living_holders(folder)
    claims = (text.partition("/") for _, text in _claims(folder))
    return {key for holder, _, key in claims if holder in living and key}


def _names(folder: Path) -> list[str]:
    try:
        return [path.name for path in folder.iterdir() if not path.name.startswith(".")]
    except FileNotFoundError:
        return []


def _holders(folder: Path) -> list[str]:
    return _names(folder / "holders")


def _claims(folder: Path) -> Iterator[tuple[Path, str]]:
    for name in _names(folder / "claims"):
        if text := _read_link(folder / "claims" / name):
            yield folder / "claims" / name, text


def _read_link(link: Path) -> str | None:
    try:
        return os.readlink(link)  # noqa: PTH115 (Path would tidy the text)
    except FileNotFoundError:
        return None


def _last_beat_ns(holder_file: Path) -> int | None:
    """None for a holder that has left, or that ran on this host and is gone."""
    try:
        with holder_file.open() as file:  # opening, unlike stat, gets past NFS's attribute cache
            beat_ns = os.fstat(file.fileno()).st_mtime_ns
            identity: dict[str, Any] = json.load(file)
    except (FileNotFoundError, ValueError):
        return None
    local = identity.get("pid_space") == _pid_space()
    return None if local and _start_of(identity["pid"]) != identity["started"] else beat_ns


def _pid_space() -> str:
    """Equal for processes that can see each other. Containers may share a host name and nothing else."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()} {os.getuid()}"
    except OSError:
        return socket.gethostname()


def _start_of(pid: int) -> int | None:
    """Hundredths of a second from boot to the process's start, which tell it from a later one with its id."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        return round((process.create_time() - psutil.boot_time()) * 100)
    except psutil.Error:
        return None

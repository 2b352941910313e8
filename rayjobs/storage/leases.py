"""Claims on a shared file system that outlast no holder. They need neither locks nor agreeing clocks.

A holder is a process that keeps touching its file in `holders/`. A claim is a symbolic link in `claims/`
whose text is `holder/key`: making one is atomic and exclusive, on NFS too.
"""

import hashlib
import math
import os
import secrets
import socket
import stat
import threading
import time
from collections.abc import Callable, Iterator, Set
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Self

import msgspec
import psutil

from rayjobs.errors import UsageError
from rayjobs.storage.reading import modified_ns, names_in, open_to_read, read_link, status_of
from rayjobs.storage.records import convert, note_once, parse_record, write_record
from rayjobs.storage.retries import StorageError, briefly, naming, retried, retry
from rayjobs.storage.writing import discard, make_folder, remove, rename

LEASE_S = 45.0
_BEATS_A_LEASE = 9
_LOCK_KEY = ""
_POLL_S = 0.1


@dataclass(frozen=True)
class _Identity:
    """What a holder's file says, so that a process on its host can tell at once that it is gone."""

    pid_space: str
    pid: Annotated[int, msgspec.Meta(gt=0, lt=2**31)]
    started: int | None = None


@dataclass(frozen=True)
class Claim:
    """Proof of a claim, which a process on another host can check."""

    link: Path
    text: str

    def stands(self) -> bool:
        return read_link(self.link) == self.text


class Leases:
    """One holder's claims in `folder`. Leaving the context gives them all up."""

    def __init__(self, folder: Path, lease_s: float = LEASE_S) -> None:
        self.holder = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}"
        self._folder = folder
        self._lease_s, self._beat_s = lease_s, lease_s / _BEATS_A_LEASE
        self._held: dict[str, Claim] = {}
        self._last_change: dict[str, tuple[int, float]] = {}
        self._beating_since = self._beaten_at = 0.0
        self._leaving = threading.Event()
        self._heartbeat = threading.Thread(target=self._keep_beating, name="leases", daemon=True)

    def __enter__(self) -> Self:
        for name in ("holders", "claims"):
            make_folder(self._folder / name)
        self._write_identity()
        retry(self._beat)
        self._heartbeat.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._heartbeat.join()
        with suppress(OSError, StorageError), briefly():  # what can't be removed expires
            for key in list(self._held):
                self.release(key)
            remove(self._holder_file(self.holder))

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
        if claim := self._held.pop(key, None):
            # Checked at each try: once the link is gone, another holder may make it anew.
            retry(lambda: claim.link.unlink(missing_ok=True) if claim.stands() else None)

    @contextmanager
    def holding(self, key: str, on_wait: Callable[[], object] = lambda: None) -> Iterator[None]:
        """Wait for the claim on `key`, and release it on leaving. `on_wait` is called if it is taken."""
        if not self.acquire(key):
            on_wait()
            while not self.acquire(key):
                time.sleep(_POLL_S)
        try:
            yield
        finally:
            self.release(key)

    def alone(self) -> AbstractContextManager[None]:
        """For a moment's work that only one holder at a time may do."""
        return self.holding(_LOCK_KEY)

    def others(self) -> list[str]:
        """The other holders that may be alive."""
        return [
            holder for holder in _holders(self._folder) if holder != self.holder and self.is_alive(holder)
        ]

    def has_company(self) -> bool:
        """Whether another holder is alive. It may take a lease to tell."""
        first = self.heartbeats()
        while beats := self.heartbeats():
            if any(ns != first.get(holder) for holder, ns in beats.items()):
                return True
            time.sleep(_POLL_S * self._beat_s)
        return False

    def heartbeats(self) -> dict[str, int | None]:
        """The last beat of each other holder that may be alive. One that changes is alive for sure."""
        return {holder: _last_beat_ns(self._holder_file(holder)) for holder in self.others()}

    def sweep(self) -> None:
        """Remove what dead holders left."""
        for link, text in _claims(self._folder):
            if not self.is_alive(text.partition("/")[0]) and self._take(link, f"{self.holder}/"):
                remove(link)
        claimants = {text.partition("/")[0] for _, text in _claims(self._folder)}
        for holder in _holders(self._folder):
            # Without claims it has nothing to lose: if it lives, it writes its file anew.
            if self._silent_s(holder) >= (self._lease_s if holder in claimants else 2 * self._beat_s):
                discard(self._holder_file(holder))

    def is_alive(self, holder: str) -> bool:
        return self._silent_s(holder) < self._lease_s

    def _silent_s(self, holder: str) -> float:
        """By our own clock, and only while our own beats got through: in an outage everybody is silent."""
        if holder == self.holder:
            return 0.0
        beat_ns = _last_beat_ns(self._holder_file(holder))
        if beat_ns is None:
            return math.inf
        if holder not in self._last_change or self._last_change[holder][0] != beat_ns:
            self._last_change[holder] = beat_ns, time.monotonic()
        return self._beaten_at - max(self._last_change[holder][1], self._beating_since)

    @retried
    def _take(self, link: Path, text: str) -> bool:
        with suppress(FileExistsError):
            link.symlink_to(text)
            return True
        current = read_link(link)
        if current is None:  # just released; or a copy of the folder has made a plain file of it
            if (status := status_of(link, follow_links=False)) and not stat.S_ISLNK(status.st_mode):
                remove(link)
            return self._take(link, text)
        if current == text:  # NFS repeated our own request
            return True
        holder = current.partition("/")[0]
        if self.is_alive(holder):
            return False
        # Replacing a dead holder is a claim of its own, so that of several successors only one does it.
        takeover = link.with_name(hashlib.sha256(os.fsencode(link.name + holder)).hexdigest()[:32])
        if not self._take(takeover, text):
            return False
        if read_link(link) != current:
            remove(takeover)
            return False
        rename(takeover, link)
        return True

    def _holder_file(self, holder: str) -> Path:
        return self._folder / "holders" / holder

    def _write_identity(self) -> None:
        identity = _Identity(_pid_space(), os.getpid(), _start_of(os.getpid()))
        write_record(self._holder_file(self.holder), asdict(identity))

    def _beat(self) -> None:
        try:
            os.utime(self._holder_file(self.holder))
        except FileNotFoundError:
            self._write_identity()
        now = time.monotonic()
        if now - self._beaten_at > self._lease_s / 2:
            self._beating_since = now
        self._beaten_at = now

    def _keep_beating(self) -> None:
        while not self._leaving.wait(self._beat_s):
            with suppress(OSError, StorageError), briefly():  # it may be back before the lease ends
                retry(self._beat)


def living_holders(folder: Path, for_sure: bool = False, old_too: bool = False) -> set[str]:
    """Return the live holders without taking a lease.

    A beat that looks old by our clock may come from a slow one, so it is watched. Unless `for_sure`, that
    takes one beat's time at most, and beats that look hours old are watched only with `old_too`.
    """
    beats = {holder: _last_beat_ns(folder / "holders" / holder) for holder in _holders(folder)}
    ages_s = {holder: abs(time.time() - ns / 1e9) for holder, ns in beats.items() if ns is not None}
    living = {holder for holder, age_s in ages_s.items() if age_s < 2 * LEASE_S}
    watched = {holder for holder, age_s in ages_s.items() if for_sure or old_too or age_s < 2 * 3600} - living
    deadline = time.monotonic() + (LEASE_S if for_sure else LEASE_S / _BEATS_A_LEASE + 1)
    while watched and time.monotonic() < deadline:
        time.sleep(5 * _POLL_S)
        now = {holder: _last_beat_ns(folder / "holders" / holder) for holder in watched}
        living |= {holder for holder, ns in now.items() if ns not in (None, beats[holder])}
        watched = {holder for holder, ns in now.items() if ns == beats[holder]}
    return living


def claimed_keys(folder: Path, living: Set[str] | None = None) -> set[str]:
    """The keys that `living_holders` have."""
    living = living_holders(folder) if living is None else living
    claims = (text.partition("/") for _, text in _claims(folder))
    return {key for holder, _, key in claims if holder in living and key}


def _names(folder: Path) -> list[str]:
    return [name for name in names_in(folder) if not name.startswith(".")]


def _holders(folder: Path) -> list[str]:
    return _names(folder / "holders")


def _claims(folder: Path) -> Iterator[tuple[Path, str]]:
    for name in _names(folder / "claims"):
        if text := read_link(folder / "claims" / name):
            yield folder / "claims" / name, text


@retried
def _last_beat_ns(holder_file: Path) -> int | None:
    """None for a holder that has left, or that ran on this host and is gone."""
    try:
        # Opening, unlike stat, gets past NFS's attribute cache.
        with naming(holder_file), open_to_read(holder_file) as file:
            beat_ns, text = os.fstat(file.fileno()).st_mtime_ns, file.read()
        identity = convert(parse_record(text, holder_file), _Identity)
    except (FileNotFoundError, IsADirectoryError):
        return None
    except PermissionError:
        return modified_ns(holder_file)
    except (ValueError, UsageError):
        identity = None
    if identity is None:
        note_once(f"{holder_file} is damaged; only its time is used")
        return beat_ns
    is_local = identity.pid_space == _pid_space()
    return None if is_local and _start_of(identity.pid) != identity.started else beat_ns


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

"""What runs did: a journal for each."""

import os
import secrets
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec

from rayjobs.dataset.layout import state_folder
from rayjobs.engine.state.failures import Attempt
from rayjobs.storage.mounts import sharing_hint
from rayjobs.storage.reading import names_in
from rayjobs.storage.records import VERSION, Amount, Count, LineWriter, Record, convert, note_once, read_lines
from rayjobs.storage.writing import make_folder

Event = Record

_SUFFIX = ".jsonl"
_ORDERED = ("started", "failed", "skipped", "reset")


class _AnyEvent(msgspec.Struct, kw_only=True):
    version: int
    event: str
    time: Annotated[float, msgspec.Meta(ge=0, lt=2**36)]
    order: Count | None = None


class _Started(_AnyEvent):
    plan: str | None = None
    retries: bool | None = None
    slurm_job: str | None = None


class _OfVideo(_AnyEvent):
    video: str


class _Segment(_OfVideo):
    frames: Count
    seconds: Amount
    host: str
    gpu: str | None = None

    def __post_init__(self) -> None:
        if self.seconds > self.time:
            raise ValueError("it would have begun before 1970")


class _Failed(_OfVideo):
    cause: str
    lasts: bool | None = None
    tries: list[Attempt] | None = None


class _Quarantined(_AnyEvent):
    cause: str
    host: str
    gpu: str | None = None


class _Gpus(_AnyEvent):
    count: Count


_KINDS: dict[str, type[_AnyEvent]] = {
    "started": _Started,
    "segment": _Segment,
    "quarantined": _Quarantined,
    "gpus": _Gpus,
    "ok": _OfVideo,
    "reset": _OfVideo,
    "failed": _Failed,
    "skipped": _Failed,
}


class Journal:
    """One writer's file. NFS loses lines when hosts append to the same one.

    Hosts' clocks disagree, so an event's `order` is the number of journals that its writer has seen.
    """

    def __init__(self, dataset: Path, writer: str | None = None) -> None:
        writer = writer or f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}"
        self._path = _folder(dataset) / f"{writer}{_SUFFIX}"
        make_folder(self._path.parent)
        self._lines = LineWriter(self._path)
        self.order = 0

    def append(self, event: str, **fields: Any) -> None:
        if event in _ORDERED or not self.order:
            self.order = len({self._path.name, *names_in(self._path.parent)})
        head = {"version": VERSION, "time": round(time.time(), 3), "order": self.order, "event": event}
        self._lines.append([head | fields])

    def reset(self, video_id: str, reason: str) -> None:
        """Say that a video is to be extracted again."""
        self.append("reset", video=video_id, reason=reason)

    def sync_if_due(self) -> None:
        self._lines.sync_if_due()

    def close(self) -> None:
        self._lines.close()


def read_journals(dataset: Path) -> Iterator[tuple[str, Event]]:
    """Each event with its writer's name, in order within a journal."""
    for name in sorted(name for name in names_in(_folder(dataset)) if name.endswith(_SUFFIX)):
        writer = name.removesuffix(_SUFFIX)
        try:
            yield from ((writer, event) for event in read_lines(_folder(dataset) / name, _checked))
        except (PermissionError, IsADirectoryError) as error:
            note_once(f"{error.filename} is left out: {error.strerror}{sharing_hint(error, dataset)}")


def _checked(event: Any) -> Event | None:
    """A later release may write kinds of events that this one does not know."""
    kind = _KINDS.get(str(event.get("event")), _AnyEvent) if isinstance(event, dict) else _AnyEvent
    return event if convert(event, kind) else None


def _folder(dataset: Path) -> Path:
    return state_folder(dataset) / "journal"

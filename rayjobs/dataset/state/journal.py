"""What runs did: a journal for each."""

import os
import secrets
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rayjobs.dataset.layout import state_folder
from rayjobs.dataset.state.failures import ATTEMPT_SHAPE
from rayjobs.storage.mounts import sharing_hint
from rayjobs.storage.reading import names_in
from rayjobs.storage.records import VERSION, LineWriter, Record, fits, note_once, read_lines
from rayjobs.storage.writing import make_folder

Event = Record

_SUFFIX = ".jsonl"
_ORDERED = ("started", "failed", "skipped", "reset")
_WHERE = {"host": str, "gpu": (str, None)}
_FAILURE = {"video": str, "cause": str, "lasts": (bool, None), "tries": ([ATTEMPT_SHAPE], None)}
_SHAPES = {
    "started": {"plan": (str, None), "retries": (bool, None), "slurm_job": (str, None)},
    "segment": {"video": str, "frames": int, "seconds": float, **_WHERE},
    "quarantined": {"cause": str, **_WHERE},
    "gpus": {"count": int},
    "ok": {"video": str},
    "reset": {"video": str},
    "failed": _FAILURE,
    "skipped": _FAILURE,
}
_EVERY_EVENT = {"version": int, "event": str, "time": float, "order": (int, None)}
_LAST_TIME = 2**36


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
            yield from ((writer, event) for event in read_lines(_folder(dataset) / name, _is_event))
        except (PermissionError, IsADirectoryError) as error:
            note_once(f"{error.filename} is left out: {error.strerror}{sharing_hint(error, dataset)}")


def _is_event(event: Any) -> bool:
    return (
        fits(event, _EVERY_EVENT)
        and 0 <= event["time"] < _LAST_TIME
        and fits(event, _SHAPES.get(event["event"], {}))
        and (event["event"] != "segment" or (event["frames"] >= 0 and 0 <= event["seconds"] <= event["time"]))
    )


def _folder(dataset: Path) -> Path:
    return state_folder(dataset) / "journal"

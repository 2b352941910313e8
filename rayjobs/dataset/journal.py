"""Append-only journals of what happened to a dataset: one file a run, one JSON object a line."""

import json
import os
import secrets
import socket
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rayjobs.dataset.layout import state_folder
from rayjobs.errors import UsageError

VERSION = 1

Event = dict[str, Any]


class Journal:
    """One writer's file. NFS loses lines when hosts append to the same one."""

    def __init__(self, dataset: Path, writer: str | None = None) -> None:
        writer = writer or f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}"
        self._path = _folder(dataset) / f"{writer}.jsonl"
        self._path.parent.mkdir(parents=True, exist_ok=True)

    def append(self, event: str, **fields: Any) -> None:
        self.append_all(event, [fields])

    def append_all(self, event: str, records: Iterable[Event]) -> None:
        head = {"version": VERSION, "time": round(time.time(), 3), "event": event}
        with self._path.open("a") as file:
            file.writelines(json.dumps(head | fields) + "\n" for fields in records)

    def reset(self, video_id: str, reason: str) -> None:
        """Say that a video is to be extracted again."""
        self.append("reset", video=video_id, reason=reason)


def read_journals(dataset: Path) -> Iterator[tuple[str, Event]]:
    """Each event with its writer's name, in order within a journal. Torn lines are passed over."""
    for path in sorted(_folder(dataset).glob("*.jsonl")):
        writer = path.stem
        with path.open(errors="replace") as file:
            for line in file:
                try:
                    event = json.loads(line)
                    version = int(event["version"])
                except (ValueError, KeyError, TypeError):
                    continue
                if version > VERSION:
                    raise UsageError(f"{path}: written by a newer rayjobs; upgrade to read it")
                yield writer, event


def _folder(dataset: Path) -> Path:
    return state_folder(dataset) / "journal"

"""What runs were asked for and what they did: a plan for each manifest, and a journal for each run."""

import hashlib
import json
import os
import secrets
import socket
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rayjobs.dataset.layout import state_folder
from rayjobs.errors import UsageError
from rayjobs.files import write_text_atomically

VERSION = 1

Event = dict[str, Any]


class Journal:
    """One writer's file. NFS loses lines when hosts append to the same one."""

    def __init__(self, dataset: Path, writer: str | None = None) -> None:
        writer = writer or f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}"
        self._path = state_folder(dataset) / "journal" / f"{writer}.jsonl"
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
    """Each event with its writer's name, in order within a journal. Torn lines are skipped."""
    for path in sorted(state_folder(dataset).glob("journal/*.jsonl")):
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


class Plan:
    """A list of ids, stored under its hash: running a manifest again adds nothing."""

    def __init__(self, dataset: Path, video_ids: Sequence[str]) -> None:
        text = json.dumps({"version": VERSION, "videos": video_ids})
        self.name = hashlib.sha256(text.encode()).hexdigest()[:24]
        path = state_folder(dataset) / "plans" / f"{self.name}.json"
        self._forced = path.with_suffix(".forced")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_text_atomically(path, text)

    def is_being_forced(self) -> bool:
        return self._forced.exists()

    def begin_forcing(self) -> int:
        """The time, by the file system's clock, before which results no longer count.

        It stands until `end_forcing`, so that an interrupted --force resumes instead of starting over.
        """
        if not self.is_being_forced():
            write_text_atomically(self._forced, json.dumps({"version": VERSION}))
        return self._forced.stat().st_mtime_ns

    def end_forcing(self) -> None:
        self._forced.unlink(missing_ok=True)


def read_plans(dataset: Path) -> dict[str, set[str]]:
    """Each plan's ids, by its name."""
    plans = {}
    for path in state_folder(dataset).glob("plans/*.json"):
        try:
            plans[path.stem] = set(json.loads(path.read_bytes())["videos"])
        except (ValueError, KeyError, TypeError):
            raise UsageError(f"{path}: damaged; delete it, and the next extraction writes it anew") from None
    return plans

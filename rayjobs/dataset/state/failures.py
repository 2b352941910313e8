"""Each video's failure and its failed attempts, across runs.

The journals say the same. A file for each such video lets a run check one without reading them all.
"""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from rayjobs.dataset.layout import state_folder
from rayjobs.files import write_text_atomically

VERSION = 1
_NAMED_A_CAUSE = 10


class Status(StrEnum):
    OK = "ok"
    FAILED = "failed"
    SKIPPED = "skipped"
    RUNNING = "running"
    PENDING = "pending"


class Location(NamedTuple):
    """Where an actor runs."""

    host: str
    gpu: str | None

    def __str__(self) -> str:
        return self.host if self.gpu is None else f"{self.host} GPU {self.gpu}"


@dataclass(frozen=True)
class Attempt:
    """One time that a video crashed or hung its actor."""

    host: str
    gpu: str | None
    reason: str
    work: str  # such as "frames from 961"

    def __str__(self) -> str:
        return f"{Location(self.host, self.gpu)}, {self.work}: {self.reason}"


@dataclass(frozen=True)
class FailureRecord:
    fingerprint: str  # of the source file: a changed file starts afresh
    status: Status = Status.PENDING
    cause: str = ""
    tries: list[Attempt] = field(default_factory=list)


def read_failure(dataset: Path, video_id: str, fingerprint: str, retry_before_ns: int = 0) -> FailureRecord:
    clean = FailureRecord(fingerprint)
    try:
        with _path(dataset, video_id).open() as file:
            recorded_ns, stored = os.fstat(file.fileno()).st_mtime_ns, json.load(file)
        attempts = [Attempt(**one) for one in stored["tries"]]
        record = FailureRecord(stored["fingerprint"], Status(stored["status"]), stored["cause"], attempts)
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return clean  # at worst, the video is tried again
    is_retried = record.status is not Status.PENDING and recorded_ns < retry_before_ns
    return clean if is_retried or record.fingerprint != fingerprint else record


def write_failure(dataset: Path, video_id: str, record: FailureRecord) -> None:
    path = _path(dataset, video_id)
    path.parent.mkdir(exist_ok=True)
    write_text_atomically(path, json.dumps({"version": VERSION, **asdict(record)}))


def clear_failure(dataset: Path, video_id: str) -> None:
    _path(dataset, video_id).unlink(missing_ok=True)


def failure_lines(status: str, cause: str, videos: Sequence[tuple[str, Sequence[Attempt]]]) -> Iterator[str]:
    """One cause with the first of its videos, each given as its name and its attempts."""
    yield f"{len(videos):,} {status}: {cause}"
    for name, attempts in videos[:_NAMED_A_CAUSE]:
        yield f"  {name}"
        yield from (f"    try {number}: {attempt}" for number, attempt in enumerate(attempts, 1))
    if len(videos) > _NAMED_A_CAUSE:
        yield f"  and {len(videos) - _NAMED_A_CAUSE:,} more"


def _path(dataset: Path, video_id: str) -> Path:
    return state_folder(dataset) / "charges" / video_id

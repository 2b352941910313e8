"""Each video's failure and its failed attempts, across runs.

The journals say the same. A file for each such video lets a run check one without reading them all.
"""

from collections.abc import Iterator, Sequence, Set
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from rayjobs.dataset.layout import state_folder
from rayjobs.storage.reading import modified_ns, names_in
from rayjobs.storage.records import read_record, write_record
from rayjobs.storage.writing import remove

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


def read_failure(dataset: Path, video_id: str, retried_ns: int | None = None) -> FailureRecord | None:
    """A failure whose file still has the time `retried_ns` is given as a record that fits no source."""
    path = _path(dataset, video_id)
    record = read_record(path, FailureRecord, "the video is tried again")
    if record is None or record.status in (Status.OK, Status.RUNNING):
        return None
    if retried_ns is not None and record.status is not Status.PENDING and modified_ns(path) == retried_ns:
        return FailureRecord("")
    return record


def failure_stamps(dataset: Path, video_ids: Set[str]) -> dict[str, int]:
    """Each changes when its record is written again."""
    present = video_ids & set(names_in(_folder(dataset)))
    stamps = {name: modified_ns(_path(dataset, name)) for name in present}
    return {name: ns for name, ns in stamps.items() if ns is not None}


def write_failure(dataset: Path, video_id: str, record: FailureRecord) -> None:
    write_record(_path(dataset, video_id), asdict(record))


def clear_failure(dataset: Path, video_id: str) -> None:
    remove(_path(dataset, video_id))


def failure_lines(status: str, cause: str, videos: Sequence[tuple[str, Sequence[Attempt]]]) -> Iterator[str]:
    """One cause with the first of its videos, each given as its name and its attempts."""
    yield f"{len(videos):,} {status}: {cause}"
    for name, attempts in videos[:_NAMED_A_CAUSE]:
        yield f"  {name}"
        yield from (f"    try {number}: {attempt}" for number, attempt in enumerate(attempts, 1))
    if len(videos) > _NAMED_A_CAUSE:
        yield f"  and {len(videos) - _NAMED_A_CAUSE:,} more"


def _folder(dataset: Path) -> Path:
    return state_folder(dataset) / "charges"


def _path(dataset: Path, video_id: str) -> Path:
    return _folder(dataset) / video_id

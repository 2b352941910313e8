"""What the driver asks of an actor, and what it hears back. Pixels and poses stay out of these."""

import os
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from rayjobs.dataset.layout import Format
from rayjobs.dataset.leases import Claim
from rayjobs.dataset.workspace import Span, Workspace
from rayjobs.text import printable_lines


@dataclass(frozen=True, slots=True)
class Source:
    video_id: str
    path: str
    size_bytes: int
    modified_ns: int

    @staticmethod
    def at(video_id: str, path: str) -> "Source":
        status = Path(path).stat()
        return Source(video_id, path, status.st_size, status.st_mtime_ns)

    @property
    def fingerprint(self) -> str:
        return f"{self.size_bytes}-{self.modified_ns}"

    def is_readable(self) -> bool:
        return os.access(self.path, os.R_OK)

    def is_unchanged(self) -> bool:
        try:
            return Source.at(self.video_id, self.path) == self
        except OSError:
            return False


@dataclass(frozen=True)
class Probe:
    """Read the header. Actors do even this, so that a file that crashes FFmpeg can't end the driver."""

    source: Source
    label = "probing"


@dataclass(frozen=True)
class Segment:
    source: Source
    size: tuple[int, int]
    workspace: Workspace
    start: int
    stop: int

    @property
    def label(self) -> str:
        return f"frames from {self.start}"


@dataclass(frozen=True)
class Join:
    source: Source
    size: tuple[int, int]
    workspace: Workspace
    spans: tuple[Span, ...]
    format: Format
    claim: Claim
    delete_source: bool
    label = "joining"


Task = Probe | Segment | Join


def title(task: Task) -> str:
    """As the dashboard shows it."""
    return printable_lines(f"{task.source.video_id}: {task.label}")


@dataclass(frozen=True)
class Probed:
    size: tuple[int, int]
    duration_s: float | None
    cut_points: list[int]  # where a segment can start without decoding frames that it does not need


@dataclass(frozen=True)
class Estimated:
    span: Span
    frames: int
    seconds: dict[str, float]
    """Its "busy" share of the "elapsed" time; and "decode", "wait", "detect", "pose" and "write"."""
    messages: tuple[str, ...] = ()  # the run may end before the next pulse


@dataclass(frozen=True)
class Joined:
    seconds: float
    warning: str | None = None


class Cause(Enum):
    VIDEO = auto()  # the file is bad
    INPUT = auto()  # the system would not give the file, which may be this node's fault
    OUTPUT = auto()  # the dataset can't be written
    USAGE = auto()  # the model or an option is wrong, on any actor
    MEMORY = auto()
    ACTOR = auto()  # a sticky CUDA error, or one that nobody foresaw: only a new process is safe
    STALE = auto()  # the claim, the source or a segment changed under the task
    RESTARTED = auto()  # Ray replaced the process, and it has no model yet


@dataclass(frozen=True)
class Failure:
    cause: Cause
    message: str
    tasks: tuple[object, ...] = ()  # those that the actor was on, if the fault is its own


Outcome = Probed | Estimated | Joined | Failure

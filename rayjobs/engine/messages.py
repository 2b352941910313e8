"""What the driver asks of an actor, and what it hears back. Pixels and results stay out of these."""

import os
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from rayjobs.console import printable_lines
from rayjobs.dataset.manifest.entries import Entry
from rayjobs.dataset.state.workspace import Span, Workspace
from rayjobs.errors import Fault, RayjobsError, UsageError, VideoError, classify
from rayjobs.storage.caches import refresh, refresh_from_root
from rayjobs.storage.leases import Claim
from rayjobs.storage.mounts import explain
from rayjobs.storage.retries import StorageError, is_transient, retried, retry

WHOLE_VIDEO = range(1, 2**40)


class Stale(Exception):
    """What a task was planned on no longer holds."""


@dataclass(frozen=True, slots=True)
class VideoFile:
    """A video, or a clip of one, and the state of its file."""

    entry: Entry
    size_bytes: int
    modified_ns: int

    @staticmethod
    @retried
    def at(entry: Entry) -> "VideoFile":
        """As this host has cached it. That is enough to order the work, and the actors check it."""
        status = os.stat(str(entry.path))  # noqa: PTH116 (asked of every video)
        return VideoFile(entry, status.st_size, status.st_mtime_ns)

    @property
    def video_id(self) -> str:
        return self.entry.video_id

    @property
    def path(self) -> str:
        return str(self.entry.path)

    @property
    def fingerprint(self) -> str:
        """Changes with anything that may change the video's result, other than the settings."""
        entry = self.entry
        span = f"@{entry.clip.span}" if entry.clip else ""
        row = f"+{entry.row_digest}" if entry.row is not None and (entry.row or entry.text) else ""
        return f"{self.size_bytes}-{self.modified_ns}{span}{row}"

    def catch_up(self) -> None:
        """On an actor: if this host's cache shows another file than the driver saw, ask the server."""
        with suppress(OSError):
            if VideoFile.at(self.entry) == self:
                return
        refresh_from_root(self.path)

    def is_readable(self) -> bool:
        refresh(self.path)
        try:
            retry(lambda: os.close(os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)))
        except OSError:
            return False
        return True

    def is_unchanged(self) -> bool:
        refresh(self.path)
        try:
            return VideoFile.at(self.entry) == self
        except OSError:
            return False


@dataclass(frozen=True)
class Probe:
    """Read the header. Actors do even this, so that a file that crashes FFmpeg can't end the driver."""

    source: VideoFile
    label = "probing"


@dataclass(frozen=True)
class Segment:
    source: VideoFile
    info: Any = field(compare=False)
    """From the probe. A failure names its tasks by copies, which must be equal whatever this holds."""
    workspace: Workspace
    frames: range
    finalize: "Finalize | None" = None
    """Given if these frames should be the whole video. The job may then finalize it without a workspace."""

    @property
    def label(self) -> str:
        return "the whole video" if self.frames == WHOLE_VIDEO else f"frames from {self.frames.start}"


@dataclass(frozen=True)
class Finalize:
    source: VideoFile
    info: Any = field(compare=False)
    workspace: Workspace
    spans: tuple[Span, ...]
    claim: Claim
    read_back: bool  # since the source is to be deleted
    delete_source: bool  # False while other clips need it
    label = "joining"

    def check_current(self) -> None:
        """To be called just before a result is published."""
        if not self.claim.stands():
            raise Stale("another job has taken the video over")
        if not self.source.is_unchanged():
            raise Stale("the file changed while it was being read")


Task = Probe | Segment | Finalize


def title(task: Task) -> str:
    """As the dashboard shows it."""
    return printable_lines(f"{task.source.video_id}: {task.label}")


@dataclass(frozen=True)
class Probed:
    frames: int  # as the header states them; 0 if it does not
    info: Any = None  # whatever the job wants to know again in the video's later tasks
    cut_points: Sequence[int] = ()  # where a segment can start without decoding frames that it does not need
    is_splittable: bool = True  # Otherwise the video is one segment.


@dataclass(frozen=True)
class Processed:
    span: Span
    frames: int
    seconds: dict[str, float]
    """The "elapsed" time, this segment's "busy" share of it, and any stages that the job times."""
    finalized: "Finalized | None" = None


@dataclass(frozen=True)
class Finalized:
    seconds: float = 0.0
    warning: str | None = None


class Cause(Enum):
    VIDEO = auto()  # the file is bad
    RAISED = auto()  # the user's code raised an error
    STORAGE = auto()  # the storage did not answer, and may yet
    INPUT = auto()  # the system would not give the file, which may be this node's fault
    OUTPUT = auto()  # the dataset can't be written
    STALE = auto()  # the claim, the source or a segment changed under the task
    USAGE = auto()  # the model or an option is wrong, on any actor
    MEMORY = auto()
    ACTOR = auto()  # a sticky CUDA error, or one that nobody foresaw: only a new process is safe
    RESTARTED = auto()  # Ray replaced the process, and it is not set up yet


@dataclass(frozen=True)
class Failure:
    cause: Cause
    message: str
    tasks: tuple[object, ...] = ()  # those that the actor was on, if the fault is its own

    @property
    def needs_restart(self) -> bool:
        return self.cause in (Cause.USAGE, Cause.MEMORY, Cause.ACTOR, Cause.RESTARTED)

    @staticmethod
    def of(error: Exception, task: Task | None) -> "Failure":
        match error:
            case VideoError():
                is_systems = isinstance(error.__context__, OSError)
                return Failure(Cause.INPUT if is_systems else Cause.VIDEO, error.cause)
            case StorageError() if task:
                return Failure(Cause.STORAGE, str(error))
            case OSError() if task and is_transient(error):
                return Failure(Cause.STORAGE, str(StorageError.of(error)))
            case Stale():
                return Failure(Cause.STALE, str(error))
            case FileNotFoundError() if task:  # whoever took the video over has cleared its work away
                return Failure(Cause.STALE, f"{error.filename} is gone")
            case OSError() if isinstance(task, Segment | Finalize):
                return Failure(Cause.OUTPUT, explain(error, task.workspace.dataset))
            case UsageError():
                return Failure(Cause.USAGE, str(error))
        return Failure.of_actor(error, [task])

    @staticmethod
    def of_actor(error: Exception, tasks: Sequence[object]) -> "Failure":
        traceback.print_exception(error)
        cause = Cause.MEMORY if classify(error) is Fault.OUT_OF_MEMORY else Cause.ACTOR
        text = str(error) if isinstance(error, RayjobsError) else f"{type(error).__name__}: {error}"
        return Failure(cause, " ".join(text.split()), tuple(tasks))


TaskResult = Probed | Processed | Finalized | Failure


class Report(NamedTuple):
    """An actor's state, which comes with each of its replies."""

    activity: int = 0  # an actor with work, whose count stops growing, has hung
    frames: int = 0  # processed so far, those of unfinished segments too
    notes: Sequence[str] = ()  # each is shown once a run
    printed: Sequence[str] = ()  # lines for the run's log, since the last report

"""What the driver asks of an actor, and what it hears back. Pixels and results stay out of these."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from rayjobs.console import printable_lines
from rayjobs.engine.state.workspace import Span, Workspace
from rayjobs.errors import Fault, RayjobsError, UsageError, VideoError, classify
from rayjobs.inputs.video_file import WHOLE_VIDEO, VideoFile
from rayjobs.storage.leases import Claim
from rayjobs.storage.mounts import explain
from rayjobs.storage.retries import StorageError, is_transient

TaskKey = tuple[str, range | str]
"""A video's id, with a segment's frames or another task's label."""


class Stale(Exception):
    """What a task was planned on no longer holds."""


@dataclass(frozen=True)
class Probe:
    """Read the header. Actors do even this, so that a file that crashes FFmpeg can't end the driver."""

    source: VideoFile
    label = "probing"

    @property
    def key(self) -> TaskKey:
        return self.source.video_id, self.label


@dataclass(frozen=True)
class Segment:
    source: VideoFile
    info: Any  # from the probe
    workspace: Workspace | None  # None for a job without an output
    frames: range
    finalize: "Finalize | None" = None
    """Given if these frames should be the whole video, so that one task may do it all."""

    @property
    def key(self) -> TaskKey:
        return self.source.video_id, self.frames

    @property
    def label(self) -> str:
        return "the whole video" if self.frames == WHOLE_VIDEO else f"frames from {self.frames.start}"


@dataclass(frozen=True)
class Finalize:
    source: VideoFile
    info: Any
    workspace: Workspace
    spans: tuple[Span, ...]
    claim: Claim
    read_back: bool  # since the source is to be deleted
    delete_source: bool  # False while other clips need it
    label = "joining"

    @property
    def key(self) -> TaskKey:
        return self.source.video_id, self.label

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
    info: Any = None  # whatever the stage wants to know again in the video's later tasks
    cut_points: Sequence[int] = ()  # where a segment can start without decoding frames that it does not need
    is_splittable: bool = True  # Otherwise the video is one segment.


@dataclass(frozen=True)
class Processed:
    span: Span
    frames: int
    seconds: dict[str, float]
    """The "elapsed" time, this segment's "busy" share of it, and any steps that the stage times."""
    finalized: "Finalized | None" = None


@dataclass(frozen=True)
class Finalized:
    seconds: float = 0.0
    warning: str | None = None
    value: Any = None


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


class TaskFailed(Exception):
    """Raised by a stage that knows the cause better than the kind of an error could tell."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class SharedError(Exception):
    """An error of something that an actor's segments share, such as its model, which can't be used again."""

    def __init__(self, error: Exception, tasks: Sequence[TaskKey | None]) -> None:
        self.error = error
        self.tasks = tasks  # that it was working on


@dataclass(frozen=True)
class Failure:
    cause: Cause
    message: str
    tasks: tuple[TaskKey | None, ...] = ()  # those that the actor was on, if the fault is its own
    path: str | None = None  # that could not be written

    @property
    def needs_restart(self) -> bool:
        return self.cause in (Cause.USAGE, Cause.MEMORY, Cause.ACTOR, Cause.RESTARTED)

    @staticmethod
    def of(error: Exception, task: Task | None, folder: Path) -> "Failure":
        """For an error of that task, or of an actor's start, in a job that writes into `folder`."""
        key = task.key if task else None
        match error:
            case TaskFailed():
                return Failure(error.cause, str(error), (key,))
            case SharedError():
                return _of_actor(error.error, error.tasks)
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
                return Failure(Cause.OUTPUT, explain(error, folder), path=error.filename2 or error.filename)
            case UsageError():
                return Failure(Cause.USAGE, str(error))
        return _of_actor(error, [key])


def _of_actor(error: Exception, tasks: Sequence[TaskKey | None]) -> Failure:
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

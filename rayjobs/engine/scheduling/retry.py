"""Which task goes next, and whether a crash counts against a video or a GPU. No Ray and no files here."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rayjobs.engine.messages import Finalize, Segment, Task
from rayjobs.engine.scheduling.segments import Cuts
from rayjobs.engine.state.failures import Attempt, Location, Status
from rayjobs.engine.state.workspace import Span, Workspace
from rayjobs.inputs.video_file import WHOLE_VIDEO, VideoFile
from rayjobs.storage.leases import Claim
from rayjobs.storage.retries import Backoff


class Claimed(NamedTuple):
    """What a run has of a video that it claimed."""

    cuts: Cuts
    claim: Claim | None = None  # Neither, in a job without an output.
    workspace: Workspace | None = None
    read_back: bool = False
    delete_source: bool = False


class VideoOutcome(NamedTuple):
    status: Status  # PENDING sends the video back to be planned anew
    cause: str = ""
    is_permanent: bool = True  # False if the file may be sound, so that the next run should try it
    value: Any = None  # that the stage returned


@dataclass(eq=False)
class Crash:
    """It is its location's own fault if all the tasks that it ended succeed elsewhere."""

    location: Location
    reason: str
    unproven: int
    actor: str = ""


@dataclass(eq=False)
class VideoState:
    source: VideoFile
    attempts: list[Attempt] = field(default_factory=list)
    info: Any = None
    expected_frames: int = 0
    cut_points: Sequence[int] = ()
    is_splittable: bool = True
    claimed: Claimed | None = None
    running: int = 0  # tasks that actors have
    retries: int = 0  # isolated ones, waiting or running
    is_being_retried: bool = False
    crashed_on: set[Location] = field(default_factory=set)
    outcome: VideoOutcome | None = None  # once set, no more of its tasks start
    backoff: Backoff = field(default_factory=Backoff)  # since the storage last answered for it
    has_record: bool = False  # of a failure or of attempts

    @property
    def is_waiting(self) -> bool:
        """For its isolated retries, or for the storage."""
        return bool(self.retries) or self.backoff.is_pausing

    def finalize(self, spans: tuple[Span, ...] = ()) -> Finalize | None:
        """The task that publishes its result, if the job has an output."""
        assert self.claimed
        _, claim, workspace, read_back, delete_source = self.claimed
        if not (claim and workspace):
            return None
        return Finalize(self.source, self.info, workspace, spans, claim, read_back, delete_source)


@dataclass(frozen=True, eq=False)
class Assignment:
    video: VideoState
    task: Task
    crashes: tuple[Crash, ...] = ()  # that ended its earlier attempts

    @property
    def is_isolated(self) -> bool:
        """It runs alone on its actor, so that a crash can only be its own."""
        return bool(self.crashes)

    @property
    def expected_frames(self) -> int:
        frames = self.task.frames if isinstance(self.task, Segment) else range(0)
        return max(0, min(frames.stop, self.video.expected_frames + 1) - frames.start)


class TaskQueue:
    def __init__(self) -> None:
        self._small: deque[Assignment] = deque()
        self._segments: deque[Assignment] = deque()
        self.isolated: list[Assignment] = []
        self.cutting: list[VideoState] = []

    def add(self, assignment: Assignment, urgent: bool = False) -> None:
        queue = self._segments if isinstance(assignment.task, Segment) else self._small
        queue.appendleft(assignment) if urgent else queue.append(assignment)

    def next_small_task(self) -> Assignment | None:
        return _take(self._small)

    def next_segment(self, length: int, exact: bool) -> Assignment | None:
        if repeat := _take(self._segments):
            return repeat
        for video in self.cutting:
            if video.claimed and not video.is_waiting and video.claimed.cuts.can_cut():
                cuts = video.claimed.cuts
                frames = cuts.cut(length, exact) if video.is_splittable else cuts.cut(len(WHOLE_VIDEO), True)
                is_whole = frames.start == 1 and frames.stop > video.expected_frames + 1
                where = video.source, video.info, video.claimed.workspace
                return Assignment(video, Segment(*where, frames, video.finalize() if is_whole else None))
        return None

    def retries_for(self, location: Location, usable: Set[Location]) -> list[Assignment]:
        """One isolated retry a video at a time, where it has not crashed if there is such a place."""
        return [
            retry
            for retry in self.isolated
            if not (retry.video.is_being_retried or retry.video.backoff.is_pausing)
            and (location not in retry.video.crashed_on or usable <= retry.video.crashed_on)
        ]

    def begin(self, assignment: Assignment) -> None:
        assignment.video.running += 1
        if assignment.is_isolated:
            self.isolated.remove(assignment)
            assignment.video.is_being_retried = True

    def end(self, assignment: Assignment) -> None:
        assignment.video.running -= 1
        if assignment.is_isolated:
            assignment.video.is_being_retried = False
            assignment.video.retries -= 1

    def repeat(self, assignment: Assignment, after: Crash | None = None) -> None:
        """Run a task again, which ended without a result. After a crash, it runs in isolation."""
        video = assignment.video
        if video.outcome:
            return
        if after:
            video.crashed_on.add(after.location)
            assignment = Assignment(video, assignment.task, (*assignment.crashes, after))
        if assignment.is_isolated:
            video.retries += 1
            self.isolated.append(assignment)
        else:
            self.add(assignment, urgent=True)

    def drop(self, video: VideoState) -> None:
        """Start no more of a video's tasks."""
        self._small = deque(one for one in self._small if one.video is not video)
        self._segments = deque(one for one in self._segments if one.video is not video)
        self.isolated = [one for one in self.isolated if one.video is not video]
        self.cutting = [one for one in self.cutting if one is not video]
        video.retries = int(video.is_being_retried)


def _take(queue: deque[Assignment]) -> Assignment | None:
    found = next((one for one in queue if not one.video.is_waiting), None)
    if found:
        queue.remove(found)
    return found


def failed_attempt(crashed: Sequence[Assignment]) -> Assignment | None:
    """Which of the tasks that ended with their actor counts as a failed attempt, if that can be told.

    A video's attempts count one after another: segments that die together on several actors are one.
    """
    if len({assignment.video for assignment in crashed}) != 1:
        return None
    first = crashed[0]
    return first if not first.video.outcome and (first.is_isolated or not first.video.retries) else None


def hardware_faults(success: Assignment, location: Location) -> list[Crash]:
    """The crashes that this success at `location` shows to be their own location's fault."""
    elsewhere = [crash for crash in success.crashes if crash.location != location]
    for crash in elsewhere:
        crash.unproven -= 1
    return [crash for crash in elsewhere if not crash.unproven]


@dataclass
class Health:
    """Counts faults that are a GPU's or a node's own, and quarantines it for the run after `tries` in a row.

    Each actor's are counted apart, so it makes no difference whether those that share it fail together.
    """

    tries: int
    quarantined: dict[Location, str] = field(default_factory=dict)
    _locations: dict[str, Location] = field(default_factory=dict)  # by actor
    _retired: set[tuple[str, Location]] = field(default_factory=set)
    _failed_starts: Counter[tuple[str, Location]] = field(default_factory=Counter)
    _crashes: dict[Location, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def place(self, actor: str, location: Location) -> None:
        self._locations[actor] = location

    def remove(self, actor: str) -> None:
        self._locations.pop(actor, None)

    def may_run(self, actor: str, location: Location) -> bool:
        return location not in self.quarantined and (actor, location) not in self._retired

    def started(self, actor: str, location: Location) -> None:
        self._failed_starts.pop((actor, location), None)

    def worked(self, location: Location) -> None:
        self._crashes.pop(location, None)

    def failed_to_start(self, actor: str, location: Location) -> bool:
        """True if this was that actor's last try."""
        self._failed_starts[actor, location] += 1
        return self._failed_starts[actor, location] >= self.tries

    def retire(self, actor: str, location: Location) -> bool:
        """Leave the GPU to its other actors, for whom it may well have room. False if there are none."""
        others = (name for name, own in self._locations.items() if own == location and name != actor)
        if not any(self.may_run(other, location) for other in others):
            return False
        self._retired.add((actor, location))
        return True

    def failed_on_good_work(self, actor: str, location: Location) -> bool:
        """Work that failed here has since succeeded elsewhere. True if this was that actor's last try."""
        self._crashes[location][actor] += 1
        return self._crashes[location][actor] >= self.tries

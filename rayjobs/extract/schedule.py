"""Which task goes next, and which video a crash is charged to. No Ray and no files here."""

from collections import deque
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from rayjobs.dataset.charges import Try
from rayjobs.dataset.leases import Claim
from rayjobs.dataset.state import Status
from rayjobs.dataset.workspace import Workspace
from rayjobs.extract.cuts import Cuts
from rayjobs.extract.devices import Device
from rayjobs.extract.tasks import Segment, Source, Task


@dataclass(frozen=True)
class Holding:
    """What a run has of a video that it claimed."""

    claim: Claim
    workspace: Workspace
    cuts: Cuts


class Verdict(NamedTuple):
    status: Status  # PENDING sends the video back to be planned anew
    cause: str = ""
    lasts: bool = True  # False if the file may be sound, so that the next run should try it


@dataclass(eq=False)
class Mishap:
    """A failure on a device. It is the device's own if all that it struck succeeds elsewhere."""

    device: Device
    reason: str
    unproven: int
    actor: str = ""


@dataclass(eq=False)
class Video:
    source: Source
    tries: list[Try] = field(default_factory=list)
    size: tuple[int, int] = (0, 0)
    expected_frames: int = 0
    cut_points: list[int] = field(default_factory=list)
    holding: Holding | None = None
    running: int = 0  # tasks that actors have
    suspected: int = 0  # tasks that await their trial, or stand it
    is_on_trial: bool = False
    crashed_on: set[Device] = field(default_factory=set)
    verdict: Verdict | None = None  # once set, no more of its tasks start


@dataclass(frozen=True, eq=False)
class Assignment:
    video: Video
    task: Task
    mishaps: tuple[Mishap, ...] = ()  # that struck its earlier tries

    @property
    def is_trial(self) -> bool:
        """It runs alone on its actor, so that a crash can only be its own."""
        return bool(self.mishaps)

    @property
    def expected_frames(self) -> int:
        task = self.task
        if not isinstance(task, Segment):
            return 0
        return max(0, min(task.stop, self.video.expected_frames + 1) - task.start)


class Schedule:
    def __init__(self) -> None:
        self._chores: deque[Assignment] = deque()
        self._repeats: deque[Assignment] = deque()
        self._trials: list[Assignment] = []
        self.cutting: list[Video] = []

    @property
    def has_trials(self) -> bool:
        return bool(self._trials)

    def add(self, assignment: Assignment, urgent: bool = False) -> None:
        queue = self._repeats if isinstance(assignment.task, Segment) else self._chores
        queue.appendleft(assignment) if urgent else queue.append(assignment)

    def next_chore(self) -> Assignment | None:
        return _take_unsuspected(self._chores)

    def next_segment(self, length: int, exact: bool) -> Assignment | None:
        if repeat := _take_unsuspected(self._repeats):
            return repeat
        for video in self.cutting:
            if video.holding and not video.suspected and video.holding.cuts.can_cut():
                frames = video.holding.cuts.cut(length, exact)
                task = Segment(video.source, video.size, video.holding.workspace, frames.start, frames.stop)
                return Assignment(video, task)
        return None

    def trials_for(self, device: Device, usable: Set[Device]) -> list[Assignment]:
        """One trial a video at a time, on a device where it has not crashed if there is one."""
        return [
            trial
            for trial in self._trials
            if not trial.video.is_on_trial
            and (device not in trial.video.crashed_on or usable <= trial.video.crashed_on)
        ]

    def begin(self, assignment: Assignment) -> None:
        assignment.video.running += 1
        if assignment.is_trial:
            self._trials.remove(assignment)
            assignment.video.is_on_trial = True

    def end(self, assignment: Assignment) -> None:
        assignment.video.running -= 1
        if assignment.is_trial:
            assignment.video.is_on_trial = False
            assignment.video.suspected -= 1

    def repeat(self, assignment: Assignment, after: Mishap | None = None) -> None:
        """Run a task again, which ended without a result. After a mishap, that is as a trial."""
        video = assignment.video
        if video.verdict:
            return
        if after:
            video.crashed_on.add(after.device)
            assignment = Assignment(video, assignment.task, (*assignment.mishaps, after))
        if assignment.is_trial:
            video.suspected += 1
            self._trials.append(assignment)
        else:
            self.add(assignment, urgent=True)

    def drop(self, video: Video) -> None:
        """Start no more of a video's tasks."""
        self._chores = deque(one for one in self._chores if one.video is not video)
        self._repeats = deque(one for one in self._repeats if one.video is not video)
        self._trials = [one for one in self._trials if one.video is not video]
        self.cutting = [one for one in self.cutting if one is not video]
        video.suspected = int(video.is_on_trial)


def to_charge(suspects: Sequence[Assignment]) -> Assignment | None:
    """Which of the tasks that went down with an actor pays for it, if that can be told.

    A video's tries count one after another: segments that die together on several actors are one try.
    """
    if len({assignment.video for assignment in suspects}) != 1:
        return None
    first = suspects[0]
    return first if not first.video.verdict and (first.is_trial or not first.video.suspected) else None


def proven_by(success: Assignment, device: Device) -> list[Mishap]:
    """The mishaps that this success on `device` shows to be their own device's fault."""
    elsewhere = [mishap for mishap in success.mishaps if mishap.device != device]
    for mishap in elsewhere:
        mishap.unproven -= 1
    return [mishap for mishap in elsewhere if not mishap.unproven]


def _take_unsuspected(queue: deque[Assignment]) -> Assignment | None:
    found = next((one for one in queue if not one.video.suspected), None)
    if found:
        queue.remove(found)
    return found

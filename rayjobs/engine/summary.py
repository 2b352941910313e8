"""What a run did, and how fast."""

import os
import shlex
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rayjobs.console import counted, duration, printable_lines
from rayjobs.engine.state.failures import Attempt, Location, Status, failure_lines
from rayjobs.inputs.entries import Entry


@dataclass
class Summary:
    dataset: Path
    videos: int
    verb: str
    succeeded: int = 0
    already_complete: int = 0
    new_texts: int = 0  # among those
    by_others: int = 0
    failures: dict[tuple[Status, str], list[tuple[str, Sequence[Attempt]]]] = field(default_factory=dict)
    causes: dict[str, str] = field(default_factory=dict)  # of those failures, by id
    clashes: dict[str, str] = field(default_factory=dict)  # by id, naming both files
    unreachable: dict[str, str] = field(default_factory=dict)  # by id, the storage's error
    has_old_failures: bool = False
    quarantined: dict[Location, str] = field(default_factory=dict)
    frames: int = 0
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # summed over actors
    locations: set[Location] = field(default_factory=set)
    is_drained: bool = False
    working_s: float = 0.0  # from the first task to the last
    _work_began: float | None = None
    _remarks: Sequence[str] = ()

    def count(self, status: Status) -> int:
        return sum(len(videos) for (one, _), videos in self.failures.items() if one is status)

    @property
    def unsuccessful(self) -> int:
        return sum(map(len, self.failures.values())) + len(self.clashes)

    @property
    def finished(self) -> int:
        return self.succeeded + self.already_complete + self.by_others + self.unsuccessful

    @property
    def exit_status(self) -> int:
        """EX_TEMPFAIL, 75, asks to be run again."""
        return os.EX_TEMPFAIL if self.is_drained else int(bool(self.unsuccessful or self.unreachable))

    @property
    def unfinished(self) -> dict[str, str]:
        """Why each video that this run could not complete is not, by id."""
        return self.causes | self.clashes | self.unreachable

    def add_failure(
        self, status: Status, cause: str, entry: Entry, attempts: Sequence[Attempt] = (), is_old: bool = False
    ) -> None:
        self.failures.setdefault((status, cause), []).append((entry.name, attempts))
        self.causes[entry.video_id] = cause
        self.has_old_failures |= is_old

    def add_segment(self, location: Location, frames: int, seconds: dict[str, float]) -> None:
        self.frames += frames
        for stage, spent_s in seconds.items():
            self.seconds[stage] += spent_s
        self.locations.add(location)

    def begin_work(self) -> None:
        self._work_began = self._work_began or time.monotonic()

    def end_work(self, remarks: Iterable[str]) -> None:
        self.working_s = time.monotonic() - (self._work_began or time.monotonic())
        self._remarks = list(remarks)

    def __str__(self) -> str:
        return printable_lines("\n".join([self._headline(), *self._speed(), *self._faults()]))

    def _headline(self) -> str:
        counts = {
            "already complete": self.already_complete,
            "done by other jobs": self.by_others,
            "failed": self.count(Status.FAILED),
            "skipped": self.count(Status.SKIPPED),
            "with another file's id": len(self.clashes),
            "left for the next run": self.videos - self.finished,
        }
        parts = [f"{self.succeeded:,} {self.verb}", *(f"{n:,} {what}" for what, n in counts.items() if n)]
        return f"{counted(self.videos, 'video')} in {self.dataset}: {', '.join(parts)}"

    def _speed(self) -> Iterator[str]:
        if self.frames:
            gpus = sum(len(one.gpu.split(",")) for one in self.locations if one.gpu)
            work = f"{counted(self.frames, 'frame')} in {duration(self.working_s)}"
            rate = self.frames / max(self.working_s, 1e-3)
            yield f"{work} on {counted(gpus, 'GPU') if gpus else 'CPUs'}: {rate:,.1f} frames/s"
            yield from self._remarks

    def _faults(self) -> Iterator[str]:
        for (status, cause), videos in sorted(self.failures.items(), key=lambda item: -len(item[1])):
            yield from failure_lines(status, cause, videos)
        if self.clashes:
            remedy = "give each an id of its own, or replace the result with --force"
            yield from failure_lines(
                "with another file's id", remedy, [(one, ()) for one in self.clashes.values()]
            )
        if self.unreachable:
            errors = [(one, ()) for one in self.unreachable.values()]
            yield from failure_lines("left for the next run", "the storage kept failing", errors)
        if self.new_texts:
            yield f"{counted(self.new_texts, 'complete result')} got a new text."
        for location, cause in self.quarantined.items():
            yield f"Quarantined: {location}: {cause}"
        if self.has_old_failures:
            yield "Videos that failed in an earlier run were not tried again; --retry-failed tries them."
        if self.failures:
            yield f"All failures: rayjobs status {shlex.quote(str(self.dataset))} --json"

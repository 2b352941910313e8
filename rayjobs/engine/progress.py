"""A run's progress: a bar on a terminal, one line in a notebook, lines in a log, and Ray's metrics."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rayjobs.console import counted, duration, in_notebook, printable_lines, say
from rayjobs.engine.messages import Report
from rayjobs.engine.state.failures import Location, Status

_RATE_WINDOW_S = 120.0


class Counts(NamedTuple):
    videos: int
    finished: int
    failed: int
    frames: int
    frames_left: float
    actors: int
    held_by_others: int


class Progress:
    """Writes lines: often at first, and once a minute in the long run."""

    def __init__(self, noun: str, title: str = "") -> None:
        self._noun = noun
        self._title = title
        self._started = self._due = time.monotonic()
        self._history: deque[tuple[float, int]] = deque()
        self._notes: set[str] = set()

    def say(self, message: str) -> None:
        say(printable_lines(message))

    def say_once(self, message: str) -> None:
        if message not in self._notes:
            self._notes.add(message)
            self.say(message)

    def pass_on(self, report: Report) -> None:
        for note in report.notes:
            self.say_once(note)
        for line in report.printed:
            self.say(line)

    def update(self, take_counts: Callable[[], Counts]) -> None:
        now = time.monotonic()
        if now >= self._due:
            self._due = now + self._pause_s(now - self._started)
            counts = take_counts()
            self._show(counts, self._describe(counts, self._rate(now, counts.frames)))

    def _pause_s(self, elapsed_s: float) -> float:
        return min(60.0, max(2.0, elapsed_s / 10))

    def _show(self, counts: Counts, text: str) -> None:
        self.say(f"progress: {text}")

    def _rate(self, now: float, frames: int) -> float:
        # The clock starts with the first frame: loading the model says nothing about the speed.
        while self._history and (not frames or now - self._history[0][0] > _RATE_WINDOW_S):
            self._history.popleft()
        self._history.append((now, frames))
        then, frames_then = self._history[0]
        return max(0.0, (frames - frames_then) / (now - then)) if now > then else 0.0

    def _describe(self, counts: Counts, rate: float) -> str:
        parts = [self._title or f"{counts.finished:,}/{counts.videos:,} {self._noun}"]
        if counts.failed:
            parts.append(f"{counts.failed:,} failed")
        if not counts.actors:
            parts.append("waiting for actors")
        elif counts.held_by_others and not counts.frames_left:
            parts.append(f"waiting for {counted(counts.held_by_others, 'video')} that other jobs hold")
        else:
            parts += [counted(counts.frames, "frame")] if counts.frames else []
            parts += [f"{rate:,.1f} frames/s", f"ETA {duration(counts.frames_left / rate)}"] if rate else []
        return ", ".join(parts)


class _Bar(Progress):
    def __init__(self, noun: str, title: str) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, TaskProgressColumn, TextColumn
        from rich.progress import Progress as Display

        super().__init__(noun, title)
        columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
        self.display = Display(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._task = self.display.add_task("starting", total=None)

    def say(self, message: str) -> None:
        self.display.console.print(
            printable_lines(message), markup=False, highlight=False, emoji=False, soft_wrap=True
        )

    def _pause_s(self, elapsed_s: float) -> float:
        return 0.25

    def _show(self, counts: Counts, text: str) -> None:
        total = counts.frames + counts.frames_left if counts.actors else None
        self.display.update(self._task, description=text, completed=counts.frames, total=total)


class _Line(Progress):
    """A notebook lets a line be written over. Rich's bar would need ipywidgets there."""

    _shown = ""

    def say(self, message: str) -> None:
        self.erase()
        super().say(message)

    def erase(self) -> None:
        if self._shown:
            print("\r" + " " * len(self._shown) + "\r", end="", file=sys.stderr, flush=True)
            self._shown = ""

    def _pause_s(self, elapsed_s: float) -> float:
        return 0.5

    def _show(self, counts: Counts, text: str) -> None:
        total = counts.frames + counts.frames_left
        line = f"{counts.frames / total:4.0%}  {text}" if counts.actors and total else text
        line = line.ljust(len(self._shown))
        if line != self._shown:
            print("\r" + line, end="", file=sys.stderr, flush=True)
            self._shown = line


@contextmanager
def open_progress(noun: str = "videos", title: str = "") -> Iterator[Progress]:
    """A `title` takes the place of the count, for the work on one video."""
    if in_notebook():
        line = _Line(noun, title)
        try:
            yield line
        finally:
            line.erase()
    elif sys.stderr.isatty():
        bar = _Bar(noun, title)
        with bar.display:
            yield bar
    else:
        yield Progress(noun, title)


class Metrics:
    """Prometheus sees each with `ray_` in front."""

    def __init__(self) -> None:
        from ray.util.metrics import Counter

        where = ("host", "gpu")
        self._frames = Counter("rayjobs_frames", "Frames processed", where)
        self._wait = Counter("rayjobs_decoder_wait_seconds", "Time the model waited for frames", where)
        self._crashes = Counter("rayjobs_actor_crashes", "Actors restarted with work under way", where)
        self._videos = Counter("rayjobs_videos", "Videos finished", ("status",))
        self._failures = Counter("rayjobs_failures", "Videos failed or skipped", ("status",))

    def processed(self, location: Location, frames: int, waited_s: float) -> None:
        for counter, amount in ((self._frames, frames), (self._wait, waited_s)):
            if amount > 0:  # Ray refuses to add nothing
                counter.inc(amount, _tags(location))

    def crashed(self, location: Location) -> None:
        self._crashes.inc(1, _tags(location))

    def finished(self, status: Status, count: int = 1) -> None:
        for counter in (self._videos,) if status is Status.OK else (self._videos, self._failures):
            if count:
                counter.inc(count, {"status": status.value})


def _tags(location: Location) -> dict[str, str]:
    return {"host": location.host, "gpu": location.gpu or "none"}

"""Progress on standard error: a bar on a terminal, and plain lines now and then in a log."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rayjobs.extract.wording import duration
from rayjobs.text import counted, printable_lines

_RATE_WINDOW_S = 120.0


class Snapshot(NamedTuple):
    videos: int
    settled: int
    troubled: int
    frames: int
    frames_left: float
    actors: int
    held_by_others: int


class Progress:
    """Writes lines: often at first, and once a minute in the long run."""

    def __init__(self) -> None:
        self._started = self._due = time.monotonic()
        self._history: deque[tuple[float, int]] = deque()

    def say(self, message: str) -> None:
        print(printable_lines(message), file=sys.stderr, flush=True)

    def update(self, take_snapshot: Callable[[], Snapshot]) -> None:
        now = time.monotonic()
        if now >= self._due:
            self._due = now + self._pause_s(now - self._started)
            snapshot = take_snapshot()
            self._show(snapshot, self._describe(snapshot, self._rate(now, snapshot.frames)))

    def _pause_s(self, elapsed_s: float) -> float:
        return min(60.0, max(2.0, elapsed_s / 10))

    def _show(self, snapshot: Snapshot, text: str) -> None:
        self.say(f"progress: {text}")

    def _rate(self, now: float, frames: int) -> float:
        # The clock starts with the first frame: loading the model says nothing about the speed.
        while self._history and (not frames or now - self._history[0][0] > _RATE_WINDOW_S):
            self._history.popleft()
        self._history.append((now, frames))
        then, frames_then = self._history[0]
        return max(0.0, (frames - frames_then) / (now - then)) if now > then else 0.0

    @staticmethod
    def _describe(snapshot: Snapshot, rate: float) -> str:
        parts = [f"{snapshot.settled:,}/{snapshot.videos:,} videos"]
        if snapshot.troubled:
            parts.append(f"{snapshot.troubled:,} failed")
        if not snapshot.actors:
            parts.append("waiting for actors")
        elif snapshot.held_by_others and not snapshot.frames_left:
            parts.append(f"waiting for {counted(snapshot.held_by_others, 'video')} that other jobs hold")
        else:
            parts.append(counted(snapshot.frames, "frame"))
            parts += [f"{rate:,.1f} frames/s", f"ETA {duration(snapshot.frames_left / rate)}"] if rate else []
        return ", ".join(parts)


class _Bar(Progress):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, TaskProgressColumn, TextColumn
        from rich.progress import Progress as Display

        super().__init__()
        columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
        self.display = Display(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._task = self.display.add_task("starting", total=None)

    def say(self, message: str) -> None:
        self.display.console.print(
            printable_lines(message), markup=False, highlight=False, emoji=False, soft_wrap=True
        )

    def _pause_s(self, elapsed_s: float) -> float:
        return 0.25

    def _show(self, snapshot: Snapshot, text: str) -> None:
        total = snapshot.frames + snapshot.frames_left if snapshot.actors else None
        self.display.update(self._task, description=text, completed=snapshot.frames, total=total)


@contextmanager
def open_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield Progress()
        return
    bar = _Bar()
    with bar.display:
        yield bar

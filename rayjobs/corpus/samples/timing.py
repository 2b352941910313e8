"""Which frames a sample has: its own, those of another rate, or a window of them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayjobs.corpus.samples.cleaning import has_place
from rayjobs.corpus.samples.sources import Item, Sample, Source
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.errors import UsageError
from rayjobs.people import CONFIDENT, Rows
from rayjobs.pose.options import require_between

_Times = NDArray[np.float64]
_MAX_FPS = 1000
_ROUNDED_S = 0.001  # Matroska keeps times in milliseconds.
_LONGEST_STEP = 2.5
"""In frames of the mean rate. A video of variable rate that takes longer over a frame has a gap there."""


class Span(NamedTuple):
    """Where a window lies in its video."""

    start_s: float
    end_s: float


@dataclass(frozen=True)
class Timing:
    fps: float | None = None
    window: int | None = None

    def __post_init__(self) -> None:
        is_rate = isinstance(self.fps, int | float | np.number) and 0 < self.fps <= _MAX_FPS
        if self.fps is not None and not is_rate:
            raise UsageError(f"fps must be a number above 0 and at most {_MAX_FPS}, not {self.fps!r}")
        if self.window is not None:
            require_between("window", self.window, 1, 10**6)

    def lengths(self, source: Source, items: Sequence[Item]) -> list[int]:
        """Return the frames that each of these will have."""
        if self.window:
            return [self.window] * len(items)
        if not self.fps:
            return [len(item.frames) if item.frames else source.length(item.result) for item in items]
        lengths = [0] * len(items)
        for result, places in _by_result(items).items():
            times, own_fps = source.times(result)
            for place in places:
                lengths[place] = _count(_part(times, items[place]), own_fps, self.fps)
        return lengths

    def windows(
        self, source: Source, items: Sequence[Item], skipped: dict[str, str]
    ) -> tuple[list[Item], list[Span]]:
        """Return the windows of these in their order, and add to `skipped` those that have none."""
        found: list[list[tuple[Item, Span]]] = [[] for _ in items]
        for result, places in _by_result(items).items():
            try:
                times, own_fps = source.times(result)
            except BadResult as error:
                skipped |= {items[place].id: error.cause for place in places}
                continue
            for place in places:
                found[place] = list(self._windows_of(items[place], _part(times, items[place]), own_fps))
                if not found[place]:
                    skipped[items[place].id] = f"it is shorter than a window of {self.window} frames"
        pairs = [pair for windows in found for pair in windows]
        return [item for item, _ in pairs], [span for _, span in pairs]

    def _windows_of(self, item: Item, times: _Times, own_fps: float) -> Iterator[tuple[Item, Span]]:
        assert self.window
        if self.fps:
            edges = times[0] + np.arange(_count(times, own_fps, self.fps) + 1) / self.fps
            firsts = _shown_at(times, edges[:-1])
            stops = np.minimum(firsts + 2, len(times))  # The next frame is needed to interpolate.
        else:
            edges = np.append(times, times[-1] + 1 / own_fps)
            firsts = np.arange(len(times))
            stops = firsts + 1
        offset = item.frames.start if item.frames else 0
        for number in range(len(firsts) // self.window):
            start = number * self.window
            stop = start + self.window
            frames = range(offset + firsts[start], offset + stops[stop - 1])
            span = Span(float(edges[start]), float(edges[stop]))
            yield item._replace(id=f"{item.id}#{number}", frames=frames), span

    def apply(self, sample: Sample, span: Span | None, has_filled_points: bool) -> Sample:
        """Return the sample at this rate. `span` is that of its window, if it is one."""
        if span:
            sample = sample | {"start": span.start_s, "end": span.end_s}
        if not self.fps:
            return sample
        start_s = span.start_s if span else sample["times"][0]
        count = self.window or _count(sample["times"], sample["fps"], self.fps)
        wanted = start_s + np.arange(count) / self.fps
        return _resampled(sample, wanted, has_filled_points) | {"fps": float(self.fps)}


def _by_result(items: Sequence[Item]) -> dict[str, list[int]]:
    """Return the places of each result's items, so that its times are read once."""
    places = defaultdict(list)
    for place, item in enumerate(items):
        places[item.result].append(place)
    return places


def _part(times: _Times, item: Item) -> _Times:
    return times[item.frames.start : item.frames.stop] if item.frames else times


def _count(times: _Times, own_fps: float, fps: float) -> int:
    """Return how many frames at `fps` begin before the last of these ends."""
    duration_s = times[-1] - times[0] + 1 / own_fps
    return max(1, math.ceil((duration_s - _ROUNDED_S) * fps))


def _shown_at(times: _Times, wanted: _Times) -> Rows:
    """Return the frame that the video shows at each wanted time."""
    return np.searchsorted(times[1:], wanted + _ROUNDED_S, side="right")


def _resampled(sample: Sample, wanted: _Times, has_filled_points: bool) -> Sample:
    """A point that is usable on both sides is interpolated. Any other is that of the frame shown then."""
    times = sample["times"]
    shown = _shown_at(times, wanted)
    following = np.minimum(shown + 1, len(times) - 1)
    shots = np.searchsorted(sample["cuts"], np.arange(len(times)), side="right")
    into_s = wanted - times[shown]
    step_s = times[following] - times[shown]
    is_continuous = (shots[shown] == shots[following]) & (step_s <= _LONGEST_STEP / sample["fps"])
    between = np.flatnonzero(is_continuous & (into_s > _ROUNDED_S) & (into_s < step_s))

    stored = sample["pose"]
    scores = stored[..., 2]
    usable = (scores > CONFIDENT) | ((scores <= 0) & has_place(stored, has_filled_points))
    before = stored[shown[between]]
    after = stored[following[between]]
    weights = (into_s[between] / step_s[between]).astype(np.float32)
    blended = before + (after - before) * weights[:, None, None]
    blended[..., 2] = np.minimum(before[..., 2], after[..., 2])  # No score ever rises.
    lacks_a_side = ~(usable[shown[between]] & usable[following[between]])
    blended[lacks_a_side] = before[lacks_a_side]
    pose = stored[shown]
    pose[between] = blended
    cuts = np.flatnonzero(np.diff(shots[shown])) + 1
    return sample | {"pose": pose, "times": wanted, "cuts": cuts.tolist()}

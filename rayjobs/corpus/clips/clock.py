"""The times that a table must give, so that start <= t < end selects exactly some frames of a result."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from rayjobs.corpus.track_cleaning import cut_positions
from rayjobs.dataset.clips import MAX_OVERRUN_S
from rayjobs.dataset.poses import Poses, duration_s

SECOND = 1_000_000
"""Lengths are whole microseconds, so that their sums are exact."""
_MILLISECOND = 1000
_FLOAT_ERROR_S = 1e-9  # what the reader of a table allows for


class Clock:
    """Frames are counted by their positions in the result, from 0.

    Attributes:
        edges: (frames + 1,): when each frame begins, rounded down, and when the last one ends.
        is_exact: Whether each edge parts the frames on its two sides. Some videos repeat a time.
    """

    def __init__(self, poses: Poses) -> None:
        meta = poses.meta
        self._times = poses.times
        self._frame_s = 1 / meta.fps
        self._cuts = set(cut_positions(poses))
        are_close = (np.diff(self._times) < 2 * _MILLISECOND / SECOND).any()
        self._step = 1 if are_close else _MILLISECOND

        end_s = self._times[0] + duration_s(meta, poses.stored_times)
        if poses.has_variable_rate:  # The last frame's length is a guess, and readers refuse a late end.
            end_s = min(end_s, self._times[-1] + MAX_OVERRUN_S / 2)
        if meta.clip:  # The video's next frame may come right then.
            end_s = min(end_s, meta.clip.end_s)
        self.edges = self._rounded_down(np.append(self._times, end_s))
        self.edges[-1] = max(self.edges[-1], self.edges[-2] + self._step)
        frames_before = np.searchsorted(self._times, self.edges / SECOND - _FLOAT_ERROR_S)
        self.is_exact = frames_before == np.arange(len(self.edges))

    def length(self, frames: range) -> int:
        return int(self.edges[frames.stop] - self.edges[frames.start])

    def total(self, spans: Iterable[range]) -> int:
        return sum(map(self.length, spans))

    def times_s(self, frames: range) -> tuple[float, float]:
        """The start and the end."""
        end = self.edges[frames.stop]
        if frames.stop in self._cuts:  # The frames that a stride left out may belong to the next shot.
            last_s = self._times[frames.stop - 1]
            if self._times[frames.stop] - last_s > 1.5 * self._frame_s:
                end = self._rounded_down(last_s + self._frame_s)
        return int(self.edges[frames.start]) / SECOND, int(end) / SECOND

    def _rounded_down(self, times_s: NDArray[np.float64]) -> NDArray[np.int64]:
        steps = np.floor((times_s + _FLOAT_ERROR_S / 2) * SECOND / self._step)
        return np.maximum(steps, 0).astype(np.int64) * self._step

"""Which moments of a video get the frame numbers 1, 2 and so on."""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

_UNCOUNTED = sys.maxsize - 1


@lru_cache(maxsize=64)
def _rate(fps: float | Fraction) -> Fraction:
    return Fraction(fps).limit_denominator(1_001_000)


@dataclass(frozen=True, eq=False)
class Timeline:
    fps: float | Fraction = 24
    """The rate at which frames are taken, or with `times_s` their mean rate."""
    skipped: int = 0
    """How many frames of the whole video come before number 1."""
    count: int = _UNCOUNTED
    """At most: the video may end sooner."""
    times_s: NDArray[np.float64] | None = None
    """Of each numbered frame, where those are the video's own."""
    can_seek: bool = True
    """False where times repeat or step back, so that only counting tells which frame is which."""

    @property
    def rate(self) -> Fraction:
        return _rate(self.fps)

    def frames_before(self, time_s: float | Fraction) -> int:
        """Negative for a time before the first."""
        if self.times_s is not None:
            return int(np.searchsorted(self.times_s, float(time_s) - 1e-9))
        # Rounded, since 0.28 * 25 is a little over 7 in floats.
        return math.ceil(round(float(time_s) * float(self.rate), 6)) - self.skipped

    def clipped(self, start_s: float, end_s: float) -> "Timeline":
        """Of the frames with start <= t < end."""
        first, stop = (min(max(self.frames_before(time_s), 0), self.count) for time_s in (start_s, end_s))
        times_s = None if self.times_s is None else self.times_s[first:stop]
        return replace(self, skipped=self.skipped + first, count=stop - first, times_s=times_s)

    def times_of(self, numbers: NDArray[np.int32]) -> NDArray[np.float64]:
        if self.times_s is not None:
            return self.times_s[numbers - 1]
        frames, seconds = self.rate.as_integer_ratio()
        return (numbers.astype(np.float64) + (self.skipped - 1.0)) * float(seconds) / float(frames)

    def cut_points(self, keyframes_s: Iterable[Fraction], alignment: int) -> list[int]:
        """Of the numbers 1, 1 + alignment and so on, the first after each keyframe."""
        befores = map(self.frames_before, keyframes_s if self.can_seek else ())
        return sorted({1 + alignment * math.ceil(n / alignment) for n in befores if 0 < n < self.count})

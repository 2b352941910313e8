"""Cutting a video into segments, around those that earlier runs finished."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from rayjobs.engine.state.workspace import Span

MIN_SEGMENT_FRAMES = 24
# Long enough that seeking is a small share, short enough that little is lost with a segment.
_MAX_SEGMENT_FRAMES = {"gpu": 1440, "cpu": 480}
# A segment decodes from the keyframe before it, and encoders put those up to this far apart.
KEYFRAME_GAP_FRAMES = 240
_WORTH_A_SEEK_S = 2.0
# A fast actor would spend much of such a segment on starting it, so it gets this long, up to a limit.
_FAST_SEGMENT_S, _MAX_FAST_SEGMENT_FRAMES = 15.0, 2880
_BESIDE_GPUS_S = 60.0


class SegmentSizer:
    """Segments are long while there is plenty to do, and shrink so that all workers finish together."""

    def __init__(self, on_gpu: bool) -> None:
        self._longest = _MAX_SEGMENT_FRAMES["gpu" if on_gpu else "cpu"]
        self._first_share: float | None = None

    def length(self, frames_left: float, workers: int, actor_frames_per_s: float | None) -> int:
        share = frames_left / max(1, workers)
        self._first_share = self._first_share or share
        worth_a_seek = actor_frames_per_s * _WORTH_A_SEEK_S if actor_frames_per_s else self._first_share
        shortest = max(MIN_SEGMENT_FRAMES, min(KEYFRAME_GAP_FRAMES, worth_a_seek))
        longest = max(
            self._longest, min((actor_frames_per_s or 0) * _FAST_SEGMENT_S, _MAX_FAST_SEGMENT_FRAMES)
        )
        return round(min(longest, max(shortest, share / 2 if workers > 1 else share)))


class CpuPace:
    """How much a CPU actor gets in a run that has GPUs, which are many times as fast."""

    def __init__(self) -> None:
        self._frames, self._busy_s = Counter[bool](), defaultdict[bool, float](float)

    def add(self, on_gpu: bool, frames: int, busy_s: float) -> None:
        self._frames[on_gpu] += frames
        self._busy_s[on_gpu] += busy_s

    def rate(self, on_gpu: bool) -> float | None:
        """Of one actor."""
        return self._frames[on_gpu] / self._busy_s[on_gpu] if self._busy_s[on_gpu] else None

    def length(self, frames_left: float, gpu_actors: int) -> int:
        """Zero if the GPUs would finish everything else first, and then wait for it."""
        cpu, gpu = self.rate(False), self.rate(True)
        length = round(min(max(MIN_SEGMENT_FRAMES, (cpu or 0) * _BESIDE_GPUS_S), _MAX_SEGMENT_FRAMES["cpu"]))
        return 0 if cpu and gpu and frames_left < gpu_actors * gpu * length / cpu else length


class Cuts:
    """Hands out a video's frames. Headers lie, so only a segment that comes back short ends it."""

    def __init__(
        self, expected_frames: int, alignment: int, done: Iterable[Span] = (), cut_points: Sequence[int] = ()
    ) -> None:
        self._cut_points = cut_points
        self._expected = expected_frames
        self._alignment = alignment
        self._done: dict[int, Span] = {}
        self._out: set[int] = set()
        self._next = 1
        self._end = math.inf  # where the span that reached the video's end starts
        covered = 1.0
        for span in sorted(done, key=lambda span: (span.start, -(span.stop or math.inf))):
            if span.start >= covered:  # two holders may have cut the same frames differently
                self.finish(span)
                covered = span.stop or math.inf
        self._pass_done()

    @property
    def frames_left(self) -> int:
        """About how many have not been handed out."""
        return 0 if self._next >= self._end else max(0, self._expected + 1 - self._next)

    def can_cut(self) -> bool:
        # Past the expected end, only one segment runs at a time.
        return self._next < self._end and (self._next <= self._expected or not self._out)

    def cut(self, length: int, exact: bool = False) -> range:
        if not exact and self.frames_left < 1.5 * length:
            # Leave no stub, and reach past the expected end so as to see it.
            length = max(length if self._next > self._expected else 0, self.frames_left + MIN_SEGMENT_FRAMES)
        start = self._next
        stop = start + math.ceil(length / self._alignment) * self._alignment
        if not exact and stop <= self._expected:
            stop = self._nearest_cut_point(stop, reach=length // 3)
        self._next = stop = min([stop, *(later for later in self._done if later > start)])
        self._out.add(start)
        self._pass_done()
        return range(start, stop)

    def finish(self, span: Span) -> None:
        self._out.discard(span.start)
        self._done[span.start] = span
        if span.stop is None:
            self._end = min(self._end, span.start)

    def whole(self) -> tuple[Span, ...] | None:
        """The segments in order, once they cover the video."""
        spans = [self._done.get(1)]
        while spans[-1] and spans[-1].stop:
            spans.append(self._done.get(spans[-1].stop))
        return tuple(filter(None, spans)) if spans[-1] else None

    def _nearest_cut_point(self, number: int, reach: int) -> int:
        points = self._cut_points
        near = points[bisect_left(points, number - reach) : bisect_right(points, number + reach)]
        return min(near, key=lambda point: abs(point - number), default=number)

    def _pass_done(self) -> None:
        while (span := self._done.get(self._next)) and span.stop:
            self._next = span.stop

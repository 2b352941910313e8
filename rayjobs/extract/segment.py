"""An actor's segments through its model: decoded in pieces on several threads, and batched across them."""

import threading
import time
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.engine.job import MAX_DECODING_THREADS
from rayjobs.errors import VideoError
from rayjobs.pose.loading import LoadedModel
from rayjobs.pose.options import FAST, Sampling
from rayjobs.pose.pipeline import Described, Interval, intervals
from rayjobs.storage.retries import StorageError
from rayjobs.video.reader import Keyframe, Video
from rayjobs.video.timeline import Timeline

QUEUE_WINDOWS = 2
QUEUE_BYTES = 256 * 2**20
# Each piece opens the file again, and repeats a detection and a few frames of the one before.
_SHORTEST_PIECE_FRAMES, _SHORTEST_PIECE_DETECTIONS = 96, 12


class ModelError(Exception):
    """The model or its device failed, and can't be used again. `tags` name the segments that it was on."""

    def __init__(self, error: Exception, tags: list[Any]) -> None:
        self.error, self.tags = error, tags


@dataclass(eq=False)
class _Segment:
    tag: object
    limit_s: float
    started: float = field(default_factory=time.perf_counter)
    first_served: float | None = None
    cut_points: list[int] = field(default_factory=list)
    pieces_left: int = 0
    results: list[Described] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    error: VideoError | StorageError | None = None
    is_over: bool = False


class _Queued(NamedTuple):
    segment: _Segment
    interval: Interval
    stop: int  # of its piece
    ends_piece: bool = False


class SegmentRunner:
    """A piece's people depend on no other piece, so the networks take whatever was decoded first.

    Decoding threads therefore never wait for their turn, and the queue need not hold whole pieces.
    """

    def __init__(self, model: LoadedModel, sampling: Sampling, threads: int) -> None:
        self.frames = 0
        """Estimated so far."""
        self._model, self._sampling = model, sampling
        self._threads = min(threads, MAX_DECODING_THREADS)
        self._decoders = ThreadPoolExecutor(self._threads, "decode")
        self._queue: deque[_Queued] = deque()
        self._queued_bytes = self._pieces_to_decode = 0
        self._error: ModelError | None = None
        self._is_closed = False
        lock = threading.Lock()
        self._has_room, self._has_work, self._has_ended = (threading.Condition(lock) for _ in range(3))
        self._networks = threading.Thread(target=self._run_networks, name="networks", daemon=True)
        self._networks.start()

    def estimate(
        self,
        path: str | Path,
        numbers: range,
        tag: object = None,
        limit_s: float = float("inf"),
        index: Sequence[Keyframe] = (),
        timeline: Timeline | None = None,
    ) -> tuple[PoseFrames, dict[str, float]]:
        """The people of those frames, and the seconds of each stage. Call it on several threads at once.

        After `limit_s` of the networks' time, it gives what it has. Raises ModelError or the reader's.
        """
        segment, sampling = _Segment(tag, limit_s), self._sampling
        with self._timing_decoder(segment):
            timeline = timeline or Timeline(sampling.fps or Timeline.fps)
            video = Video(Path(path), timeline, read_index=self._threads > 1, index=index)
            segment.cut_points = timeline.cut_points(video.keyframes_s, sampling.alignment)
        with self._has_ended:
            self._start_piece(segment, video, numbers)
            self._has_ended.wait_for(lambda: self._is_unwanted(segment))
            if not segment.is_over or segment.error:
                raise segment.error or self._error or RuntimeError("the runner was closed")
            seconds = segment.seconds.copy()
        seconds["elapsed"] = time.perf_counter() - (segment.first_served or segment.started)
        return _frames_of(sorted(segment.results, key=lambda frame: frame.number)), seconds

    def close(self) -> None:
        with self._has_work:
            self._is_closed = True
            self._wake_all()
        self._decoders.shutdown(cancel_futures=True)
        self._networks.join()

    def _start_piece(self, segment: _Segment, video: Video, piece: range) -> None:
        if not self._is_unwanted(segment):
            segment.pieces_left += 1
            self._pieces_to_decode += 1
            self._decoders.submit(self._decode, segment, video, piece)

    def _decode(self, segment: _Segment, video: Video, piece: range) -> None:
        try:
            self._queue_intervals(segment, video, piece)
            self._put(_Queued(segment, Interval([], None, []), piece.stop, ends_piece=True))
        except (VideoError, StorageError) as error:
            with self._has_ended:
                self._end(segment, error)
        except Exception as error:
            self._fail(error, [segment])
        with self._has_ended:
            self._pieces_to_decode -= 1

    def _queue_intervals(self, segment: _Segment, video: Video, piece: range) -> None:
        every, stop = self._sampling.options.detect_every, piece.stop
        # Boxes are interpolated up to the next detection, which is the next piece's first frame.
        overlaps = every > 1
        numbers = range(piece.start, stop + overlaps, piece.step)
        with closing(self._model.reader.read(video, numbers)) as frames:
            source = intervals(frames, every)
            while not self._is_unwanted(segment):
                with self._timing_decoder(segment):
                    if (interval := next(source, None)) is None:
                        return
                number = interval.frames[-1][0]
                if number < stop or overlaps:
                    self._put(_Queued(segment, interval, stop))
                if number >= stop:  # Not sooner, or a damaged frame could fall between two pieces.
                    return
                stop = self._share(segment, video, range(number, stop, piece.step))

    def _share(self, segment: _Segment, video: Video, rest: range) -> int:
        """While the networks are short of frames, an idle thread takes the later half. Gives our stop."""
        options = self._sampling.options
        gap = (
            min(options.detect_every, FAST.detect_every)
            if options.adaptive_detection
            else options.detect_every
        )
        shortest = max(_SHORTEST_PIECE_FRAMES, _SHORTEST_PIECE_DETECTIONS * gap * self._sampling.frame_stride)
        with self._has_work:
            if self._pieces_to_decode >= self._threads or len(self._queue) > self._model.runtime.batch_size:
                return rest.stop
            points = segment.cut_points
            allowed = points[
                bisect_left(points, rest.start + shortest) : bisect_right(points, rest.stop - shortest)
            ]
            cut = min(allowed, key=lambda point: abs(rest.start + rest.stop - 2 * point), default=rest.stop)
            if allowed:
                self._start_piece(segment, video, range(cut, rest.stop, rest.step))
            return cut

    def _put(self, item: _Queued) -> None:
        with self._has_room:
            self._has_room.wait_for(lambda: not self._is_full() or self._is_unwanted(item.segment))
            if not self._is_unwanted(item.segment):
                self._queue.append(item)
                self._queued_bytes += item.interval.size_bytes
                if self._window_length():
                    self._has_work.notify()

    def _is_full(self) -> bool:
        length = QUEUE_WINDOWS * self._model.runtime.batch_size  # A window is a batch of intervals.
        return self._queued_bytes >= QUEUE_BYTES or len(self._queue) >= length

    def _window_length(self) -> int:
        """Zero while more is sure to come, and worth the wait."""
        window, fills_batches = self._model.pipeline.take_window(item.interval for item in self._queue)
        is_due = fills_batches or self._is_full() or any(item.ends_piece for item in self._queue)
        return len(window) if is_due else 0

    def _run_networks(self) -> None:
        pipeline, free_since = self._model.pipeline, 0.0
        while window := self._take():
            before, started = dict(pipeline.seconds), time.perf_counter()
            window = [item for item in window if not item.segment.is_over]
            try:
                pipeline.process([item.interval for item in window])
                pipeline.describe([item.interval for item in window])
                results = [
                    [frame for frame in one.interval.descriptions() if frame.number < one.stop]
                    for one in window
                ]
            except Exception as error:
                self._fail(error, [item.segment for item in window if item.interval.frames])
                return
            since = max(free_since, min((item.segment.started for item in window), default=started))
            free_since = time.perf_counter()
            spent = {stage: total - before[stage] for stage, total in pipeline.seconds.items()}
            spent |= {"wait": started - since, "busy": free_since - since}
            self._deliver(window, results, since, spent)
            del window  # Its images must not be held while the next are decoded.

    def _take(self) -> list[_Queued]:
        with self._has_work:
            self._has_work.wait_for(lambda: self._is_closed or self._error or self._window_length())
            if self._is_closed or self._error:
                return []
            window = [self._queue.popleft() for _ in range(self._window_length())]
            self._queued_bytes -= sum(item.interval.size_bytes for item in window)
            self._has_room.notify_all()
            return window

    def _deliver(
        self,
        window: list[_Queued],
        results: list[list[Described]],
        since: float,
        spent: dict[str, float],
    ) -> None:
        """Each segment gets its people, and its share of the window's time."""
        shares = Counter(item.segment for item in window)
        with self._has_ended:
            for item, frames in zip(window, results, strict=True):
                item.segment.results += frames
                item.segment.pieces_left -= item.ends_piece
                self.frames += len(frames)
            for segment, share in shares.items():
                segment.first_served = segment.first_served or max(since, segment.started)
                for stage, seconds in spent.items():
                    segment.seconds[stage] += seconds * share / len(window)
                if not segment.pieces_left or segment.seconds["busy"] > segment.limit_s:
                    self._end(segment)

    def _end(self, segment: _Segment, error: VideoError | StorageError | None = None) -> None:
        if not segment.is_over:
            segment.is_over, segment.error = True, error
            # No end of a piece may follow its last intervals, so they could stay in the queue.
            self._queue = deque(item for item in self._queue if item.segment is not segment)
            self._queued_bytes = sum(item.interval.size_bytes for item in self._queue)
            self._wake_all()

    def _fail(self, error: Exception, segments: list[_Segment]) -> None:
        with self._has_ended:
            self._error = self._error or ModelError(error, [segment.tag for segment in segments])
            self._wake_all()

    def _is_unwanted(self, segment: _Segment) -> bool:
        return segment.is_over or self._is_closed or self._error is not None

    def _wake_all(self) -> None:
        for condition in (self._has_room, self._has_work, self._has_ended):
            condition.notify_all()

    @contextmanager
    def _timing_decoder(self, segment: _Segment) -> Iterator[None]:
        started = time.thread_time()
        yield
        with self._has_ended:
            segment.seconds["decode"] += time.thread_time() - started


def _frames_of(described: list[Described]) -> PoseFrames:
    frames = PoseFrames.from_frames((one.number, one.people) for one in described)
    if not described:
        return frames
    signatures = np.concatenate([one.signatures for one in described])
    return replace(frames, signatures=signatures, thumbnails=np.array([one.thumbnail for one in described]))

"""An actor's segments through its model: decoded in pieces on several threads, and batched across them."""

import threading
import time
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.engine.job import MAX_DECODING_THREADS
from rayjobs.errors import VideoError
from rayjobs.extract.collecting import Described, WindowClock, described_frames, joined
from rayjobs.pose.loading import LoadedModel
from rayjobs.pose.options import FAST, Sampling
from rayjobs.pose.windows import Interval, WindowSize, intervals
from rayjobs.storage.retries import StorageError
from rayjobs.video.reader import Keyframe, Video
from rayjobs.video.timeline import Timeline

GPU_WINDOWS_IN_FLIGHT = 4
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
    intervals_left: int = 0  # in the queue or in flight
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
    Several windows are in flight, each on a thread, so the networks run one while the host judges another.
    """

    def __init__(self, model: LoadedModel, sampling: Sampling, threads: int) -> None:
        self.frames = 0
        """Estimated so far."""
        self._model = model
        self._sampling = sampling
        runtime = model.runtime
        if runtime.on_gpu:
            self._window_size = WindowSize.on_gpu(runtime.batch_size, sampling.options)
            in_flight = GPU_WINDOWS_IN_FLIGHT
        else:
            self._window_size = WindowSize.on_cpu(runtime.batch_size, runtime.workers, sampling.options)
            in_flight = min(runtime.workers, 2)  # Or the other cores would wait for each single detection.
        self._host_threads = min(threads, MAX_DECODING_THREADS)
        self._threads = self._host_threads + model.reader.spare_decoders
        self._decoders = ThreadPoolExecutor(self._threads, "decode")
        self._queue: deque[_Queued] = deque()
        self._queued_bytes = self._pieces_to_decode = self._pieces_on_host = 0
        self._in_flight: list[list[_Queued]] = []
        self._clock = WindowClock(model.pipeline.seconds)
        self._error: ModelError | None = None
        self._is_closed = self._is_starved = False
        lock = threading.Lock()
        self._has_room, self._has_work, self._has_ended = (threading.Condition(lock) for _ in range(3))
        self._in_order = threading.Lock()
        self._windows = [
            threading.Thread(target=self._run_windows, name="window", daemon=True) for _ in range(in_flight)
        ]
        for thread in self._windows:
            thread.start()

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
        return joined(segment.results), seconds

    def close(self) -> None:
        with self._has_work:
            self._is_closed = True
            self._wake_all()
        self._decoders.shutdown(cancel_futures=True)
        for thread in self._windows:
            thread.join()

    def _start_piece(self, segment: _Segment, video: Video, piece: range) -> None:
        if not self._is_unwanted(segment):
            segment.pieces_left += 1
            self._pieces_to_decode += 1
            self._decoders.submit(self._decode, segment, video, piece)

    def _decode(self, segment: _Segment, video: Video, piece: range) -> None:
        with self._has_room:
            # Threads beyond the host's use NVDEC, and only while the networks are short of frames.
            self._has_room.wait_for(
                lambda: (
                    self._pieces_on_host < self._host_threads
                    or self._is_short()
                    or self._is_unwanted(segment)
                )
            )
            is_on_host = self._pieces_on_host < self._host_threads
            self._pieces_on_host += is_on_host
        try:
            self._queue_intervals(segment, video, piece, is_on_host)
            self._put(_Queued(segment, Interval(), piece.stop, ends_piece=True))
        except (VideoError, StorageError) as error:
            with self._has_ended:
                self._end(segment, error)
        except Exception as error:
            self._fail(error, [segment])
        with self._has_room:
            self._pieces_to_decode -= 1
            self._pieces_on_host -= is_on_host
            self._has_room.notify_all()

    def _queue_intervals(self, segment: _Segment, video: Video, piece: range, is_on_host: bool) -> None:
        every, stop = self._sampling.options.detect_every, piece.stop
        # Boxes are interpolated up to the next detection, which is the next piece's first frame.
        overlaps = every > 1
        numbers = range(piece.start, stop + overlaps, piece.step)
        read = self._model.reader.read if is_on_host else self._model.reader.read_on_gpu
        with closing(read(video, numbers)) as frames:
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
            if self._pieces_to_decode >= self._threads or not self._is_short():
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
                item.segment.intervals_left += 1
                if self._is_starved and self._window_length():
                    self._has_work.notify()

    def _is_short(self) -> bool:
        return len(self._queue) <= self._window_size.detections

    def _is_full(self) -> bool:
        size = self._window_size
        most_bytes = max(QUEUE_BYTES, size.enough_bytes if self._model.runtime.on_gpu else 0)
        return self._queued_bytes >= most_bytes or len(self._queue) >= QUEUE_WINDOWS * size.detections

    def _window_length(self) -> int:
        """Zero while more is sure to come, and worth the wait."""
        window, is_whole = self._window_size.take(item.interval for item in self._queue)
        is_due = is_whole or self._is_full() or any(item.ends_piece for item in self._queue)
        return len(window) if is_due else 0

    def _run_windows(self) -> None:
        try:
            while self._run_window():
                pass
        except Exception as error:  # Or the callers would wait for this thread for ever.
            self._fail(error, [])

    def _run_window(self) -> bool:
        """False once there will be no more."""
        pipeline = self._model.pipeline
        with self._in_order:
            window = self._take()
            if not window or not self._run_step(pipeline.detect_ends, window):
                return False
        if not (self._run_step(pipeline.estimate, window) and self._run_step(pipeline.describe, window)):
            return False
        self._deliver(window)
        return True

    def _run_step(self, step: Callable[[list[Interval]], None], window: list[_Queued]) -> bool:
        try:
            step([item.interval for item in window])
        except Exception as error:
            with self._has_ended:  # A GPU reports a fault late, so any window may have caused it.
                suspects = [item.segment for own in self._in_flight for item in own if item.interval.frames]
            self._fail(error, suspects)
            return False
        return True

    def _take(self) -> list[_Queued]:
        with self._has_work:
            self._is_starved = True
            length = self._has_work.wait_for(lambda: self._window_length() or self._is_stopped())
            self._is_starved = False
            if self._is_stopped():
                return []
            window = [self._queue.popleft() for _ in range(length)]
            self._queued_bytes -= sum(item.interval.size_bytes for item in window)
            self._in_flight.append(window)
            self._clock.start(min(item.segment.started for item in window))
            self._has_room.notify_all()
            return window

    def _deliver(self, window: list[_Queued]) -> None:
        """Each segment gets its people, and its share of the window's time. Windows end in any order."""
        results = [described_frames(item.interval, item.stop) for item in window]
        shares = Counter(item.segment for item in window)
        with self._has_ended:
            self._in_flight.remove(window)
            since = self._clock.counted_until
            spent = self._clock.stop()
            for item, frames in zip(window, results, strict=True):
                if not item.segment.is_over:  # Otherwise its caller may be reading the results.
                    item.segment.results += frames
                    item.segment.pieces_left -= item.ends_piece
                    self.frames += len(frames)
            for segment, share in shares.items():
                segment.intervals_left -= share
                segment.first_served = segment.first_served or max(since, segment.started)
                for stage, seconds in spent.items():
                    segment.seconds[stage] += seconds * share / len(window)
                is_whole = not segment.pieces_left and not segment.intervals_left
                if is_whole or segment.seconds["busy"] > segment.limit_s:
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
        return segment.is_over or self._is_stopped()

    def _is_stopped(self) -> bool:
        return self._is_closed or self._error is not None

    def _wake_all(self) -> None:
        for condition in (self._has_room, self._has_work, self._has_ended):
            condition.notify_all()

    @contextmanager
    def _timing_decoder(self, segment: _Segment) -> Iterator[None]:
        started = time.thread_time()
        yield
        with self._has_ended:
            segment.seconds["decode"] += time.thread_time() - started

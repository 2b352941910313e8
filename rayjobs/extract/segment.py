"""One segment's frames through the model, decoded ahead on threads so that the networks never wait."""

import queue
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from contextlib import closing, suppress
from typing import Self

from rayjobs.extract.request import Sampling
from rayjobs.people import People
from rayjobs.pose.estimator import Estimator, Prepared
from rayjobs.video.reader import Image, read_frames

_MAX_FRAMES_AHEAD = 32
_MAX_BYTES_AHEAD = 2**27

_Ahead = tuple[int, Future[Prepared]] | BaseException | None


class SegmentStream:
    """The people of frames start <= k < stop. Decoding begins on entry, before anyone iterates."""

    def __init__(
        self,
        estimator: Estimator,
        preparers: Executor,
        sampling: Sampling,
        path: str,
        size: tuple[int, int],
        frames: range,
    ) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._estimator, self._preparers, self._size, self._stop = estimator, preparers, size, frames.stop
        # Boxes are interpolated up to the next detection, which is the next segment's first frame.
        overlap = 1 if sampling.options.detect_every > 1 else 0
        self._frames = read_frames(
            path,
            sampling.fps,
            start=frames.start,
            stop=frames.stop + overlap,
            stride=sampling.frame_stride,
            size=estimator.decode_size(*size),
        )
        room = min(_MAX_FRAMES_AHEAD, max(2, _MAX_BYTES_AHEAD // (3 * size[0] * size[1])))
        self._ahead: queue.Queue[_Ahead] = queue.Queue(room)
        self._abandoned = threading.Event()
        self._decoder = threading.Thread(target=self._decode, name="decode", daemon=True)
        self._seconds_lock = threading.Lock()

    def __enter__(self) -> Self:
        self._decoder.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._abandoned.set()
        with suppress(queue.Empty):
            while True:
                self._ahead.get_nowait()
        self._decoder.join()

    def __iter__(self) -> Iterator[tuple[int, People]]:
        started, before = time.perf_counter(), dict(self._estimator.seconds)
        yield from (pair for pair in self._estimator.stream(self._prepared()) if pair[0] < self._stop)
        self._count("busy", time.perf_counter() - started)
        for stage, total in self._estimator.seconds.items():
            self._count(stage, total - before.get(stage, 0.0))

    def stop_early(self) -> None:
        """End after the frames that the model has already taken."""
        self._abandoned.set()

    def _prepared(self) -> Iterator[tuple[int, Prepared]]:
        while not self._abandoned.is_set():
            started = time.perf_counter()
            item = self._ahead.get()
            if item is None:
                return
            if isinstance(item, BaseException):
                raise item
            prepared = item[1].result()
            self._count("wait", time.perf_counter() - started)
            yield item[0], prepared

    def _decode(self) -> None:
        end: _Ahead = None
        try:
            with closing(self._frames):
                previous = None
                for index, image in self._frames:
                    if image is not previous:  # a repeated frame is prepared and estimated once
                        previous, prepared = image, self._preparers.submit(self._prepare, image)
                    self._ahead.put((index, prepared))
                    if self._abandoned.is_set():
                        return
        except BaseException as error:
            end = error
        self._count("decode", time.thread_time())
        self._ahead.put(end)

    def _prepare(self, image: Image) -> Prepared:
        started = time.thread_time()
        prepared = self._estimator.prepare(image, self._size)
        self._count("decode", time.thread_time() - started)
        return prepared

    def _count(self, stage: str, seconds: float) -> None:
        with self._seconds_lock:
            self.seconds[stage] += seconds

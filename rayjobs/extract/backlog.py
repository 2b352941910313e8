"""The videos that a run has not claimed yet, and the order in which it takes them."""

import heapq
import time
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count

from rayjobs.extract.ledger import Ledger
from rayjobs.extract.schedule import Video
from rayjobs.extract.tasks import Source

# Probing a whole corpus would delay the first frame, so size picks the next few and length orders them.
_LOOK_AHEAD = 64
_ASK_AGAIN_S = 1.0
_GUESSED_BYTES_A_FRAME = 5000


class Backlog:
    def __init__(self, sources: Iterable[Source], ledger: Ledger) -> None:
        self._ledger = ledger
        self._unprobed = deque(sources)
        self._unprobed_bytes = sum(source.size_bytes for source in self._unprobed)
        self.probing: set[Video] = set()
        self._longest_first: list[tuple[int, int, Video]] = []
        self._arrival = count()
        self.held_by_others: list[Video] = []
        self._ask_again_at = 0.0
        self._probed_bytes, self._probed_frames = _GUESSED_BYTES_A_FRAME, 1

    def __bool__(self) -> bool:
        return bool(self._unprobed or self.probing or self._longest_first or self.held_by_others)

    @property
    def frames_left(self) -> float:
        """An estimate, which takes unprobed files to hold as many frames a byte as the probed ones."""
        unknown_bytes = self._unprobed_bytes + sum(video.source.size_bytes for video in self.probing)
        known = -sum(entry[0] for entry in self._longest_first)
        return known + unknown_bytes * self._probed_frames / self._probed_bytes

    def has_work(self) -> bool:
        """Passes over the videos that earlier runs failed on."""
        while self._unprobed and not self._ledger.review(Video(self._unprobed[0])):
            self._unprobed_bytes -= self._unprobed.popleft().size_bytes
        return bool(self)

    def to_probe(self, workers: int) -> Iterator[Video]:
        while self._unprobed and len(self.probing) + len(self._longest_first) < _LOOK_AHEAD + 2 * workers:
            video = Video(self._unprobed.popleft())
            self._unprobed_bytes -= video.source.size_bytes
            if self._ledger.review(video):
                self.probing.add(video)
                yield video

    def probed(self, video: Video) -> None:
        self.probing.discard(video)
        self._probed_bytes += video.source.size_bytes
        self._probed_frames += video.expected_frames
        self._queue(video)

    def guess_frames(self, source: Source) -> int:
        """For a file that states no duration."""
        return max(1, source.size_bytes // _GUESSED_BYTES_A_FRAME)

    def put_back(self, source: Source) -> None:
        if current := self._ledger.look_again(source):
            self._unprobed.appendleft(current)
            self._unprobed_bytes += current.size_bytes

    def claim_next(self) -> Video | None:
        if time.monotonic() >= self._ask_again_at:
            self._ask_again_at = time.monotonic() + _ASK_AGAIN_S
            while self.held_by_others:
                self._queue(self.held_by_others.pop())
        while self._longest_first:
            video = heapq.heappop(self._longest_first)[-1]
            if not self._ledger.claim(video):
                self.held_by_others.append(video)
            elif video.holding:
                return video
        return None

    def _queue(self, video: Video) -> None:
        heapq.heappush(self._longest_first, (-video.expected_frames, next(self._arrival), video))

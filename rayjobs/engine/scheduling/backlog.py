"""The videos that a run has not claimed yet, and the order in which it takes them."""

import heapq
import time
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count

from rayjobs.engine.scheduling.retry import VideoState
from rayjobs.engine.state.store import Store
from rayjobs.inputs.video_file import VideoFile

# Probing a whole corpus would delay the first frame, so size picks the next few and length orders them.
_LOOK_AHEAD = 64
_ASK_AGAIN_S = 1.0
_GUESSED_BYTES_A_FRAME = 5000
_GUESSED_FPS = 24
_GUESSED_BYTES_A_SECOND = _GUESSED_FPS * _GUESSED_BYTES_A_FRAME


def _bytes_of(source: VideoFile) -> int:
    """A clip's share of its file is not known until that is probed."""
    clip = source.entry.clip.at_rate(_GUESSED_FPS) if source.entry.clip else None
    return round((clip.end_s - clip.start_s) * _GUESSED_BYTES_A_SECOND) + 1 if clip else source.size_bytes


class Backlog:
    def __init__(self, sources: Iterable[VideoFile], store: Store) -> None:
        self._store = store
        self._unprobed = deque(sources)
        self._unprobed_bytes = sum(map(_bytes_of, self._unprobed))
        self.probing: set[VideoState] = set()
        self._longest_first: list[tuple[int, int, VideoState]] = []
        self._arrival = count()
        self.held_by_others: list[VideoState] = []
        self._ask_again_at = 0.0
        self._probed_bytes, self._probed_frames = _GUESSED_BYTES_A_FRAME, 1

    def __len__(self) -> int:
        return sum(map(len, (self._unprobed, self.probing, self._longest_first, self.held_by_others)))

    @property
    def frames_left(self) -> float:
        """An estimate, which takes unprobed files to hold as many frames a byte as the probed ones."""
        unknown_bytes = self._unprobed_bytes + sum(_bytes_of(video.source) for video in self.probing)
        known = -sum(entry[0] for entry in self._longest_first)
        return known + unknown_bytes * self._probed_frames / self._probed_bytes

    def has_work(self) -> bool:
        """Skips the videos that earlier runs failed on."""
        while self._unprobed and not self._store.is_to_do(VideoState(self._unprobed[0])):
            self._unprobed_bytes -= _bytes_of(self._unprobed.popleft())
        return bool(self)

    def to_probe(self, workers: int) -> Iterator[VideoState]:
        while self._unprobed and len(self.probing) + len(self._longest_first) < _LOOK_AHEAD + 2 * workers:
            video = VideoState(self._unprobed.popleft())
            self._unprobed_bytes -= _bytes_of(video.source)
            if self._store.is_to_do(video):
                self.probing.add(video)
                yield video

    def probed(self, video: VideoState, stated_frames: int) -> None:
        guess = max(1, _bytes_of(video.source) // _GUESSED_BYTES_A_FRAME)
        video.expected_frames = stated_frames if stated_frames > 0 else guess
        self.probing.discard(video)
        self._probed_bytes += _bytes_of(video.source)
        self._probed_frames += video.expected_frames
        self._queue(video)

    def put_back(self, source: VideoFile) -> None:
        if current := self._store.look_again(source):
            self._unprobed.appendleft(current)
            self._unprobed_bytes += _bytes_of(current)

    def claim_next(self, shortest: bool) -> VideoState | None:
        if time.monotonic() >= self._ask_again_at:
            self._ask_again_at = time.monotonic() + _ASK_AGAIN_S
            while self.held_by_others:
                self._queue(self.held_by_others.pop())
        while self._longest_first:
            if shortest:
                self._longest_first.sort()  # A sorted list is a heap too.
            video = (self._longest_first.pop() if shortest else heapq.heappop(self._longest_first))[-1]
            if not self._store.claim(video):
                self.held_by_others.append(video)
            elif video.claimed:
                return video
        return None

    def _queue(self, video: VideoState) -> None:
        heapq.heappush(self._longest_first, (-video.expected_frames, next(self._arrival), video))

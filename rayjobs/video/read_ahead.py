"""Decoding on another thread, while the caller works on earlier frames."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor

from rayjobs.video.pictures import Image

_FRAMES_AHEAD = 16


def read_ahead(frames: Generator[tuple[int, Image], None, None]) -> Iterator[tuple[int, Image]]:
    """Yield the same frames, each in an array of its own that the caller may draw on."""

    def take() -> tuple[int, Image] | None:
        frame = next(frames, None)
        return frame and (frame[0], frame[1].copy())

    decoder = ThreadPoolExecutor(1, "decode")
    try:
        coming = deque(decoder.submit(take) for _ in range(_FRAMES_AHEAD))
        while frame := coming.popleft().result():
            coming.append(decoder.submit(take))
            yield frame
    finally:
        decoder.shutdown(cancel_futures=True)
        frames.close()

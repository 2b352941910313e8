"""The frames that `ffmpeg -vf fps=N` selects, whole or a segment at a time."""

import math
import os
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
from av.video.frame import VideoFrame

from rayjobs.errors import UsageError
from rayjobs.video.decoding import Timed, first_frame, timed_frames
from rayjobs.video.pictures import Converter, Image
from rayjobs.video.source import open_source

__all__ = ["Image", "VideoInfo", "probe", "read_every_frame", "read_frames"]

_HALF = Fraction(1, 2)


@dataclass(frozen=True)
class VideoInfo:
    """The upright size, and what the header says. Files that were written live state no duration."""

    width: int
    height: int
    duration_s: float | None
    fps: float | None


def probe(path: str | os.PathLike[str]) -> VideoInfo:
    """Read the header and one frame."""
    with open_source(Path(path)) as source:
        container, stream = source.container, source.stream
        width, height = Converter(first_frame(source)).size
        duration_s = container.duration / av.time_base if container.duration else None
        if stream.duration and stream.time_base:  # The container's may be that of a longer audio track.
            lead_s = (stream.start_time or 0) * stream.time_base - (container.start_time or 0) / av.time_base
            duration_s = float(stream.duration * stream.time_base + lead_s)
        rate = stream.average_rate or stream.guessed_rate
        return VideoInfo(width, height, duration_s, float(rate) if rate else None)


def read_frames(
    path: str | os.PathLike[str],
    fps: float | Fraction = 24,
    *,
    start: int = 1,
    stop: int | None = None,
    stride: int = 1,
    size: tuple[int, int] | None = None,
) -> Generator[tuple[int, Image], None, None]:
    """Yield (number, upright RGB array). Frame k is what the video shows at (k - 1) / fps seconds.

    Numbers run from `start` to just before `stop`, and are among 1, 1 + stride, and so on. A frame that fills
    several numbers is the same array each time. `size` is an upright (width, height) to scale to.
    A file that is missing, cut short or damaged raises VideoError, perhaps after some frames.
    """
    rate = Fraction(fps).limit_denominator(1_001_000) if math.isfinite(fps) else Fraction(0)
    if rate <= 0:
        raise UsageError(f"fps must be above 0, not {fps}")
    if min(start, stride, *(size or ())) < 1:
        raise UsageError(f"start, stride and size must be at least 1, not {start}, {stride} and {size}")
    last = math.inf if stop is None else stop - 1
    convert = _converter(Path(path), size)
    with closing(timed_frames(Path(path), (start - 1) / rate)) as frames:
        for frame, numbers in _numbered(frames, rate):
            first = max(numbers.start, start)
            wanted = range(first + (1 - first) % stride, int(min(numbers.stop, last + 1)), stride)
            if wanted:
                image = convert(frame)
                for number in wanted:
                    yield number, image
            # One number further than needed, so that no damaged frame falls between two segments.
            if numbers.stop > last + 1:
                return


def read_every_frame(path: str | os.PathLike[str]) -> Generator[Image, None, None]:
    """Each of the video's own frames once, whatever its rate."""
    convert = _converter(Path(path))
    with closing(timed_frames(Path(path), Fraction(0))) as frames:
        for timed in frames:
            yield convert(timed.frame)


def _converter(path: Path, size: tuple[int, int] | None = None) -> Converter:
    with open_source(path) as source:
        return Converter(first_frame(source), size)


def _numbered(frames: Iterator[Timed], rate: Fraction) -> Iterator[tuple[VideoFrame, range]]:
    """Each frame with the numbers it fills: none if it is dropped. The first one kept fills from 1."""

    def number_at(time_s: Fraction) -> int:
        return math.floor(time_s * rate + _HALF) + 1

    shown, number = next(frames), 1
    opening = number_at(shown.start_s)
    for following in frames:
        arrival = number_at(following.start_s)
        until = max(number, arrival) if arrival > opening else number
        yield shown.frame, range(number, until)
        shown, number = following, until
    # However short a video is, it has one frame.
    yield shown.frame, range(number, max(number_at(shown.end_s), 2))

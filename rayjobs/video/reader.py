"""The frames that `ffmpeg -vf fps=N` selects, whole or a segment at a time."""

import math
import os
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
from av.codec.hwaccel import HWAccel
from av.video.frame import VideoFrame

from rayjobs.errors import UsageError
from rayjobs.video.decoding import (
    Keyframe,
    Timed,
    delay_s,
    first_frame,
    keyframe_times,
    scan_keyframes,
    timed_frames,
)
from rayjobs.video.pictures import Converter, Geometry, Image
from rayjobs.video.source import open_source

__all__ = [
    "Image",
    "Keyframe",
    "Video",
    "VideoInfo",
    "cut_points",
    "probe",
    "read_every_frame",
    "read_frames",
]

_HALF = Fraction(1, 2)


@dataclass(frozen=True)
class VideoInfo:
    """The upright size, and what the header says. Files that were written live state no duration."""

    width: int
    height: int
    duration_s: float | None
    fps: float | None
    keyframes_s: list[Fraction]
    index: Sequence[Keyframe] = ()


def probe(path: str | os.PathLike[str], for_seeking: bool = False) -> VideoInfo:
    """Read the header and one frame. `for_seeking` also reads all of a transport stream, to index it."""
    with open_source(Path(path)) as source:
        container, stream = source.container, source.stream
        width, height = Geometry.of(first_frame(source)).upright_size
        duration_s = container.duration / av.time_base if container.duration else None
        if stream.duration and stream.time_base:  # The container's may be that of a longer audio track.
            lead_s = (stream.start_time or 0) * stream.time_base - (container.start_time or 0) / av.time_base
            duration_s = float(stream.duration * stream.time_base + lead_s)
        rate = stream.average_rate or stream.guessed_rate
        index = scan_keyframes(source.path) if for_seeking and container.format.name == "mpegts" else ()
        keyframes_s = keyframe_times(source, index)
        return VideoInfo(width, height, duration_s, float(rate) if rate else None, keyframes_s, index)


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
    if not (math.isfinite(fps) and _exact(fps) > 0):
        raise UsageError(f"fps must be above 0, not {fps}")
    if min(start, stride, *(size or ())) < 1:
        raise UsageError(f"start, stride and size must be at least 1, not {start}, {stride} and {size}")
    video = Video(Path(path), fps)
    convert = Converter(video.geometry, size)
    with closing(video.select(start, sys.maxsize if stop is None else stop, stride)) as frames:
        for frame, numbers in frames:
            image = convert(frame)
            for number in numbers:
                yield number, image


def read_every_frame(path: str | os.PathLike[str]) -> Generator[Image, None, None]:
    """Each of the video's own frames once, whatever its rate."""
    convert = Converter(Video(Path(path)).geometry)
    with closing(timed_frames(Path(path), Fraction(0))) as frames:
        for timed in frames:
            yield convert(timed.frame)


class Video:
    """A file whose first frame has been read. It holds nothing open, and any threads may share it."""

    def __init__(
        self, path: Path, fps: float | Fraction = 24, read_index: bool = False, index: Sequence[Keyframe] = ()
    ) -> None:
        self.path, self._index = path, index
        self._rate = _exact(fps)
        with open_source(path) as source:
            self._delay_frames = math.floor(delay_s(source) * self._rate + _HALF)
            first, codec = first_frame(source), source.stream.codec_context
            self.geometry = Geometry.of(first)
            self.codec = " ".join(
                filter(None, (codec.codec.canonical_name, codec.profile, first.format.name))
            )
            """Such as "h264 High yuv420p"."""
            self.keyframes_s = keyframe_times(source, index) if read_index else []

    def select(
        self, start: int, stop: int, stride: int = 1, hwaccel: HWAccel | None = None
    ) -> Generator[tuple[VideoFrame, range], None, None]:
        """Each decoded frame that `read_frames` would convert, with the numbers that it fills."""
        from_s = (start - 1 + self._delay_frames) / self._rate if start > 1 else Fraction(0)
        with closing(timed_frames(self.path, from_s, hwaccel, self._index)) as frames:
            for frame, numbers in _numbered(frames, self._rate, self._delay_frames):
                first = max(numbers.start, start)
                if wanted := range(first + (1 - first) % stride, min(numbers.stop, stop), stride):
                    yield frame, wanted
                # One number further than needed, so that no damaged frame falls between two segments.
                if numbers.stop > stop:
                    return


def cut_points(keyframes_s: Iterable[Fraction], fps: float | Fraction, alignment: int) -> list[int]:
    """Of the frame numbers 1, 1 + alignment and so on, the first after each keyframe."""
    steps_per_s = _exact(fps) / alignment
    return sorted({1 + alignment * math.ceil(time_s * steps_per_s) for time_s in keyframes_s})


def _exact(fps: float | Fraction) -> Fraction:
    return Fraction(fps).limit_denominator(1_001_000)


def _numbered(
    frames: Iterator[Timed], rate: Fraction, delay_frames: int
) -> Iterator[tuple[VideoFrame, range]]:
    """Each frame with the numbers it fills: none if it is dropped. The first one kept fills from 1."""

    def number_at(time_s: Fraction) -> int:
        return math.floor(time_s * rate + _HALF) + 1 - delay_frames

    shown, number = next(frames), 1
    opening = number_at(shown.start_s)
    for following in frames:
        arrival = number_at(following.start_s)
        until = max(number, arrival) if arrival > opening else number
        yield shown.frame, range(number, until)
        shown, number = following, until
    # However short a video is, it has one frame.
    yield shown.frame, range(number, max(number_at(shown.end_s), 2))

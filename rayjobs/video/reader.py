"""The frames that `ffmpeg -vf fps=N` selects, whole or a segment at a time."""

import math
import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Literal

import av
import numpy as np
from av.codec.hwaccel import HWAccel
from av.video.frame import VideoFrame

from rayjobs.errors import UsageError, VideoError
from rayjobs.video.decoding import (
    Keyframe,
    Timed,
    delay_s,
    first_frame,
    frame_times,
    keyframe_times,
    scan_keyframes,
    timed_frames,
)
from rayjobs.video.pictures import Converter, Geometry, Image
from rayjobs.video.source import open_source
from rayjobs.video.stills import animation_frames, images_at, kind_of, read_image
from rayjobs.video.timeline import Timeline

__all__ = [
    "IMAGES",
    "Image",
    "Keyframe",
    "Video",
    "VideoInfo",
    "probe",
    "read_every_frame",
    "read_frames",
]

IMAGES = "images"
"""In place of a codec."""
_HALF = Fraction(1, 2)
_SAME_RATE = 0.01


@dataclass(frozen=True)
class VideoInfo:
    """The upright size, and what the header says. Files that were written live state no duration."""

    width: int
    height: int
    duration_s: float | None
    fps: float | None
    keyframes_s: list[Fraction]
    index: Sequence[Keyframe] = ()
    images: int = 0
    """How many, if it is an image or a folder of them."""
    pixel_ratio: float = 1.0
    """An upright pixel's width over its height, as it is shown."""
    steady_fps: float | None = None
    """Its rate, unless the header shows that this varies."""
    is_animation: bool = False


def probe(path: str | os.PathLike[str], for_seeking: bool = False) -> VideoInfo:
    """Read the header and one frame. `for_seeking` also reads all of a transport stream, to index it."""
    path = Path(path)
    kind = kind_of(path)
    if kind == "animation":
        return _probe_animation(path)
    try:
        if kind is None:
            return _probe_file(path, for_seeking)
    except VideoError:
        if not images_at(path):
            raise
    images = images_at(path)
    first = read_image(images[0], path)
    return VideoInfo(first.width, first.height, None, None, [], images=len(images))


def _probe_animation(path: Path) -> VideoInfo:
    lengths_s = []
    for frame, start_s, end_s in animation_frames(path):
        size = frame.width, frame.height
        lengths_s.append(end_s - start_s)
    rate = float(len(lengths_s) / sum(lengths_s))
    steady_fps = rate if len(set(lengths_s)) == 1 else None
    return VideoInfo(*size, float(sum(lengths_s)), rate, [], steady_fps=steady_fps, is_animation=True)


def timeline_of(
    path: Path, info: VideoInfo, fps: float | Fraction | None, on_progress: Callable[[], None] = lambda: None
) -> Timeline:
    """Of the whole video. With no `fps` it has the video's own frames, which takes a pass over the file."""
    if info.images:
        times_s = None if fps else np.arange(info.images) / float(Timeline.fps)
        return Timeline(fps or Timeline.fps, count=info.images, times_s=times_s)
    if fps:
        return Timeline(fps)
    if info.is_animation:
        times_s = np.array([float(timed.start_s) for timed in animation_frames(path)])
    else:
        times_s = np.maximum.accumulate(frame_times(path, on_progress))
    length_s = times_s[-1] - times_s[0]
    stated = info.fps or Timeline.fps
    mean = float((len(times_s) - 1) / length_s) if length_s else stated
    rate = stated if math.isclose(mean, stated, rel_tol=_SAME_RATE) else mean
    return Timeline(rate, 0, len(times_s), times_s, can_seek=bool((np.diff(times_s) > 1e-6).all()))


def _probe_file(path: Path, for_seeking: bool) -> VideoInfo:
    with open_source(path) as source:
        container, stream = source.container, source.stream
        geometry = Geometry.of(first_frame(source))
        pixel_ratio = float(stream.sample_aspect_ratio or 1) ** (-1 if geometry.is_transposed else 1)
        duration_s = container.duration / av.time_base if container.duration else None
        if stream.duration and stream.time_base:  # The container's may be that of a longer audio track.
            lead_s = (stream.start_time or 0) * stream.time_base - (container.start_time or 0) / av.time_base
            duration_s = float(stream.duration * stream.time_base + lead_s)
        rate = stream.average_rate or stream.guessed_rate
        index = scan_keyframes(source.path) if for_seeking and container.format.name == "mpegts" else ()
        keyframes_s = keyframe_times(source, index)
        nominal = stream.guessed_rate
        is_steady = rate and nominal and math.isclose(rate, nominal, rel_tol=_SAME_RATE)
        return VideoInfo(
            *geometry.upright_size,
            duration_s,
            float(rate) if rate else None,
            keyframes_s,
            index,
            pixel_ratio=pixel_ratio,
            steady_fps=float(nominal) if nominal and is_steady else None,
        )


def read_frames(
    path: str | os.PathLike[str],
    fps: float | Fraction | Literal["source"] = 24,
    *,
    start: int = 1,
    stop: int | None = None,
    stride: int = 1,
    size: tuple[int, int] | None = None,
) -> Generator[tuple[int, Image], None, None]:
    """Read a video's frames, just as an extraction takes and numbers them.

    Frame k is what the video shows at (k - 1) / fps seconds.

    Args:
        path: A video, an image, or a folder of frames.
        fps: The rate at which frames are taken, or "source" for each of the video's own frames.
        start, stop: Numbers run from `start` to just before `stop`.
        stride: Give only the numbers 1, 1 + stride, and so on.
        size: An upright (width, height) to scale to.

    Yields:
        Each number with its upright picture, as (height, width, 3) uint8 RGB. A frame that fills several
        numbers is the same array each time.

    Raises:
        VideoError: The file is missing, cut short or damaged. That may show only after some frames.

    Example:
        >>> for number, image in rayjobs.read_frames("videos/walk.mp4", fps=4):
        ...     print(number, image.shape)
        1 (480, 270, 3)
        2 (480, 270, 3)
    """
    check_rate(fps)
    if min(start, stride, *(size or ())) < 1:
        raise UsageError(f"start, stride and size must be at least 1, not {start}, {stride} and {size}")
    timeline = timeline_of(Path(path), probe(path), None) if fps == "source" else Timeline(fps)
    yield from Video(Path(path), timeline).read(start, sys.maxsize if stop is None else stop, stride, size)


def check_rate(fps: float | Fraction | str) -> None:
    if fps != "source" and (isinstance(fps, str) or not (math.isfinite(fps) and Timeline(fps).rate > 0)):
        raise UsageError(f"fps must be above 0, not {fps}")


def read_every_frame(path: str | os.PathLike[str]) -> Generator[Image, None, None]:
    """Each of the video's own frames once, whatever its rate."""
    convert = Converter(Video(Path(path)).geometry)
    with closing(timed_frames(Path(path), Fraction(0))) as frames:
        for timed in frames:
            yield convert(timed.frame)


class Video:
    """A file whose first frame has been read. It holds nothing open, and any threads may share it."""

    def __init__(
        self,
        path: Path,
        timeline: Timeline | None = None,
        read_index: bool = False,
        index: Sequence[Keyframe] = (),
    ) -> None:
        self.path = path
        self.timeline = timeline or Timeline()
        self.codec = IMAGES
        """Or such as "h264 High yuv420p"."""
        self.keyframes_s: list[Fraction] = []
        self._index = index
        self._images: list[Path] = []
        self._delay_s = Fraction(0)
        kind = kind_of(path)
        self._is_animation = kind == "animation"
        if self._is_animation:
            with closing(animation_frames(path)) as frames:
                first = next(frames).frame
        else:
            try:
                first = self._open_images() if kind else self._open_file(read_index)
            except VideoError:
                if kind or not images_at(path):
                    raise
                first = self._open_images()
        self.geometry = Geometry.of(first)

    def _open_file(self, read_index: bool) -> VideoFrame:
        with open_source(self.path) as source:
            self._delay_s = delay_s(source)
            first = first_frame(source)
            codec = source.stream.codec_context
            self.codec = " ".join(
                filter(None, (codec.codec.canonical_name, codec.profile, first.format.name))
            )
            self.keyframes_s = keyframe_times(source, self._index) if read_index else []
        return first

    def _open_images(self) -> VideoFrame:
        images = images_at(self.path)
        self._images = images[self.timeline.skipped :]
        self.timeline = replace(self.timeline, count=min(self.timeline.count, len(self._images)))
        return read_image(images[0], self.path)

    def read(
        self, start: int, stop: int, stride: int = 1, size: tuple[int, int] | None = None
    ) -> Generator[tuple[int, Image], None, None]:
        convert = Converter(self.geometry, size)
        with closing(self.select(start, stop, stride)) as frames:
            for frame, numbers in frames:
                image = convert(frame)
                for number in numbers:
                    yield number, image

    def select(
        self, start: int, stop: int, stride: int = 1, hwaccel: HWAccel | None = None
    ) -> Generator[tuple[VideoFrame, range], None, None]:
        """Each decoded frame that `read` would convert, with the numbers that it fills."""
        last = self.timeline.count
        stop = min(stop, last + 1)
        if start > last:
            return
        if self._images:
            for number in range(start + (1 - start) % stride, stop, stride):
                yield read_image(self._images[number - 1], self.path), range(number, number + 1)
            return
        if self._is_animation:
            decoded = animation_frames(self.path)
        else:
            decoded = timed_frames(self.path, self._shown_at(start), hwaccel, self._index)
        with closing(decoded) as frames:
            for frame, numbers in self._numbered(frames):
                first = max(numbers.start, start)
                if wanted := range(first + (1 - first) % stride, min(numbers.stop, stop), stride):
                    yield frame, wanted
                # One number further than needed, so that no damaged frame falls between two segments.
                if numbers.stop > min(stop, last):
                    return

    @property
    def _delay_frames(self) -> int:
        return math.floor(self._delay_s * self.timeline.rate + _HALF)

    def _shown_at(self, number: int) -> Fraction:
        timeline = self.timeline
        if number + timeline.skipped == 1 or not timeline.can_seek:
            return Fraction(0)
        if timeline.times_s is not None:  # A float may fall just short of a keyframe's exact time.
            return Fraction(timeline.times_s[number - 1] + 1e-7) + self._delay_s
        return (number + timeline.skipped - 1 + self._delay_frames) / timeline.rate

    def _numbered(self, frames: Iterator[Timed]) -> Iterator[tuple[VideoFrame, range]]:
        """Each frame with the numbers that it fills: none if it is dropped."""
        timeline = self.timeline
        if timeline.times_s is None:
            for frame, numbers in _at_a_rate(frames, timeline.rate, self._delay_frames):
                yield frame, range(numbers.start - timeline.skipped, numbers.stop - timeline.skipped)
            return
        shown, number, counted = next(frames), 1, count(2 - timeline.skipped)
        for following in frames:
            time_s = following.start_s - self._delay_s
            until = max(number, timeline.frames_before(time_s) + 1 if timeline.can_seek else next(counted))
            yield shown.frame, range(number, until)
            shown, number = following, until
        yield shown.frame, range(number, timeline.count + 1)


def _at_a_rate(
    frames: Iterator[Timed], rate: Fraction, delay_frames: int
) -> Iterator[tuple[VideoFrame, range]]:
    """The first frame that is kept fills from 1."""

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

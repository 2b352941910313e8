"""Writing H.264 that a browser plays, and single pictures as PNG."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter
from PIL import PngImagePlugin
from PIL.Image import fromarray

from rayjobs.errors import RayjobsError, VideoError
from rayjobs.storage.retries import naming
from rayjobs.storage.writing import atomic_writer, discard, publish, sync, temporary_name
from rayjobs.video.pictures import Image
from rayjobs.video.source import open_source

PNG = ".png"
_TAG = "written by rayjobs"
_BT709_MATRIX = 1
_FINE_CLOCK = Fraction(1, 90_000)

# Without cpu-independent, x264's AVX-512 code gives the same frames other bytes from run to run.
_USUAL_X264 = {"preset": "veryfast", "x264-params": "cpu-independent=1"}
QUICK_X264 = {
    "preset": "superfast",
    "x264-params": "cpu-independent=1:mbtree=1:rc-lookahead=10:b-adapt=0",
    "crf": "17.5",
}
"""The usual quality in half of the time, for files that are about a quarter larger."""


def write_video(
    path: str | os.PathLike[str], frames: Iterable[Image], fps: float | Fraction, **options: Any
) -> None:
    """As `encode_video`, but the file takes the place of `path` only once it is whole."""
    path = Path(path).absolute()
    temporary = temporary_name(path)
    images = iter(frames)
    first = next(images, None)
    if first is None:
        raise RayjobsError(f"{path}: there are no frames to write")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # By name, not through `atomic_writer`: FFmpeg opens the file again to move the index to its front.
        encode_video(temporary, chain([first], images), fps, **options)
        publish(temporary, path)
    except (av.FFmpegError, OSError) as error:
        raise RayjobsError(f"{path}: cannot write the video: {error.strerror}") from None
    finally:
        discard(temporary)


def encode_video(path: Path, frames: Iterator[Image], fps: float | Fraction, **options: Any) -> None:
    """Write and sync an MP4 of at least one frame. The options are `Encoder`'s."""
    first = next(frames)
    with closing(Encoder(path, (first.shape[1], first.shape[0]), fps, **options)) as encoder:
        for image in chain([first], frames):
            encoder.add(image)
        encoder.finish()
    sync(path)


def write_picture(path: Path, image: Image) -> None:
    """A PNG, which takes the place of `path` only once it is whole."""
    texts = PngImagePlugin.PngInfo()
    texts.add_text("Comment", _TAG)
    with atomic_writer(path) as file:
        fromarray(image).save(file, "PNG", pnginfo=texts)


def was_written_here(path: Path) -> bool:
    """Whether this module made the file, rather than a camera or another program."""
    if path.suffix.lower() == PNG:
        try:
            with PngImagePlugin.PngImageFile(path) as picture:
                return picture.info.get("Comment") == _TAG
        except (OSError, SyntaxError, ValueError):  # Pillow raises the last two for a damaged file.
            return False
    try:
        with open_source(path) as source:
            return source.container.metadata.get("comment") == _TAG
    except VideoError:
        return False


class Encoder:
    """Writes an MP4 a frame at a time. Call `finish` after the last one, and `close` in any case.

    Browsers need even sides, so an odd one grows by a copy of its last row or column. To `keep_size`
    it then gets full chroma instead, which, like `lossless` RGB, only other players take.
    `times_s` gives each frame its own time, and `fps` then tells only how long the last one is shown.
    A lower `crf` keeps more detail. With `threads`, the bytes don't depend on the number of cores.
    """

    def __init__(
        self,
        path: Path,
        size: tuple[int, int],
        fps: float | Fraction,
        *,
        crf: int = 18,
        lossless: bool = False,
        keep_size: bool = False,
        pixel_ratio: float = 1.0,
        times_s: Sequence[float] | None = None,
        threads: int = 0,
        x264: Mapping[str, str] = _USUAL_X264,
    ) -> None:
        width, height = size
        is_odd = width % 2 or height % 2
        rate = Fraction(fps).limit_denominator(1001)
        self._path = path
        self._shape = height, width, 3
        self._pixels = "rgb24" if lossless else "yuv444p" if keep_size and is_odd else "yuv420p"
        self._padding = (height % 2, width % 2) if self._pixels == "yuv420p" else (0, 0)
        self._times_s = times_s
        self._clock = 1 / rate if times_s is None else _FINE_CLOCK
        self._reformatter = VideoReformatter()
        self._count = 0
        self._tick = -1
        with naming(path):
            self._container = av.open(
                os.fspath(path), "w", format="mp4", container_options={"movflags": "faststart"}
            )
        self._container.metadata["comment"] = _TAG
        options = {"crf": str(0 if lossless else crf), **x264}
        self._stream: Any = self._container.add_stream("libx264rgb" if lossless else "libx264", rate, options)
        codec = self._stream.codec_context
        codec.width = width + self._padding[1]
        codec.height = height + self._padding[0]
        codec.pix_fmt = self._pixels
        codec.sample_aspect_ratio = Fraction(pixel_ratio).limit_denominator(2**15)
        codec.time_base = self._clock
        codec.thread_count = threads
        if not lossless:  # Untagged, a browser guesses the colours from the size.
            codec.colorspace, codec.color_range = _BT709_MATRIX, ColorRange.MPEG
            codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709

    def add(self, image: Image) -> None:
        if image.shape != self._shape or image.dtype != np.uint8:
            height, width, _ = self._shape
            raise ValueError(f"frame {self._count + 1} is not {width}x{height} RGB bytes: {image.shape}")
        if any(self._padding):
            image = np.pad(image, ((0, self._padding[0]), (0, self._padding[1]), (0, 0)), mode="edge")
        frame = av.VideoFrame.from_ndarray(image, "rgb24")
        if self._pixels != "rgb24":
            frame = self._reformatter.reformat(
                frame,
                format=self._pixels,
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
        self._tick += 1
        if self._times_s is not None:
            self._tick = max(self._tick, round((self._times_s[self._count] - self._times_s[0]) / self._clock))
        frame.pts, frame.time_base = self._tick, self._clock
        self._count += 1
        with naming(self._path):
            self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        with naming(self._path):
            self._container.mux(self._stream.encode())
        self.close()

    def close(self) -> None:
        with naming(self._path):
            self._container.close()

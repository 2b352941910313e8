"""Writing H.264 that a browser plays."""

import os
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from rayjobs.errors import RayjobsError, VideoError
from rayjobs.storage.retries import naming
from rayjobs.storage.writing import discard, publish, sync, temporary_name
from rayjobs.video.pictures import Image
from rayjobs.video.source import open_source

_TAG = "written by rayjobs"
_BT709_MATRIX = 1
_FINE_CLOCK = Fraction(1, 90_000)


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


def encode_video(
    path: Path,
    frames: Iterator[Image],
    fps: float | Fraction,
    *,
    crf: int = 18,
    lossless: bool = False,
    keep_size: bool = False,
    pixel_ratio: float = 1.0,
    times_s: Sequence[float] | None = None,
) -> None:
    """Write and sync an MP4 of at least one frame. A lower `crf` keeps more detail.

    Browsers need even sides, so an odd one grows by a copy of its last row or column. To `keep_size`
    it then gets full chroma instead, which, like `lossless` RGB, only other players take.
    `times_s` gives each frame its own time, and `fps` then tells only how long the last one is shown.
    """
    first = next(frames)
    is_odd = first.shape[0] % 2 or first.shape[1] % 2
    pixels = "rgb24" if lossless else "yuv444p" if keep_size and is_odd else "yuv420p"
    with naming(path):
        rate = Fraction(fps).limit_denominator(1001)
        _encode(path, first, frames, rate, 0 if lossless else crf, pixels, pixel_ratio, times_s)
    sync(path)


def was_written_here(path: Path) -> bool:
    """Whether `write_video` made this file, rather than a camera or another program."""
    try:
        with open_source(path) as source:
            return source.container.metadata.get("comment") == _TAG
    except VideoError:
        return False


def _encode(
    path: Path,
    first: Image,
    others: Iterable[Image],
    rate: Fraction,
    crf: int,
    pixels: str,
    pixel_ratio: float,
    times_s: Sequence[float] | None,
) -> None:
    height, width = first.shape[:2]
    below, beside = (height % 2, width % 2) if pixels == "yuv420p" else (0, 0)
    reformatter = VideoReformatter()
    with av.open(
        os.fspath(path), "w", format="mp4", container_options={"movflags": "faststart"}
    ) as container:
        container.metadata["comment"] = _TAG
        stream: Any = container.add_stream(
            "libx264rgb" if pixels == "rgb24" else "libx264", rate, {"crf": str(crf), "preset": "veryfast"}
        )
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width + beside, height + below, pixels
        codec.sample_aspect_ratio = Fraction(pixel_ratio).limit_denominator(2**15)
        codec.time_base = clock = 1 / rate if times_s is None else _FINE_CLOCK
        tick = -1
        if pixels != "rgb24":  # Untagged, a browser guesses the colours from the size.
            codec.colorspace, codec.color_range = _BT709_MATRIX, ColorRange.MPEG
            codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        for index, image in enumerate(chain([first], others)):
            if image.shape != (height, width, 3) or image.dtype != np.uint8:
                raise ValueError(f"frame {index + 1} is not {width}x{height} RGB bytes: {image.shape}")
            even = np.pad(image, ((0, below), (0, beside), (0, 0)), mode="edge") if below or beside else image
            frame = av.VideoFrame.from_ndarray(even, "rgb24")
            if pixels != "rgb24":
                frame = reformatter.reformat(
                    frame,
                    format=pixels,
                    dst_colorspace=Colorspace.ITU709,
                    dst_color_range=ColorRange.MPEG,
                    threads=1,
                )
            tick = index if times_s is None else max(tick + 1, round((times_s[index] - times_s[0]) / clock))
            frame.pts, frame.time_base = tick, clock
            container.mux(stream.encode(frame))
        container.mux(stream.encode())

"""From a decoded frame to an upright RGB array, or to a description from which a GPU can make one."""

import struct
from typing import Any, NamedTuple

import cv2
import numpy as np
from av.video.frame import VideoFrame
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter
from numpy.typing import NDArray

Image = NDArray[np.uint8]
"""(height, width, 3), RGB."""

_BT709, _FCC, _BT601, _SMPTE240, _BT2020, _BT2020_CONSTANT = 1, 4, 6, 7, 9, 10
_RED_AND_BLUE_IN_LUMA = {
    _BT709: (0.2126, 0.0722),
    _FCC: (0.3, 0.11),
    _BT601: (0.299, 0.114),
    _SMPTE240: (0.212, 0.087),
    _BT2020: (0.2627, 0.0593),
}
_FLIP_CODES = {(True, False): 1, (False, True): 0, (True, True): -1}


class Geometry(NamedTuple):
    """A video's stored size, and how to show it upright: transposed first, then flipped."""

    width: int
    height: int
    is_transposed: bool = False
    flips_x: bool = False
    flips_y: bool = False

    @staticmethod
    def of(first: VideoFrame) -> "Geometry":
        # A stored point (x, y) is shown at (a x + c y, b x + d y).
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
        is_transposed = abs(b) > abs(a)
        flips = (c < 0, b < 0) if is_transposed else (a < 0, d < 0)
        return Geometry(first.width, first.height, is_transposed, *flips)

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.turned((self.width, self.height))

    def turned(self, size: tuple[int, int]) -> tuple[int, int]:
        return (size[1], size[0]) if self.is_transposed else size


class Converter:
    """Gives every frame of a video the first one's size and orientation, or an upright `size`."""

    def __init__(self, geometry: Geometry, size: tuple[int, int] | None = None) -> None:
        self._geometry = geometry
        self._stored_size = geometry.turned(size or geometry.upright_size)
        self._flip_code = _FLIP_CODES.get((geometry.flips_x, geometry.flips_y))
        self._is_scaled = self._stored_size != (geometry.width, geometry.height)
        # Bicubic is the ffmpeg program's default; at full size it only touches the chroma of some formats.
        self._interpolation = Interpolation.AREA if self._is_scaled else Interpolation.BICUBIC
        self._scaler, self._to_rgb = VideoReformatter(), VideoReformatter()

    def __call__(self, frame: VideoFrame) -> Image:
        (width, height), how = self._stored_size, self._interpolation
        if frame.colorspace > _SMPTE240:  # FFmpeg refuses the rare ones; players take the nearest.
            frame.colorspace = _matrix_of(frame)
        if self._is_scaled and frame.format.name.startswith(("yuv420", "yuvj420")):
            # Two steps take a third of the time of one: each has a vector path of its own.
            frame = self._scaler.reformat(frame, width, height, "yuv420p", interpolation=how, threads=1)
        image: NDArray[Any]
        image = self._to_rgb.reformat(
            frame, width, height, "rgb24", interpolation=how, threads=1
        ).to_ndarray()
        if self._geometry.is_transposed:
            image = cv2.transpose(image)
        if self._flip_code is not None:
            image = cv2.flip(image, self._flip_code)
        return np.ascontiguousarray(image, np.uint8)


class YuvMatrix(NamedTuple):
    """Red is `luma` * (Y - `black`) + `red_v` * (V - 128), and likewise green and blue. In 1/8192."""

    black: int
    luma: int
    red_v: int
    green_u: int
    green_v: int
    blue_u: int

    @staticmethod
    def of(frame: VideoFrame) -> "YuvMatrix":
        is_full = frame.color_range == ColorRange.JPEG or frame.format.name == "yuvj420p"
        luma, chroma = (1, 1) if is_full else (255 / 219, 255 / 224)
        red, blue = _RED_AND_BLUE_IN_LUMA[_matrix_of(frame)]
        red_v, blue_u, green = 2 * (1 - red) * chroma, 2 * (1 - blue) * chroma, 1 - red - blue
        terms = luma, red_v, -blue_u * blue / green, -red_v * red / green, blue_u
        return YuvMatrix(0 if is_full else 16, *(round(term * 8192) for term in terms))


def is_plain_yuv(frame: VideoFrame, geometry: Geometry) -> bool:
    """Whether it is 8-bit 4:2:0 that FFmpeg converts with the nearest chroma sample, as a kernel can."""
    layout = frame.sw_format if is_on_gpu(frame) else frame.format
    return (
        layout is not None
        and layout.name in (("nv12",) if is_on_gpu(frame) else ("yuv420p", "yuvj420p"))
        and (frame.width, frame.height) == (geometry.width, geometry.height)
        and frame.width % 2 == frame.height % 2 == 0
        and not frame.interlaced_frame
        and all(plane.line_size > 0 for plane in frame.planes)
    )


def is_on_gpu(frame: VideoFrame) -> bool:
    return frame.format.name == "cuda"


def _matrix_of(frame: VideoFrame) -> int:
    if frame.colorspace == _BT2020_CONSTANT:
        return _BT2020
    return frame.colorspace if frame.colorspace in _RED_AND_BLUE_IN_LUMA else _BT601

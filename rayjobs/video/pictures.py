"""From a decoded frame to an upright RGB array."""

import struct
from typing import Any

import cv2
import numpy as np
from av.video.frame import VideoFrame
from av.video.reformatter import Interpolation, VideoReformatter
from numpy.typing import NDArray

Image = NDArray[np.uint8]
"""(height, width, 3), RGB."""

_BT601, _LAST_PLAIN_MATRIX, _BT2020, _BT2020_CONSTANT = 6, 7, 9, 10
_FLIP_CODES = {(True, False): 1, (False, True): 0, (True, True): -1}


class Converter:
    """Gives every frame of a video the first one's size and orientation, or an upright `size`."""

    def __init__(self, first: VideoFrame, size: tuple[int, int] | None = None) -> None:
        # A stored point (x, y) is shown at (a x + c y, b x + d y).
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
        self._is_transposed = abs(b) > abs(a)
        self._flip_code = _FLIP_CODES.get((c < 0, b < 0) if self._is_transposed else (a < 0, d < 0))
        self.size = size or self._turned((first.width, first.height))
        self._is_scaled = self._turned(self.size) != (first.width, first.height)
        # Bicubic is the ffmpeg program's default; at full size it only touches the chroma of some formats.
        self._interpolation = Interpolation.AREA if self._is_scaled else Interpolation.BICUBIC
        self._scaler, self._to_rgb = VideoReformatter(), VideoReformatter()

    def __call__(self, frame: VideoFrame) -> Image:
        width, height = self._turned(self.size)
        how = self._interpolation
        if frame.colorspace > _LAST_PLAIN_MATRIX:  # FFmpeg refuses the rare ones; players take the nearest.
            frame.colorspace = _BT2020 if frame.colorspace in (_BT2020, _BT2020_CONSTANT) else _BT601
        if self._is_scaled and frame.format.name.startswith(("yuv420", "yuvj420")):
            # Two steps take a third of the time of one: each has a vector path of its own.
            frame = self._scaler.reformat(frame, width, height, "yuv420p", interpolation=how, threads=1)
        image: NDArray[Any]
        image = self._to_rgb.reformat(
            frame, width, height, "rgb24", interpolation=how, threads=1
        ).to_ndarray()
        if self._is_transposed:
            image = cv2.transpose(image)
        if self._flip_code is not None:
            image = cv2.flip(image, self._flip_code)
        return np.ascontiguousarray(image, np.uint8)

    def _turned(self, size: tuple[int, int]) -> tuple[int, int]:
        return (size[1], size[0]) if self._is_transposed else size

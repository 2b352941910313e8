"""A frame's working image, with the filters that existing corpora were made with, and their weights."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from rayjobs.pose.ops.operations import Image, Size, size_of

_LANCZOS_REACH = 4
_FIXED_POINT_ONE = 2048
_NEGLIGIBLE_PX = 1e-3


class Scaling(NamedTuple):
    size: Size
    enlarges: bool
    """With the Lanczos filter. Otherwise it is the area filter."""

    def __call__(self, image: Image) -> Image:
        if size_of(image) == self.size:
            return image
        how = cv2.INTER_LANCZOS4 if self.enlarges else cv2.INTER_AREA
        return np.asarray(cv2.resize(image, self.size, interpolation=how), np.uint8)


class Taps(NamedTuple):
    """For each pixel of a resized axis, a row of the source's pixels that it takes, and of their weights."""

    indices: NDArray[np.int32]
    weights: NDArray[Any]


def area_taps(source: int, target: int) -> Taps:
    """The share of a target pixel that each source pixel covers, as float32."""
    step = 1 / (target / source)  # Rounds as OpenCV's does.
    starts = np.arange(target)[:, None] * step
    indices = np.floor(starts) + np.arange(np.ceil(step) + 1)
    covered = np.minimum(np.minimum(indices + 1, source), starts + step) - np.maximum(indices, starts)
    weights = np.where(covered > _NEGLIGIBLE_PX, covered, 0) / np.minimum(step, source - starts)
    return Taps(indices.clip(0, source - 1).astype(np.int32), weights.astype(np.float32))


def block_taps(source: int, target: int) -> Taps:
    """Where `target` divides `source`, OpenCV sums whole blocks before it divides."""
    indices = np.arange(source, dtype=np.int32).reshape(target, -1)
    return Taps(indices, np.ones(indices.shape, np.float32))


def lanczos_taps(source: int, target: int) -> Taps:
    """Whole weights, in 1/2048."""
    centres = ((np.arange(target)[:, None] + 0.5) * (1 / (target / source)) - 0.5).astype(np.float32)
    nearest, offsets = np.floor(centres), np.arange(1 - _LANCZOS_REACH, 1 + _LANCZOS_REACH, dtype=np.float32)
    distances = (centres - nearest - offsets).astype(np.float64)
    weights = (np.sinc(distances) * np.sinc(distances / _LANCZOS_REACH)).astype(np.float32)
    weights *= 1 / weights.sum(axis=1, keepdims=True)
    indices = (nearest + offsets).clip(0, source - 1)
    return Taps(indices.astype(np.int32), np.rint(weights * _FIXED_POINT_ONE).astype(np.int32))

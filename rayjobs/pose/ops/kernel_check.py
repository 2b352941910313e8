"""Holding a device's kernels to OpenCV on fixed inputs, and doing without them if they differ."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np

from rayjobs.device import Array, Cpu, Device
from rayjobs.people import Floats
from rayjobs.pose.ops.opencv import OpenCvOperations
from rayjobs.pose.ops.operations import (
    MAX_PEOPLE,
    MIN_BOX_SCORE,
    THUMBNAIL_CELLS,
    Image,
    Levels,
    Matrices,
    Operations,
    Rectangle,
    Size,
    cell_count,
)

_TOLERANCES = {
    "letterbox": 1,
    "crop": 1,
    "box decoding": 0.01,
    "keypoint decoding": 0,
    "thumbnail": 1,
    "choice of colours": 0,
}


def fixed_picture(size: Size, seed: int = 0) -> Image:
    """Smooth blotches of colour, the same every time."""
    blotches = np.random.default_rng(seed).integers(0, 256, (9, 9, 3), np.uint8)
    return np.asarray(cv2.resize(blotches, size, interpolation=cv2.INTER_CUBIC), np.uint8)


def differing_operations(device: Device, operations: Operations) -> list[str]:
    """The operations that are more than one grey level, or a hundredth of a pixel, from OpenCV's."""
    answers = zip(_answers(device, operations), _answers(Cpu(), OpenCvOperations()), strict=True)
    return [
        name
        for (name, tolerance), (found, expected) in zip(_TOLERANCES.items(), answers, strict=True)
        if not np.allclose(found, expected, rtol=0, atol=tolerance)
    ]


def _answers(device: Device, operations: Operations) -> list[Floats]:
    random = np.random.default_rng(0)
    noise = (
        random.random(shape, np.float32) for shape in ((2, cell_count((96, 64)), 85), *[(2, 133, 48)] * 2)
    )
    cells, simcc_x, simcc_y = device.upload(*noise)
    images = device.upload(fixed_picture((200, 120)), fixed_picture((130, 150), seed=1))
    (places,) = device.upload(random.integers(0, 120, (2, 40, 2), np.int32))
    device.join_uploads()
    shapes = (2, 3, 96, 96), (2, 3, 96, 64), (2, MAX_PEOPLE, 5), (2, 133, 3)
    boxed, cropped, boxes, peaks = map(device.zeros, shapes)
    thumbnails = device.zeros((2, 3, THUMBNAIL_CELLS, THUMBNAIL_CELLS))
    colours = device.zeros((2, 40, 3), np.uint8)
    rectangles = [Rectangle(0, 19, 96, 57), Rectangle(6, 0, 83, 96)]
    matrices = np.array([[[1.2, -0.5, 80], [0.5, 1.2, -9]], [[0.9, 0, 20.3], [0, 0.9, 15.1]]])
    operations.letterbox(images, rectangles, 114, Levels(is_bgr=True), boxed)
    operations.crop(images, matrices, Levels(), cropped, repeat_edge=True)
    operations.find_boxes(cells, (96, 64), 0.7, boxes)
    operations.find_peaks(simcc_x, simcc_y, peaks)
    operations.thumbnail(images, thumbnails)
    operations.pick_colours(images, places, colours)
    return device.download(boxed, cropped, boxes, peaks, thumbnails, colours)


class ThroughHost:
    """OpenCV's operations on a device's arrays, by copying them to the host and back."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._opencv = OpenCvOperations()

    def letterbox(
        self, images: Sequence[Array], places: Sequence[Rectangle], fill: int, levels: Levels, out: Array
    ) -> None:
        self._run(partial(self._opencv.letterbox, self._device.download(*images), places, fill, levels), out)

    def crop(
        self,
        images: Sequence[Array],
        matrices: Matrices,
        levels: Levels,
        out: Array,
        repeat_edge: bool = False,
    ) -> None:
        copies = self._device.download(*images)
        self._run(partial(self._opencv.crop, copies, matrices, levels, repeat_edge=repeat_edge), out)

    def thumbnail(self, images: Sequence[Array], out: Array) -> None:
        self._run(partial(self._opencv.thumbnail, self._device.download(*images)), out)

    def pick_colours(self, images: Sequence[Array], places: Array, out: Array) -> None:
        self._run(partial(self._opencv.pick_colours, self._device.download(*images)), places, out)

    def find_boxes(
        self, cells: Array, size: Size, ratio: float, out: Array, min_score: float = MIN_BOX_SCORE
    ) -> None:
        self._run(lambda cells, out: self._opencv.find_boxes(cells, size, ratio, out, min_score), cells, out)

    def find_peaks(self, simcc_x: Array, simcc_y: Array, out: Array) -> None:
        self._run(self._opencv.find_peaks, simcc_x, simcc_y, out)

    def _run(self, operation: Callable[..., Any], *arrays: Array) -> None:
        """The last array is the operation's `out`."""
        copies = self._device.download(*arrays)
        operation(*copies)
        self._device.write(arrays[-1], copies[-1])

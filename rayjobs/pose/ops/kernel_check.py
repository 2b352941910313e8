"""Holding a device's kernels to OpenCV on fixed inputs, and doing without them if they differ."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from rayjobs.device import Array, Cpu, Device
from rayjobs.people import Floats
from rayjobs.pose.ops.opencv import OpenCvOperations
from rayjobs.pose.ops.operations import (
    MAX_PEOPLE,
    MIN_BOX_SCORE,
    THUMBNAIL_CELLS,
    Image,
    Levels,
    Operations,
    Rectangle,
    Size,
    cell_count,
)

_TOLERANCES = {
    "letterbox": 1,
    "crop": 1,
    "crop of people": 1,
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
    known = np.zeros((2, MAX_PEOPLE, 5), np.float32)
    known[:, :2] = [(20.3, 15.1, 90.7, 110.2, 0.9), (70.6, 40.9, 160.1, 80.4, 0.5)]
    noise = (
        random.random(shape, np.float32) for shape in ((2, cell_count((96, 64)), 85), *[(2, 133, 48)] * 2)
    )
    cells, simcc_x, simcc_y, people, image = device.upload(*noise, known, fixed_picture((200, 120)))
    (places,) = device.upload(random.integers(0, (200, 120), (40, 2), np.int32))
    device.join_uploads()
    shapes = (3, 96, 96), (3, 96, 64), (2, 3, 48, 32), known.shape, (2, 133, 3)
    boxed, cropped, crops, boxes, peaks = map(device.zeros, shapes)
    operations.letterbox(image, Rectangle(0, 19, 96, 57), 114, Levels(is_bgr=True), boxed)
    operations.crop(image, np.array([[1.2, -0.5, 80], [0.5, 1.2, -9]]), Levels(), cropped, repeat_edge=True)
    for index in range(len(known)):
        operations.crop_people(image, people, index, 1, Levels(), crops)
    operations.find_boxes(cells, (96, 64), 0.7, boxes)
    operations.find_peaks(simcc_x, simcc_y, peaks)
    thumbnail, colours = device.zeros((3, THUMBNAIL_CELLS, THUMBNAIL_CELLS)), device.zeros((40, 3), np.uint8)
    operations.thumbnail(image, thumbnail)
    operations.pick_colours(image, places, colours)
    return device.download(boxed, cropped, crops, boxes, peaks, thumbnail, colours)


class ThroughHost:
    """OpenCV's operations on a device's arrays, by copying them to the host and back."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._opencv = OpenCvOperations()

    def letterbox(self, image: Array, place: Rectangle, fill: int, levels: Levels, out: Array) -> None:
        self._run(lambda image, out: self._opencv.letterbox(image, place, fill, levels, out), image, out)

    def crop(
        self,
        image: Array,
        matrix: NDArray[np.floating],
        levels: Levels,
        out: Array,
        repeat_edge: bool = False,
    ) -> None:
        self._run(lambda image, out: self._opencv.crop(image, matrix, levels, out, repeat_edge), image, out)

    def crop_people(
        self, image: Array, boxes: Array, index: int, first: int, levels: Levels, out: Array
    ) -> None:
        crop = self._opencv.crop_people
        self._run(lambda image, boxes, out: crop(image, boxes, index, first, levels, out), image, boxes, out)

    def thumbnail(self, image: Array, out: Array) -> None:
        self._run(self._opencv.thumbnail, image, out)

    def pick_colours(self, image: Array, places: Array, out: Array) -> None:
        self._run(self._opencv.pick_colours, image, places, out)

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

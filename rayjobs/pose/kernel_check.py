"""Holding a device's kernels to OpenCV on fixed inputs, and doing without them if they differ."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from rayjobs.device import Array, Cpu, Device
from rayjobs.people import Floats
from rayjobs.pose.opencv_operations import OpenCvOperations
from rayjobs.pose.operations import Image, Levels, Operations, Rectangle, Size, cell_count


def fixed_picture(size: Size, seed: int = 0) -> Image:
    """Smooth blotches of colour, the same every time."""
    blotches = np.random.default_rng(seed).integers(0, 256, (9, 9, 3), np.uint8)
    return np.asarray(cv2.resize(blotches, size, interpolation=cv2.INTER_CUBIC), np.uint8)


def differing_operations(device: Device, operations: Operations) -> list[str]:
    """The operations that are more than one grey level, or a hundredth of a pixel, from OpenCV's."""
    expected, found = _answers(Cpu(), OpenCvOperations()), _answers(device, operations)
    tolerances = {"letterbox": 1, "crop": 1, "box decoding": 0.01, "keypoint decoding": 0}
    return [
        name
        for name, tolerance in tolerances.items()
        if found[name].shape != expected[name].shape
        or not np.allclose(found[name], expected[name], rtol=0, atol=tolerance)
    ]


def _answers(device: Device, operations: Operations) -> dict[str, Floats]:
    random = np.random.default_rng(0)

    def noise(*shape: int) -> Array:
        array = device.zeros(shape)
        device.write(array, random.random(shape, np.float32))
        return array

    (image,) = device.start_upload([fixed_picture((200, 120))])()
    boxed, cropped = device.zeros((3, 96, 96)), device.zeros((3, 96, 64))
    operations.letterbox(image, Rectangle(0, 19, 96, 57), 114, Levels(), boxed)
    operations.crop(image, np.array([[1.2, -0.5, 80], [0.5, 1.2, -9]]), Levels(), cropped, repeat_edge=True)
    return {
        "letterbox": device.download(boxed),
        "crop": device.download(cropped),
        "box decoding": operations.find_boxes(noise(cell_count((96, 64)), 85), (96, 64), 0.7),
        "keypoint decoding": operations.find_peaks(noise(2, 133, 48), noise(2, 133, 64)),
    }


class ThroughHost:
    """OpenCV's operations on a device's arrays, by copying them to the host and back."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._opencv = OpenCvOperations()

    def letterbox(self, image: Array, place: Rectangle, fill: int, levels: Levels, out: Array) -> None:
        pixels = self._device.download(image)
        self._fill(out, lambda planes: self._opencv.letterbox(pixels, place, fill, levels, planes))

    def crop(
        self,
        image: Array,
        matrix: NDArray[np.floating],
        levels: Levels,
        out: Array,
        repeat_edge: bool = False,
    ) -> None:
        pixels = self._device.download(image)
        self._fill(out, lambda planes: self._opencv.crop(pixels, matrix, levels, planes, repeat_edge))

    def _fill(self, out: Array, draw: Callable[[Floats], None]) -> None:
        planes = np.empty(out.shape, np.float32)
        draw(planes)
        self._device.write(out, planes)

    def find_boxes(self, cells: Array, size: Size, ratio: float) -> Floats:
        return self._opencv.find_boxes(self._device.download(cells), size, ratio)

    def find_peaks(self, simcc_x: Array, simcc_y: Array) -> Floats:
        return self._opencv.find_peaks(self._device.download(simcc_x), self._device.download(simcc_y))

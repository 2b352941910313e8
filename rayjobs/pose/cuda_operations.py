"""The per-pixel operations as CUDA kernels. Only boxes and peaks come back to the host."""

from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from rayjobs.device import Array, Device, Launch
from rayjobs.people import Floats
from rayjobs.pose.operations import MAX_BOX_OVERLAP, MAX_PEOPLE, MIN_BOX_SCORE, Levels, Rectangle, Size

_FLOATS_PER_CANDIDATE = 6


def kernel_source() -> str:
    return files(__package__).joinpath("kernels.cu").read_text(encoding="ascii")


class CudaOperations:
    def __init__(self, device: Device, launch: Launch) -> None:
        self._device = device
        self._launch = launch

    def letterbox(self, image: Array, place: Rectangle, fill: int, levels: Levels, out: Array) -> None:
        self._sample("letterbox", image, [*_ints(*place), *_floats(fill)], levels, out)

    def crop(
        self,
        image: Array,
        matrix: NDArray[np.floating],
        levels: Levels,
        out: Array,
        repeat_edge: bool = False,
    ) -> None:
        self._sample("crop", image, [*_floats(*matrix.ravel()), *_ints(repeat_edge)], levels, out)

    def _sample(self, kernel: str, image: Array, where: list[object], levels: Levels, out: Array) -> None:
        (height, width, _), (_, out_height, out_width) = image.shape, out.shape
        source = [image, *_ints(width, height)]
        target = [*_floats(*levels.scale, *levels.offset), out, *_ints(out_width, out_height)]
        self._launch(kernel, out_width * out_height, *source, *where, *target)

    def find_boxes(self, cells: Array, size: Size, ratio: float) -> Floats:
        candidates = self._device.zeros((len(cells), _FLOATS_PER_CANDIDATE))
        count = self._device.zeros((1,), np.int32)
        kept = self._device.zeros((MAX_PEOPLE, 5))
        layout = [*_ints(*cells.shape, *size), *_floats(ratio, MIN_BOX_SCORE)]
        self._launch("decode_boxes", len(cells), cells, *layout, candidates, count)
        self._launch(
            "suppress_overlaps", 1, candidates, count, *_floats(MAX_BOX_OVERLAP), kept, *_ints(len(kept))
        )
        boxes: Floats = self._device.download(kept)
        return boxes[boxes[:, 4] > 0]

    def find_peaks(self, simcc_x: Array, simcc_y: Array) -> Floats:
        people, points, x_bins = simcc_x.shape
        peaks = self._device.zeros((people, points, 3))
        bins = [simcc_x, *_ints(x_bins), simcc_y, *_ints(simcc_y.shape[2])]
        self._launch("find_peaks", people * points, *bins, peaks, *_ints(people * points))
        return self._device.download(peaks)


# CuPy would pass Python's numbers as 64 bits, and checks nothing against a kernel's signature.
def _ints(*values: int) -> list[np.int32]:
    return [np.int32(value) for value in values]


def _floats(*values: float) -> list[np.float32]:
    return [np.float32(value) for value in values]

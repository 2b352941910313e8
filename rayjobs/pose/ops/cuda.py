"""The per-pixel operations as CUDA kernels."""

from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from rayjobs.device import Array, Device, Launch
from rayjobs.pose.ops.operations import (
    CROP_PER_BOX,
    MAX_BOX_OVERLAP,
    MAX_PEOPLE,
    MIN_BOX_SCORE,
    SAMPLES_PER_CELL,
    THUMBNAIL_CELLS,
    Levels,
    Rectangle,
    Size,
    size_of,
)

_FLOATS_PER_CANDIDATE, _WORDS_PER_TALLY = 6, 2


def kernel_source(name: str = "kernels.cu") -> str:
    return files(__package__).joinpath(name).read_text(encoding="ascii")


class CudaOperations:
    def __init__(self, device: Device, launch: Launch) -> None:
        self._device = device
        self._launch = launch

    def letterbox(self, image: Array, place: Rectangle, fill: int, levels: Levels, out: Array) -> None:
        self._sample("letterbox", image, [*ints(*place, fill)], levels, out)

    def crop(
        self,
        image: Array,
        matrix: NDArray[np.floating],
        levels: Levels,
        out: Array,
        repeat_edge: bool = False,
    ) -> None:
        self._sample("crop", image, [*map(np.float64, matrix.ravel()), *ints(repeat_edge)], levels, out)

    def crop_people(
        self, image: Array, boxes: Array, index: int, first: int, levels: Levels, out: Array
    ) -> None:
        where = [boxes, *ints(MAX_PEOPLE, index, first), *floats(CROP_PER_BOX)]
        self._sample("crop_people", image, where, levels, out)

    def _sample(self, kernel: str, image: Array, where: list[object], levels: Levels, out: Array) -> None:
        *rows, _, height, width = out.shape
        target = [
            *floats(*levels.scale, *levels.offset),
            *ints(levels.is_bgr),
            out,
            *ints(width, height, *rows),
        ]
        self._launch(kernel, width * height, image, *ints(*size_of(image)), *where, *target)

    def thumbnail(self, image: Array, out: Array) -> None:
        grid = ints(THUMBNAIL_CELLS, SAMPLES_PER_CELL)
        self._launch("thumbnail", 3 * THUMBNAIL_CELLS**2, image, *ints(*size_of(image)), *grid, out)

    def pick_colours(self, image: Array, places: Array, out: Array) -> None:
        self._launch("pick_colours", len(out), image, *ints(image.shape[1]), places, out, *ints(len(out)))

    def find_boxes(
        self, cells: Array, size: Size, ratio: float, out: Array, min_score: float = MIN_BOX_SCORE
    ) -> None:
        images, count, _ = cells.shape
        candidates = self._device.zeros((images, count, _FLOATS_PER_CANDIDATE))
        tallies = self._device.zeros((images, _WORDS_PER_TALLY), np.int32)
        layout = [*ints(*cells.shape, *size), *floats(ratio, min_score)]
        self._launch("decode_boxes", images * count, cells, *layout, candidates, tallies)
        choice = [*ints(images, count), *floats(MAX_BOX_OVERLAP), out, *ints(MAX_PEOPLE)]
        self._launch("suppress_overlaps", images, candidates, tallies, *choice)

    def find_peaks(self, simcc_x: Array, simcc_y: Array, out: Array) -> None:
        people, points, x_bins = simcc_x.shape
        bins = [simcc_x, *ints(x_bins), simcc_y, *ints(simcc_y.shape[2])]
        self._launch("find_peaks", people * points, *bins, out, *ints(people * points))


# CuPy would pass Python's numbers as 64 bits, and checks nothing against a kernel's signature.
def ints(*values: int) -> list[np.int32]:
    return [*map(np.int32, values)]


def floats(*values: float) -> list[np.float32]:
    return [*map(np.float32, values)]

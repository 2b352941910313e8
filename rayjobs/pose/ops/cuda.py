"""The per-pixel operations as CUDA kernels."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rayjobs.device import Array, Device, Launch
from rayjobs.pose.ops.operations import (
    MAX_BOX_OVERLAP,
    MAX_PEOPLE,
    MIN_BOX_SCORE,
    SAMPLES_PER_CELL,
    THUMBNAIL_CELLS,
    Levels,
    Matrices,
    Rectangle,
    Size,
    size_of,
)

_FLOATS_PER_CANDIDATE, _WORDS_PER_TALLY = 6, 2

Table: TypeAlias = NDArray[np.void]
"""One struct, which CuPy passes by value. So it needs no copy to the device, and no memory there."""

# As kernels.cu declares them. A launch's arguments may take 4 kB in all.
ROWS_PER_LAUNCH = 32
_IMAGE = np.dtype([("pixels", np.uint64), ("width", np.int32), ("height", np.int32)])
_PLACE = np.dtype((np.int32, 4))
_MATRIX = np.dtype((np.float64, (2, 3)))
_LEVELS = np.dtype([("scale", np.float32, 3), ("offset", np.float32, 3), ("is_bgr", np.int32)])


def kernel_source(name: str = "kernels.cu") -> str:
    return files(__package__).joinpath(name).read_text(encoding="ascii")


class CudaOperations:
    def __init__(self, device: Device, launch: Launch) -> None:
        self._device = device
        self._launch = launch

    def letterbox(
        self, images: Sequence[Array], places: Sequence[Rectangle], fill: int, levels: Levels, out: Array
    ) -> None:
        for rows, sources in self._launches(images):
            where = [_table(places[rows], _PLACE), *ints(fill)]
            self._sample("letterbox", sources, where, levels, out[rows])

    def crop(
        self,
        images: Sequence[Array],
        matrices: Matrices,
        levels: Levels,
        out: Array,
        repeat_edge: bool = False,
    ) -> None:
        for rows, sources in self._launches(images):
            where = [_table(matrices[rows], _MATRIX), *ints(repeat_edge)]
            self._sample("crop", sources, where, levels, out[rows])

    def thumbnail(self, images: Sequence[Array], out: Array) -> None:
        for rows, sources in self._launches(images):
            count = rows.stop - rows.start
            grid = ints(count, THUMBNAIL_CELLS, SAMPLES_PER_CELL)
            self._launch("thumbnail", count * 3 * THUMBNAIL_CELLS**2, sources, out[rows], *grid)

    def pick_colours(self, images: Sequence[Array], places: Array, out: Array) -> None:
        samples = out.shape[1]
        for rows, sources in self._launches(images):
            count = rows.stop - rows.start
            self._launch(
                "pick_colours", count * samples, sources, places[rows], out[rows], *ints(count, samples)
            )

    def _launches(self, images: Sequence[Array]) -> Iterator[tuple[slice, Table]]:
        """The rows of each launch, and where their images lie."""
        address = self._device.address
        for start in range(0, len(images), ROWS_PER_LAUNCH):
            rows = slice(start, min(start + ROWS_PER_LAUNCH, len(images)))
            yield rows, _table([(address(image), *size_of(image)) for image in images[rows]], _IMAGE)

    def _sample(
        self, kernel: str, sources: Table, where: Sequence[object], levels: Levels, out: Array
    ) -> None:
        count, _, height, width = out.shape
        target = [out, *ints(count, width, height)]
        self._launch(kernel, count * width * height, sources, *where, _levels(levels), *target)

    def find_boxes(
        self, cells: Array, size: Size, ratio: float, out: Array, min_score: float = MIN_BOX_SCORE
    ) -> None:
        images, count, _ = cells.shape
        candidates = self._device.empty((images, count, _FLOATS_PER_CANDIDATE))
        tallies = self._device.zeros((images, _WORDS_PER_TALLY), np.int32)
        layout = [*ints(*cells.shape, *size), *floats(ratio, min_score)]
        self._launch("decode_boxes", images * count, cells, *layout, candidates, tallies)
        choice = [*ints(images, count), *floats(MAX_BOX_OVERLAP), out, *ints(MAX_PEOPLE)]
        self._launch("suppress_overlaps", images, candidates, tallies, *choice)

    def find_peaks(self, simcc_x: Array, simcc_y: Array, out: Array) -> None:
        people, points, x_bins = simcc_x.shape
        bins = [simcc_x, *ints(x_bins), simcc_y, *ints(simcc_y.shape[2])]
        self._launch("find_peaks", people * points, *bins, out, *ints(people * points))


def _table(rows: Sequence[object] | Matrices, row_type: np.dtype[Any]) -> Table:
    table = np.zeros(1, [("rows", row_type, ROWS_PER_LAUNCH)])
    table["rows"][0, : len(rows)] = rows
    return table


@cache
def _levels(levels: Levels) -> Table:
    return np.array([tuple(levels)], _LEVELS)


# CuPy would pass Python's numbers as 64 bits, and checks nothing against a kernel's signature.
@lru_cache(maxsize=1024)
def ints(*values: int) -> tuple[np.int32, ...]:
    return tuple(map(np.int32, values))


@lru_cache(maxsize=1024)
def floats(*values: float) -> tuple[np.float32, ...]:
    return tuple(map(np.float32, values))

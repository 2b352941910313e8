"""The per-pixel work around the networks. It has two bodies, OpenCV and CUDA, which tests hold equal."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rayjobs.device import Array
from rayjobs.people import Floats

Image: TypeAlias = NDArray[np.uint8]
"""(height, width, 3), RGB."""

Size: TypeAlias = tuple[int, int]
"""Width, height."""

Matrices: TypeAlias = NDArray[np.float64]
"""(N, 2, 3), from the pixels of a crop to those of its image."""

YOLOX_STRIDES = (8, 16, 32)
MIN_BOX_SCORE = 0.3
MIN_HINT_SCORE = 0.22
"""A box between the two is no person, but tells adaptive detection that a nearby frame may have one."""
MAX_BOX_OVERLAP = 0.45
MAX_PEOPLE = 256
"""In one frame. The GPU needs a fixed size for its answer."""
CROP_PER_BOX = 1.25
THUMBNAIL_CELLS = 32
"""Along each side of the picture."""
SAMPLES_PER_CELL = 4
"""Along each side of a cell."""


class Levels(NamedTuple):
    """A network takes `grey level * scale + offset`, for each plane. The first is red, unless `is_bgr`."""

    scale: tuple[float, float, float] = (1.0, 1.0, 1.0)
    offset: tuple[float, float, float] = (0.0, 0.0, 0.0)
    is_bgr: bool = False

    @staticmethod
    def between(black: float, white: float) -> "Levels":
        scale = (white - black) / 255
        return Levels((scale, scale, scale), (black, black, black))


class Rectangle(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class Operations(Protocol):
    """`images` are uploaded Images. Results go to `out`, on the device, so nothing here waits for it.

    `out` has a row for each image. For `letterbox` and `crop`, it is (N, 3, height, width) float32.
    """

    def letterbox(
        self, images: Sequence[Array], places: Sequence[Rectangle], fill: int, levels: Levels, out: Array
    ) -> None:
        """Resize each image bilinearly into its place, and give the rest of its row the grey level `fill`."""

    def crop(
        self,
        images: Sequence[Array],
        matrices: Matrices,
        levels: Levels,
        out: Array,
        repeat_edge: bool = False,
    ) -> None:
        """Sample each image bilinearly at the pixel index `matrix @ (x, y, 1)`, for each pixel of its row.

        Outside the image is black, or with `repeat_edge` the nearest pixel.
        """

    def thumbnail(self, images: Sequence[Array], out: Array) -> None:
        """Into (N, 3, cells, cells): the mean of each cell's samples, taken as `letterbox` takes them."""

    def pick_colours(self, images: Sequence[Array], places: Array, out: Array) -> None:
        """(N, samples, 2) int32 of x and y, all inside their image -> (N, samples, 3) uint8."""

    def find_boxes(
        self, cells: Array, size: Size, ratio: float, out: Array, min_score: float = MIN_BOX_SCORE
    ) -> None:
        """YOLOX's (N, cells, 5 + classes) for inputs of `size` -> (N, MAX_PEOPLE, 5), which starts as zeros.

        A row is x0, y0, x1, y1, divided by `ratio`, and the score; the best come first. Where a score, or
        the box of a good one, is not finite, an image's first score is NaN.
        """

    def find_peaks(self, simcc_x: Array, simcc_y: Array, out: Array) -> None:
        """(N, points, bins) twice -> (N, points, 3): x's bin, y's bin, and the lower of the two peaks.

        That score is NaN where a row holds a NaN, or its peak is infinite.
        """


def crop_areas(boxes: Floats, size: Size) -> NDArray[np.float64]:
    """(P, 4): left, top, width and height of each padded box, widened to the aspect of `size`."""
    centres = (boxes[:, :2] + boxes[:, 2:4]) * 0.5
    padded = (boxes[:, 2:4] - boxes[:, :2]) * CROP_PER_BOX
    sizes = (padded / size).max(axis=1, keepdims=True) * size
    return np.hstack([centres - sizes / 2, sizes])


def crop_matrices(areas: NDArray[np.float64], size: Size) -> Matrices:
    matrices = np.zeros((len(areas), 2, 3))
    matrices[:, 0, 0] = matrices[:, 1, 1] = areas[:, 2] / size[0]
    matrices[:, :, 2] = areas[:, :2]
    return matrices


@cache
def cell_grid(size: Size) -> Floats:
    """Each of YOLOX's cells: its column, row and stride."""
    width, height = size
    grids = []
    for stride in YOLOX_STRIDES:
        rows, columns = np.indices((height // stride, width // stride)).reshape(2, -1)
        grids.append(np.column_stack([columns, rows, np.full_like(rows, stride)]))
    return np.concatenate(grids).astype(np.float32)


def cell_corners(cells: Floats, grid: Floats) -> Floats:
    """(..., 4): the box that each cell reports, in the pixels of the detector's input."""
    with np.errstate(over="ignore", invalid="ignore"):
        centres = (cells[..., :2] + grid[:, :2]) * grid[:, 2:]
        halves = np.exp(cells[..., 2:4]) * grid[:, 2:] / 2
        return np.concatenate([centres - halves, centres + halves], axis=-1)


def cell_count(size: Size) -> int:
    return sum((size[0] // stride) * (size[1] // stride) for stride in YOLOX_STRIDES)


def size_of(image: Array) -> Size:
    return image.shape[1], image.shape[0]

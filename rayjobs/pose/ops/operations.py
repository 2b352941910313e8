"""The per-pixel work around the networks. It has two bodies, OpenCV and CUDA, which tests hold equal."""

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
    """`image` is an uploaded Image. Results go to `out`, on the device, so nothing here waits for it.

    For `letterbox` and `crop`, that is one (3, height, width) float32 row of a network's input.
    """

    def letterbox(self, image: Array, place: Rectangle, fill: int, levels: Levels, out: Array) -> None:
        """Resize `image` bilinearly into `place`, and give the rest of `out` the grey level `fill`."""

    def crop(
        self,
        image: Array,
        matrix: NDArray[np.floating],
        levels: Levels,
        out: Array,
        repeat_edge: bool = False,
    ) -> None:
        """Sample `image` bilinearly at the pixel index `matrix @ (x, y, 1)`, for each pixel index of `out`.

        Outside the image is black, or with `repeat_edge` the nearest pixel.
        """

    def crop_people(
        self, image: Array, boxes: Array, index: int, first: int, levels: Levels, out: Array
    ) -> None:
        """Crop the people of `boxes[index]` into those rows of a batch that are theirs.

        `boxes` is as `find_boxes` leaves it. People are numbered through all of it, and `out[0]` is for
        number `first`.
        """

    def thumbnail(self, image: Array, out: Array) -> None:
        """Into (3, cells, cells): the mean of each cell's samples, taken as `letterbox` takes them."""

    def pick_colours(self, image: Array, places: Array, out: Array) -> None:
        """(N, 2) int32 of x and y, all inside the image -> (N, 3) uint8."""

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


def crop_matrix(area: NDArray[np.float64], size: Size) -> NDArray[np.float64]:
    left, top, width, _ = area
    return np.array([[width / size[0], 0, left], [0, width / size[0], top]])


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

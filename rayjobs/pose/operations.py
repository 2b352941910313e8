"""The per-pixel work around the networks. It has two bodies, OpenCV and CUDA, which tests hold equal."""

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
MAX_BOX_OVERLAP = 0.45
MAX_PEOPLE = 256
"""In one frame. The GPU needs a fixed size for its answer."""


class Levels(NamedTuple):
    """A network takes `grey level * scale + offset`, for red, green and blue."""

    scale: tuple[float, float, float] = (1.0, 1.0, 1.0)
    offset: tuple[float, float, float] = (0.0, 0.0, 0.0)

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
    """`image` is an uploaded Image, and `out` one (3, height, width) float32 row of a network's input."""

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

    def find_boxes(self, cells: Array, size: Size, ratio: float) -> Floats:
        """YOLOX's (cells, 5 + classes) for one input of `size` -> (P, 5) on the host, best first.

        A row is x0, y0, x1, y1, divided by `ratio`, and the score.
        """

    def find_peaks(self, simcc_x: Array, simcc_y: Array) -> Floats:
        """(N, points, bins) twice -> (N, points, 3) on the host: x's bin, y's bin, the lower of the peaks."""


def cell_count(size: Size) -> int:
    return sum((size[0] // stride) * (size[1] // stride) for stride in YOLOX_STRIDES)


def size_of(image: Array) -> Size:
    return image.shape[1], image.shape[0]

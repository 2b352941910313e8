"""Cutting a box out of a picture, to a fraction of a pixel."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from rayjobs.video.pictures import Image

SHARPNESS_SIZE = (128, 128)
"""Sharpness is taken on a crop of this size, so that figures of different videos compare."""
_FILTER_REACH = 3


def cut(image: Image, box: Sequence[float], size: tuple[int, int]) -> Image:
    """Return the box (left, top, width, height) at that size. Outside the picture is black.

    Pixel (x, y) of the crop shows the picture at (left + x * width / size[0], top + y * height / size[1]).
    """
    left, top, width, height = box
    step_x, step_y = width / size[0], height / size[1]
    # A bilinear filter alone would skip pixels, so whole blocks of them are averaged first.
    block_x, block_y = max(int(step_x), 1), max(int(step_y), 1)
    columns = _whole_blocks(left, width, block_x, image.shape[1])
    rows = _whole_blocks(top, height, block_y, image.shape[0])
    if not (width and height and columns and rows):
        return np.zeros((size[1], size[0], 3), np.uint8)
    part: cv2.typing.MatLike = image[rows.start : rows.stop, columns.start : columns.stop]
    if block_x > 1 or block_y > 1:
        part = cv2.resize(part, (len(columns), len(rows)), interpolation=cv2.INTER_AREA)
    matrix = np.array(
        [
            [step_x / block_x, 0, (left - columns.start - (block_x - 1) / 2) / block_x],
            [0, step_y / block_y, (top - rows.start - (block_y - 1) / 2) / block_y],
        ]
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    crop = np.asarray(
        cv2.warpAffine(part, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE), np.uint8
    )
    first_x, stop_x = _inside(left, step_x, image.shape[1])
    first_y, stop_y = _inside(top, step_y, image.shape[0])
    crop[:first_y] = crop[stop_y:] = crop[:, :first_x] = crop[:, stop_x:] = 0
    return crop


def sharpness(crop: Image) -> float:
    """The variance of the Laplacian of its grey levels. Blur lowers it."""
    edges = cv2.Laplacian(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), cv2.CV_16S)
    return float(cv2.meanStdDev(edges)[1].item() ** 2)


def _whole_blocks(start: float, length: float, block: int, side: int) -> range:
    """The first pixel of each block that the crop needs, along one axis."""
    first = max(math.floor(start) - _FILTER_REACH * block, 0)
    stop = min(math.ceil(start + length) + _FILTER_REACH * block, side)
    return range(first, first + max(stop - first, 0) // block * block, block)


def _inside(start: float, step: float, side: int) -> tuple[int, int]:
    """The first pixel of the crop that lies in the picture, and the first after those."""
    return max(math.ceil((-0.5 - start) / step), 0), max(math.ceil((side - 0.5 - start) / step), 0)

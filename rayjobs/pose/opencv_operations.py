"""The per-pixel operations on the CPU."""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from rayjobs.people import Floats
from rayjobs.pose.operations import (
    MAX_BOX_OVERLAP,
    MAX_PEOPLE,
    MIN_BOX_SCORE,
    YOLOX_STRIDES,
    Image,
    Levels,
    Rectangle,
    Size,
)


class OpenCvOperations:
    def letterbox(self, image: Image, place: Rectangle, fill: int, levels: Levels, out: Floats) -> None:
        left, top, right, bottom = place.left, place.top, place.left + place.width, place.top + place.height
        for plane, scale, offset in zip(out, *levels, strict=True):
            plane[:top] = plane[bottom:] = plane[:, :left] = plane[:, right:] = fill * scale + offset
        resized = cv2.resize(image, (place.width, place.height), interpolation=cv2.INTER_LINEAR)
        _to_planes(resized, levels, out[:, top:bottom, left:right])

    def crop(
        self,
        image: Image,
        matrix: NDArray[np.floating],
        levels: Levels,
        out: Floats,
        repeat_edge: bool = False,
    ) -> None:
        warped = cv2.warpAffine(
            image,
            matrix,
            (out.shape[2], out.shape[1]),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE if repeat_edge else cv2.BORDER_CONSTANT,
        )
        _to_planes(warped, levels, out)

    def find_boxes(self, cells: Floats, size: Size, ratio: float) -> Floats:
        scores = cells[:, 4] * cells[:, 5]
        chosen = np.flatnonzero(scores > MIN_BOX_SCORE)
        chosen = chosen[np.argsort(-scores[chosen], kind="stable")]
        grid = _grid(size)[chosen]
        with np.errstate(over="ignore", invalid="ignore"):
            centres = (cells[chosen, :2] + grid[:, :2]) * grid[:, 2:]
            halves = np.exp(cells[chosen, 2:4]) * grid[:, 2:] / 2
            boxes = np.hstack([(centres - halves) / ratio, (centres + halves) / ratio, scores[chosen, None]])
        return _suppress_overlaps(boxes[np.isfinite(boxes).all(axis=1)])

    def find_peaks(self, simcc_x: Floats, simcc_y: Floats) -> Floats:
        peaks = np.empty((*simcc_x.shape[:2], 3), np.float32)
        peaks[..., 0], peaks[..., 1] = simcc_x.argmax(axis=2), simcc_y.argmax(axis=2)
        peaks[..., 2] = np.minimum(simcc_x.max(axis=2), simcc_y.max(axis=2))
        return peaks


def _to_planes(image: cv2.typing.MatLike, levels: Levels, out: Floats) -> None:
    for channel, plane, scale, offset in zip(cv2.split(image), out, *levels, strict=True):
        plane[...] = channel
        if scale != 1:
            plane *= scale
        if offset != 0:
            plane += offset


@cache
def _grid(size: Size) -> Floats:
    """Each cell's column, row and stride."""
    width, height = size
    grids = []
    for stride in YOLOX_STRIDES:
        rows, columns = np.indices((height // stride, width // stride)).reshape(2, -1)
        grids.append(np.column_stack([columns, rows, np.full_like(rows, stride)]))
    return np.concatenate(grids).astype(np.float32)


def _suppress_overlaps(boxes: Floats) -> Floats:
    """Greedy suppression of boxes sorted by score. Sides count both end pixels, as YOLOX's own code does."""
    kept: list[Floats] = []
    while len(boxes) and len(kept) < MAX_PEOPLE:
        areas = (boxes[:, 2:4] - boxes[:, :2] + 1).prod(axis=1)
        best, rest = boxes[0], boxes[1:]
        sides = np.minimum(best[2:4], rest[:, 2:4]) - np.maximum(best[:2], rest[:, :2]) + 1
        shared = np.maximum(sides, 0).prod(axis=1)
        kept.append(best)
        boxes = rest[shared / (areas[0] + areas[1:] - shared) <= MAX_BOX_OVERLAP]
    return np.array(kept, np.float32).reshape(-1, 5)

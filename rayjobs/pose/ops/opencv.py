"""The per-pixel operations on the CPU."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from rayjobs.people import Floats
from rayjobs.pose.ops.operations import (
    MAX_BOX_OVERLAP,
    MAX_PEOPLE,
    MIN_BOX_SCORE,
    SAMPLES_PER_CELL,
    THUMBNAIL_CELLS,
    Image,
    Levels,
    Matrices,
    Rectangle,
    Size,
    cell_corners,
    cell_grid,
)


class OpenCvOperations:
    def letterbox(
        self, images: Sequence[Image], places: Sequence[Rectangle], fill: int, levels: Levels, out: Floats
    ) -> None:
        for image, (left, top, width, height), row in zip(images, places, out, strict=True):
            right, bottom = left + width, top + height
            for plane, scale, offset in zip(row, levels.scale, levels.offset, strict=True):
                plane[:top] = plane[bottom:] = plane[:, :left] = plane[:, right:] = fill * scale + offset
            resized = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
            _to_planes(resized, levels, row[:, top:bottom, left:right])

    def crop(
        self,
        images: Sequence[Image],
        matrices: Matrices,
        levels: Levels,
        out: Floats,
        repeat_edge: bool = False,
    ) -> None:
        for image, matrix, row in zip(images, matrices, out, strict=True):
            warped = cv2.warpAffine(
                image,
                matrix,
                (row.shape[2], row.shape[1]),
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_REPLICATE if repeat_edge else cv2.BORDER_CONSTANT,
            )
            _to_planes(warped, levels, row)

    def thumbnail(self, images: Sequence[Image], out: Floats) -> None:
        side = THUMBNAIL_CELLS * SAMPLES_PER_CELL
        for image, row in zip(images, out, strict=True):
            samples = cv2.resize(image, (side, side), interpolation=cv2.INTER_LINEAR)
            means = cv2.resize(samples.astype(np.float32), row.shape[1:], interpolation=cv2.INTER_AREA)
            row[...] = means.transpose(2, 0, 1)

    def pick_colours(
        self, images: Sequence[Image], places: NDArray[np.int32], out: NDArray[np.uint8]
    ) -> None:
        for image, own, row in zip(images, places, out, strict=True):
            row[...] = image[own[:, 1], own[:, 0]]

    def find_boxes(
        self, cells: Floats, size: Size, ratio: float, out: Floats, min_score: float = MIN_BOX_SCORE
    ) -> None:
        for own, kept in zip(cells, out, strict=True):
            with np.errstate(invalid="ignore"):
                scores = own[:, 4] * own[:, 5]
            chosen = np.flatnonzero(scores > min_score)
            chosen = chosen[np.argsort(-scores[chosen], kind="stable")]
            if not (np.isfinite(scores).all() and np.isfinite(own[chosen, :4]).all()):
                kept[0, 4] = np.nan
                continue
            corners = cell_corners(own[chosen], cell_grid(size)[chosen])
            boxes = np.hstack([corners / ratio, scores[chosen, None]])
            best = _suppress_overlaps(boxes[np.isfinite(boxes).all(axis=1)])
            kept[: len(best)] = best

    def find_peaks(self, simcc_x: Floats, simcc_y: Floats, out: Floats) -> None:
        heights = []
        for axis, rows in enumerate((simcc_x, simcc_y)):
            out[..., axis] = bins = rows.argmax(axis=2)
            heights.append(np.take_along_axis(rows, bins[..., None], axis=2)[..., 0])
        out[..., 2] = np.where(np.isfinite(heights).all(axis=0), np.minimum(*heights), np.nan)


def _to_planes(image: cv2.typing.MatLike, levels: Levels, out: Floats) -> None:
    channels = cv2.split(image)[:: -1 if levels.is_bgr else 1]
    for channel, plane, scale, offset in zip(channels, out, levels.scale, levels.offset, strict=True):
        plane[...] = channel
        if scale != 1:
            plane *= scale
        if offset != 0:
            plane += offset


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

"""Where people may be. MediaPipe's detector finds only large ones, so it is shown ever closer views."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayjobs.device import Array
from rayjobs.people import Floats
from rayjobs.pose.holistic.crops import TOLERANCE_PX, Crop, Points, sigmoid
from rayjobs.pose.ops.operations import Levels, size_of
from rayjobs.pose.runtime.findings import Findings
from rayjobs.pose.runtime.network import Network
from rayjobs.pose.runtime.runtime import Runtime

TRAINED_SIDE_PX = 224
_MIN_SCORE = 0.25
"""Low, since the body network is the better judge of what is a person."""

_LEVELS = Levels.between(-1, 1)
_ANCHORS_BY_STRIDE = {8: 2, 16: 2, 32: 6}
_SAME_NECK_PX = 24
_MAX_IN_A_VIEW = 32
_MIN_VIEW_OVERLAP = 0.15
_MAX_VIEWS = 6


class Candidate(NamedTuple):
    score: float
    neck: Points
    hips: Points
    above_head: Points


class Detector:
    """One size of input: the whole frame in one square, or with `close`, a row of squares that cover it."""

    def __init__(self, runtime: Runtime, path: Path, side_px: int, close: bool, half: bool) -> None:
        self._runtime = runtime
        self._side_px = side_px
        self._close = close
        # A close view of part of a large person gives phantoms, and the wider views find large people.
        self._max_reach_px = 180 if close else math.inf
        self._anchors = _anchors(side_px)
        rows = max(runtime.rows * TRAINED_SIDE_PX // side_px, 1)
        self._network = Network(runtime, path, (side_px, side_px), _findings, half=half, rows=rows)

    def candidates(self, images: Sequence[Array]) -> list[list[Candidate]]:
        """For each image, best first. A person in two views comes twice."""
        views = [self._views(image) for image in images]
        flat = [view for row in views for view in row]
        batches = self._network.run(range(len(flat)), partial(self._fill, flat), partial(self._read, flat))
        found = chain.from_iterable(batches)
        return [
            sorted((one for _ in row for one in next(found)), key=lambda one: -one.score) for row in views
        ]

    def _views(self, image: Array) -> list[Crop]:
        size = np.array(size_of(image), np.float64)
        step = 1 - _MIN_VIEW_OVERLAP
        side = max(size.min(), size.max() / (1 + (_MAX_VIEWS - 1) * step))
        if not self._close or side > step * size.max():
            return [Crop(image, size / 2, np.array([0, -size.max() / 2]))]
        count = 1 + math.ceil((size.max() / side - 1) / step)
        travel = np.maximum(size - side, 0) / 2
        return [
            Crop(image, size / 2 + at * travel, np.array([0, -side / 2])) for at in np.linspace(-1, 1, count)
        ]

    def _fill(self, views: Sequence[Crop], batch: range, inputs: Array) -> None:
        own = views[batch.start : batch.stop]
        matrices = np.array([view.matrix(self._side_px) for view in own])
        self._runtime.operations.crop([view.image for view in own], matrices, _LEVELS, inputs)

    def _read(self, views: Sequence[Crop], batch: range, outputs: list[Array]) -> list[list[Candidate]]:
        download = self._runtime.device.download
        (logits,) = download(outputs[1])
        self._network.require_finite(logits)
        scores = sigmoid(logits[..., 0])
        peaks = [(row, anchor) for row in range(len(batch)) for anchor in self._peaks(scores[row])]
        places = download(*(outputs[0][peak] for peak in peaks)) if peaks else []
        self._network.require_finite(*places)
        found: list[list[Candidate]] = [[] for _ in batch]
        for (row, anchor), place in zip(peaks, places, strict=True):
            # A row is the neck, a constant size, the hips, a point above the head, and two unused points.
            view, points = views[batch[row]], place.reshape(-1, 2)[[0, 2, 3]] + self._anchors[anchor]
            candidate = Candidate(float(scores[row, anchor]), *view.to_image(points, self._side_px))
            if math.dist(points[1], points[2]) < self._max_reach_px and not _at_a_cut(view, candidate.neck):
                found[row].append(candidate)
        return found

    def _peaks(self, scores: NDArray[np.float64]) -> list[int]:
        rest = np.flatnonzero(scores > _MIN_SCORE)
        rest = rest[np.argsort(-scores[rest], kind="stable")]
        peaks: list[int] = []
        while len(rest) and len(peaks) < _MAX_IN_A_VIEW:
            peaks.append(int(rest[0]))
            rest = rest[np.abs(self._anchors[rest] - self._anchors[rest[0]]).max(axis=1) > _SAME_NECK_PX]
        return peaks


def _findings(outputs: list[Floats]) -> Findings:
    places, logits = outputs
    return Findings(sigmoid(logits[..., 0]), places, TOLERANCE_PX)


def _at_a_cut(view: Crop, point: Points) -> bool:
    """Whether the next view shows it better. Where a view cuts through things, the detector sees necks."""
    outward = point - view.centre
    near_edge = np.abs(outward) > view.reach * (1 - _MIN_VIEW_OVERLAP)
    beyond = view.centre + np.sign(outward) * (view.reach + 1)
    return bool((near_edge & (beyond > 0) & (beyond < size_of(view.image))).any())


def _anchors(side_px: int) -> Points:
    """The centre of the cell behind each row of the detector's outputs."""
    grids = []
    for stride, count in _ANCHORS_BY_STRIDE.items():
        rows, columns = np.indices((side_px // stride,) * 2).reshape(2, -1).repeat(count, axis=1)
        grids.append((np.column_stack([columns, rows]) + 0.5) * stride)
    return np.concatenate(grids)

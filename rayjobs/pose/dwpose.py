"""DWPose: a YOLOX detector, and a SimCC pose network on each person's crop."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rayjobs.device import Array
from rayjobs.models.catalogue import Model
from rayjobs.people import Floats, People
from rayjobs.pose.family import Detections
from rayjobs.pose.network import Network
from rayjobs.pose.operations import Levels, Size
from rayjobs.pose.options import PoseOptions
from rayjobs.pose.runtime import Runtime
from rayjobs.pose.yolox import Yolox
from rayjobs.skeleton import CONFIDENT, POINT_COUNT

_MEAN, _DEVIATION = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])
_LEVELS = Levels(tuple((1 / _DEVIATION).tolist()), tuple((-_MEAN / _DEVIATION).tolist()))
_USUAL_CROP_SIZE = (288, 384)
_CROP_PER_BOX = 1.25
_SIDE_MULTIPLE = 64
_MAX_ASPECT = 6
_EDGE_SHARE = 0.04
"""A keypoint this close to a side of its crop, as a share of the crop, has reached it."""

Crop = tuple[Array, NDArray[np.float64]]
"""An image, and the left, top, width and height of a person's crop in it."""


class DWPose:
    def __init__(self, model: Model, runtime: Runtime, options: PoseOptions) -> None:
        self._runtime = runtime
        self._resolution = options.detect_resolution
        self._detector = Yolox(runtime, model.files["detector"], model.hashes["detector"], options)
        self._load_pose(model.files["pose"], half=options.precision == "fp16-all")

    def _load_pose(self, path: Path, half: bool) -> None:
        self._pose = Network(self._runtime, path, _LEVELS, _USUAL_CROP_SIZE, half=half)
        names = list(self._pose.outputs)
        axes = ["simcc_x", "simcc_y"] if {"simcc_x", "simcc_y"} <= set(names) else names
        shapes = [self._pose.outputs[name] for name in axes]
        if [shape[:-1] for shape in shapes] != [(POINT_COUNT,)] * 2:
            raise self._pose.unfit(
                f"a whole-body pose network, with {POINT_COUNT} rows of x bins and of y bins"
            )
        self._axes = [names.index(name) for name in axes]
        self._bins = np.array([shape[-1] for shape in shapes])

    def working_size(self, source: Size) -> Size:
        # A sliver of a frame would grow without bound if only its short side counted.
        scale = self._resolution / max(min(source), max(source) / _MAX_ASPECT)
        width, height = (max(round(side * scale / _SIDE_MULTIPLE), 1) * _SIDE_MULTIPLE for side in source)
        return width, height

    def detect(self, images: Sequence[Array]) -> list[Detections]:
        return self._detector.detect(images)

    def estimate(self, images: Sequence[Array], detections: Sequence[Detections]) -> list[People]:
        boxes = np.concatenate(detections)
        areas = self._crop_areas(boxes)
        owners = [image for image, found in zip(images, detections, strict=True) for _ in found]
        peaks = self._pose.run(list(zip(owners, areas, strict=True)), self._fill, self._read)
        keypoints, scores = self._to_keypoints(np.array(peaks, np.float32).reshape(-1, POINT_COUNT, 3), areas)
        ends = np.cumsum([len(found) for found in detections])
        rows = (slice(end - len(found), end) for found, end in zip(detections, ends, strict=True))
        return [People(keypoints[row], scores[row], boxes[row, :4], boxes[row, 4]) for row in rows]

    def outgrew(self, detections: Detections, people: People, size: Size) -> bool:
        areas = self._crop_areas(detections)[:, None]
        from_centre = np.abs((people.keypoints - areas[..., :2]) / areas[..., 2:] - 0.5)
        at_edge = (from_centre > 0.5 - _EDGE_SHARE).any(axis=2)
        # No new box can show more of a limb that has left the picture.
        in_picture = ((people.keypoints >= 0) & (people.keypoints < size)).all(axis=2)
        return bool((at_edge & in_picture & (people.scores > CONFIDENT)).any())

    def _crop_areas(self, boxes: Detections) -> NDArray[np.float64]:
        """(P, 4): left, top, width and height of each padded box, widened to the network's aspect."""
        centres = (boxes[:, :2] + boxes[:, 2:4]) * 0.5
        padded = (boxes[:, 2:4] - boxes[:, :2]) * _CROP_PER_BOX
        sizes = (padded / self._pose.size).max(axis=1, keepdims=True) * self._pose.size
        return np.hstack([centres - sizes / 2, sizes])

    def _fill(self, crop: Crop, row: Array) -> None:
        image, (left, top, width, _) = crop
        step = width / self._pose.size[0]
        self._runtime.operations.crop(image, np.array([[step, 0, left], [0, step, top]]), _LEVELS, row)

    def _read(self, crops: Sequence[Crop], outputs: list[Array]) -> Iterator[Floats]:
        return iter(self._runtime.operations.find_peaks(*(outputs[axis] for axis in self._axes)))

    def _to_keypoints(self, peaks: Floats, areas: NDArray[np.float64]) -> tuple[Floats, Floats]:
        given = peaks[..., 2] > 0
        bins = np.where(given[..., None], peaks[..., :2], -1)
        keypoints = areas[:, None, :2] + bins / self._bins * areas[:, None, 2:]
        return keypoints.astype(np.float32), np.where(given, peaks[..., 2], 0)

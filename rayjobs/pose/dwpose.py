"""DWPose: a YOLOX detector, and a SimCC pose network on each person's crop."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rayjobs.device import Array
from rayjobs.errors import UsageError
from rayjobs.models.catalogue import CATALOGUE, Model
from rayjobs.models.detector_output import has_nms
from rayjobs.models.traits import FILE_NAME
from rayjobs.people import CONFIDENT, POINT_COUNT, Floats, People
from rayjobs.pose.drawn_people import NEAR_BOX, drawn_people
from rayjobs.pose.family import Detections
from rayjobs.pose.nms_detector import NmsDetector
from rayjobs.pose.ops.opencv import OpenCvOperations
from rayjobs.pose.ops.operations import MIN_BOX_SCORE, Levels, Size, crop_areas, crop_matrix
from rayjobs.pose.options import PoseOptions
from rayjobs.pose.runtime.findings import Findings
from rayjobs.pose.runtime.network import Network
from rayjobs.pose.runtime.runtime import Runtime
from rayjobs.pose.yolox import Boxes, Yolox

_MEAN, _DEVIATION = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])
_LEVELS = Levels(tuple((1 / _DEVIATION).tolist()), tuple((-_MEAN / _DEVIATION).tolist()))
_HIGHEST_SCORE = 2.5
"""DWPose's best points score about 1. Far more means that the peaks have another scale."""
_SIDE_MULTIPLE = 64
_MAX_ASPECT = 6
_EDGE_SHARE = 0.04
"""A keypoint this close to a side of its crop, as a share of the crop, has reached it."""
_NO_PEAKS = np.zeros((0, POINT_COUNT, 3), np.float32)
_TOLERANCE_PX = 0.5
_LEVEL_WITH_PEAK = 0.99
"""A bin this near to its row's maximum could be the peak after other rounding."""


class DWPose:
    def __init__(self, model: Model, runtime: Runtime, options: PoseOptions) -> None:
        self._runtime = runtime
        self._resolution = options.detect_resolution
        is_nms = model.name not in CATALOGUE and has_nms(model.files["detector"])
        self._detector = NmsDetector(runtime, model, options) if is_nms else Yolox(runtime, model, options)
        self._levels = _LEVELS._replace(is_bgr=model.traits.pose_channels == "bgr")
        self._peak_scale = model.traits.peak_scale or 1
        self._load_pose(model, half=options.precision == "fp16-all")
        self._recent_people_per_image = deque([1.0], maxlen=2)

    def _load_pose(self, model: Model, half: bool) -> None:
        path = model.files["pose"]
        is_known = model.name in CATALOGUE or model.traits.peak_scale == 1
        sample = None if is_known else self._drawn_crop
        self._pose = Network(
            self._runtime, path, model.traits.pose_size, self._findings, half=half, sample=sample
        )
        names = list(self._pose.outputs)
        axes = ["simcc_x", "simcc_y"] if {"simcc_x", "simcc_y"} <= set(names) else names
        shapes = [self._pose.outputs[name] for name in axes]
        if [shape[:-1] for shape in shapes] != [(POINT_COUNT,)] * 2:
            raise self._pose.unfit(
                f"a whole-body pose network, with {POINT_COUNT} rows of x bins and of y bins"
            )
        self._axes = [names.index(name) for name in axes]
        self._bins = np.array([shape[-1] for shape in shapes])
        if not is_known:
            self._check_peak_scale(path)

    def _drawn_crop(self, size: Size) -> Floats:
        crop = np.empty((3, size[1], size[0]), np.float32)
        (area,) = crop_areas(np.array([NEAR_BOX], np.float32), size)
        OpenCvOperations().crop(drawn_people(0), crop_matrix(area, size), self._levels, crop)
        return crop

    def _check_peak_scale(self, path: Path) -> None:
        """RTMW has DWPose's tensors. Under the wrong scale, every point would count as seen, or none."""
        highest = min(float(self._pose.sample_outputs[axis].max()) for axis in self._axes)
        is_too_low = self._peak_scale > 1 and highest < CONFIDENT * self._peak_scale
        if is_too_low or highest > _HIGHEST_SCORE * self._peak_scale:
            raise UsageError(
                f"{path}: its peaks reach {highest:.2g} on a drawn person, and not about "
                f"{self._peak_scale:g}. In {path.with_name(FILE_NAME)}, write `peak_scale = 10` "
                "if sure points reach about 10, as RTMW's do, or else `peak_scale = 1`"
            )

    def working_size(self, source: Size) -> Size:
        # A sliver of a frame would grow without bound if only its short side counted.
        scale = self._resolution / max(min(source), max(source) / _MAX_ASPECT)
        width, height = (max(round(side * scale / _SIDE_MULTIPLE), 1) * _SIDE_MULTIPLE for side in source)
        return width, height

    def detect(self, images: Sequence[Array]) -> Sequence[Detections]:
        return self._detector.detect(images)

    def estimate(self, images: Sequence[Array], detections: Sequence[Detections]) -> list[People]:
        first = self._peaks_of_uncounted(images, detections) if isinstance(detections, Boxes) else _NO_PEAKS
        detections = [found[found[:, 4] > MIN_BOX_SCORE] for found in detections]
        boxes = np.concatenate(detections)
        areas = crop_areas(boxes, self._pose.size)
        owners = [image for image, found in zip(images, detections, strict=True) for _ in found]
        peaks = np.concatenate([first[: len(boxes)], self._peaks(owners[len(first) :], areas[len(first) :])])
        self._pose.require_finite(peaks)
        self._recent_people_per_image.append(len(boxes) / len(images))
        keypoints, scores = self._to_keypoints(peaks, areas)
        ends = np.cumsum([len(found) for found in detections])
        rows = (slice(end - len(found), end) for found, end in zip(detections, ends, strict=True))
        return [People(keypoints[row], scores[row], boxes[row, :4], boxes[row, 4]) for row in rows]

    def outgrew(self, detections: Detections, people: People, size: Size) -> bool:
        areas = crop_areas(detections, self._pose.size)[:, None]
        from_centre = np.abs((people.keypoints - areas[..., :2]) / areas[..., 2:] - 0.5)
        at_edge = (from_centre > 0.5 - _EDGE_SHARE).any(axis=2)
        # No new box can show more of a limb that has left the picture.
        in_picture = ((people.keypoints >= 0) & (people.keypoints < size)).all(axis=2)
        return bool((at_edge & in_picture & (people.scores > CONFIDENT)).any())

    def _peaks_of_uncounted(self, images: Sequence[Array], boxes: Boxes) -> Floats:
        """On a GPU, as many whole batches as recent frames needed, before the host has seen the boxes.

        A batch too many costs more than another wait does, so the guess is the lower one.
        """
        expected = round(min(self._recent_people_per_image) * len(images)) if self._runtime.on_gpu else 0
        if not expected:
            return _NO_PEAKS

        def fill(batch: range, inputs: Array) -> None:
            for index, image in enumerate(images):
                self._runtime.operations.crop_people(
                    image, boxes.array, index, batch.start, self._levels, inputs
                )

        count = math.ceil(expected / self._pose.rows) * self._pose.rows
        return boxes.download_with(self._run(count, fill))[0]

    def _peaks(self, images: Sequence[Array], areas: NDArray[np.float64]) -> Floats:
        """Of one crop in each image."""

        def fill(batch: range, inputs: Array) -> None:
            for row, index in enumerate(batch):
                matrix = crop_matrix(areas[index], self._pose.size)
                self._runtime.operations.crop(images[index], matrix, self._levels, inputs[row])

        return self._runtime.device.download(self._run(len(images), fill))[0] if images else _NO_PEAKS

    def _run(self, count: int, fill: Callable[[range, Array], None]) -> Array:
        peaks = self._runtime.device.zeros((count, POINT_COUNT, 3))

        def read(batch: range, outputs: list[Array]) -> None:
            simcc_x, simcc_y = (outputs[axis] for axis in self._axes)
            self._runtime.operations.find_peaks(simcc_x, simcc_y, peaks[batch.start : batch.stop])

        self._pose.run(range(count), fill, read)
        return peaks

    def _findings(self, outputs: list[Floats]) -> Findings:
        heights, positions, spreads = [], [], []
        for axis, side_px in zip(self._axes, self._pose.size, strict=True):
            rows, bins = outputs[axis], np.arange(outputs[axis].shape[-1])
            heights.append(rows.max(axis=-1))
            peak, is_level = rows.argmax(axis=-1), rows >= _LEVEL_WITH_PEAK * heights[-1][..., None]
            positions.append(peak * side_px / len(bins))
            spreads.append((np.abs(bins - peak[..., None]) * is_level).max(axis=-1) * side_px / len(bins))
        scores = np.where(np.isfinite(heights).all(axis=0), np.minimum(*heights) / self._peak_scale, np.nan)
        return Findings(scores, np.stack(positions, axis=-1), _TOLERANCE_PX + np.maximum(*spreads))

    def _to_keypoints(self, peaks: Floats, areas: NDArray[np.float64]) -> tuple[Floats, Floats]:
        given = peaks[..., 2] > 0
        bins = np.where(given[..., None], peaks[..., :2], -1)
        keypoints = areas[:, None, :2] + bins / self._bins * areas[:, None, 2:]
        scores = np.where(given, peaks[..., 2], 0)
        if self._peak_scale != 1:
            scores = np.minimum(scores / np.float32(self._peak_scale), 1)
        return keypoints.astype(np.float32), scores

"""DWPose: a YOLOX detector, and a SimCC pose network on each person's crop."""

from collections.abc import Sequence, Sized
from itertools import pairwise, starmap
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rayjobs.device import Array
from rayjobs.errors import UsageError
from rayjobs.models.catalogue import CATALOGUE, Model
from rayjobs.models.detector_output import has_nms
from rayjobs.models.traits import FILE_NAME
from rayjobs.people import CONFIDENT, HANDS, POINT_COUNT, Floats, People, Rows
from rayjobs.pose.drawn_people import NEAR_BOX, drawn_people
from rayjobs.pose.family import Detections
from rayjobs.pose.nms_detector import NmsDetector
from rayjobs.pose.ops.opencv import OpenCvOperations
from rayjobs.pose.ops.operations import MIN_BOX_SCORE, Levels, Size, crop_areas, crop_matrices, size_of
from rayjobs.pose.options import PoseOptions
from rayjobs.pose.runtime.findings import Findings
from rayjobs.pose.runtime.network import Network
from rayjobs.pose.runtime.runtime import Runtime
from rayjobs.pose.yolox import Yolox

_MEAN, _DEVIATION = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])
_LEVELS = Levels(tuple((1 / _DEVIATION).tolist()), tuple((-_MEAN / _DEVIATION).tolist()))
_HIGHEST_SCORE = 2.5
"""DWPose's best points score about 1. Far more means that the peaks have another scale."""
_SIDE_MULTIPLE = 64
_MAX_ASPECT = 6
_EDGE_SHARE = 0.04
"""A keypoint this close to a side of its crop, as a share of the crop, has reached it."""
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
        self._load_pose(model, options)

    def _load_pose(self, model: Model, options: PoseOptions) -> None:
        half = options.precision == "fp16-all"
        # Where every frame is detected, the detector's runs fill the gaps between this network's.
        copies = 1 if options.detect_every == 1 else 2
        path = model.files["pose"]
        is_known = model.name in CATALOGUE or model.traits.peak_scale == 1
        sample = None if is_known else self._drawn_crop
        self._pose = Network(
            self._runtime,
            path,
            model.traits.pose_size,
            self._findings,
            half=half,
            copies=copies,
            sample=sample,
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
        crops = np.empty((1, 3, size[1], size[0]), np.float32)
        areas = crop_areas(np.array([NEAR_BOX], np.float32), size)
        OpenCvOperations().crop([drawn_people(0)], crop_matrices(areas, size), self._levels, crops)
        return crops.squeeze(0)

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
        boxes = np.concatenate(detections)
        is_person = boxes[:, 4] > MIN_BOX_SCORE
        owners = _owners(detections)[is_person]
        boxes = boxes[is_person]
        areas = crop_areas(boxes, self._pose.size)
        peaks = self._peaks([images[owner] for owner in owners.tolist()], areas)
        keypoints, scores = self._to_keypoints(peaks, areas)
        corners, box_scores = boxes[:, :4], boxes[:, 4]
        offsets = np.searchsorted(owners, np.arange(len(images) + 1)).tolist()
        rows = starmap(slice, pairwise(offsets))
        return [People(keypoints[row], scores[row], corners[row], box_scores[row]) for row in rows]

    def outgrown(
        self, images: Sequence[Array], detections: Sequence[Detections], people: Sequence[People]
    ) -> list[bool]:
        everyone = People.concatenate(people)
        owners = _owners(people)
        sizes = np.array([size_of(image) for image in images], np.float32)[owners]
        areas = crop_areas(everyone.boxes, self._pose.size).astype(np.float32)
        is_at_edge = np.zeros(everyone.scores.shape, bool)
        is_seen = everyone.scores > CONFIDENT
        for axis in range(2):
            places = everyone.keypoints[..., axis].copy()
            starts, lengths = areas[:, axis, None], areas[:, axis + 2, None]
            is_at_edge |= places < starts + _EDGE_SHARE * lengths
            is_at_edge |= places > starts + (1 - _EDGE_SHARE) * lengths
            # No new box can show more of a limb that has left the picture.
            is_seen &= (places >= 0) & (places < sizes[:, axis, None])
        found = np.zeros(len(images), bool)
        found[owners[(is_at_edge & is_seen).any(axis=1)]] = True
        return list(found.tolist())

    def _peaks(self, images: Sequence[Array], areas: NDArray[np.float64]) -> Floats:
        """Of one crop in each image."""
        operations = self._runtime.operations
        matrices = crop_matrices(areas, self._pose.size)

        def fill(batch: range, inputs: Array) -> None:
            rows = slice(batch.start, batch.stop)
            operations.crop(images[rows], matrices[rows], self._levels, inputs)

        def read(outputs: list[Array], out: Array) -> None:
            operations.find_peaks(outputs[self._axes[0]], outputs[self._axes[1]], out)

        peaks = self._pose.gather(len(images), fill, read, (POINT_COUNT, 3))
        self._pose.require_finite(peaks)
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
        # Fingers are the first to suffer in half precision, so a check without a hand shows too little.
        return Findings(scores, np.stack(positions, axis=-1), _TOLERANCE_PX + np.maximum(*spreads), HANDS)

    def _to_keypoints(self, peaks: Floats, areas: NDArray[np.float64]) -> tuple[Floats, Floats]:
        given = peaks[..., 2] > 0
        keypoints = np.empty((*given.shape, 2), np.float32)
        for axis in range(2):  # NumPy is several times slower on a last axis of two.
            shares = np.where(given, peaks[..., axis], -1) / self._bins[axis]
            keypoints[..., axis] = areas[:, axis, None] + shares * areas[:, axis + 2, None]
        scores = np.where(given, peaks[..., 2], 0)
        if self._peak_scale != 1:
            scores = np.minimum(scores / np.float32(self._peak_scale), 1)
        return keypoints, scores


def _owners(groups: Sequence[Sized]) -> Rows:
    """For each row of the groups joined, the place of its group."""
    return np.repeat(np.arange(len(groups)), [len(group) for group in groups])

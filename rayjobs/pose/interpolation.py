"""Detections for the frames between two detected ones."""

import numpy as np

from rayjobs.people import Floats
from rayjobs.pose.family import Detections

MIN_OVERLAP = 0.7


def pair_up(first: Detections, last: Detections) -> Detections | None:
    """`last` in the order of `first`, or None unless both show the same people in nearly the same places."""
    if len(first) != len(last):
        return None
    if not len(first):
        return last
    overlaps = _overlaps(first[:, None], last[None])
    partners = overlaps.argmax(axis=1)
    agree = len(set(partners)) == len(partners) and overlaps.max(axis=1).min() > MIN_OVERLAP
    return last[partners] if agree else None


def interpolate(first: Detections, last: Detections, share: float) -> Detections:
    """`share` of the way from `first` to its partners in `last`, best first."""
    between: Detections = first + (last - first) * np.float32(share)
    return between[np.argsort(-between[:, 4], kind="stable")]


def _overlaps(a: Floats, b: Floats) -> Floats:
    """Intersection over union."""
    sides = np.minimum(a[..., 2:4], b[..., 2:4]) - np.maximum(a[..., :2], b[..., :2])
    shared = np.maximum(sides, 0).prod(axis=-1)
    areas = (a[..., 2:4] - a[..., :2]).prod(axis=-1) + (b[..., 2:4] - b[..., :2]).prod(axis=-1)
    overlaps: Floats = shared / np.maximum(areas - shared, 1e-6)
    return overlaps

"""Where to crop a person, their face and their hands in each frame, so that the crop holds still."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d, maximum_filter1d, median_filter

from rayjobs.dataset.formats.meta import Meta
from rayjobs.people import CONFIDENT, LEFT_SHOULDER, PARTS, RIGHT_SHOULDER, Floats

Boxes = NDArray[np.float64]
"""(frames, 4): left, top, width and height in the source's pixels. Zeros in a shot that lacks the part."""


class _Rule(NamedTuple):
    margin: float  # of each side, to the side that the points need
    centre_s: float  # the deviation of the Gaussian that smooths the centre
    size_s: float  # and the size
    rise: float = 0.0  # of the centre, as a share of the points' height


_RULES = {
    "person": _Rule(1.15, 0.4, 0.8),
    # Wan-Animate's face has 1.3 times the points' area, and grows three times as far up as down.
    "face": _Rule(1.3**0.5, 0.1, 0.3, rise=(1.3**0.5 - 1) / 4),
    "left_hand": _Rule(1.5, 0.04, 0.3),
    "right_hand": _Rule(1.5, 0.04, 0.3),
}
CROPS = tuple(_RULES)

_STAYS_IN_PLACE = 1.5
"""A person's box is fixed if one for the whole shot is at most this much larger than their usual one."""
_GAUSSIAN_REACH = 3
_LEAST_SIDE_PX = 8
_NOSE, _LEFT_EYE, _RIGHT_EYE = 0, 1, 2
_LEAST_EYE_DISTANCE = 0.05  # of the shoulders' distance


def crop_boxes(
    name: str,
    pose: Floats,
    size: tuple[int, int],
    meta: Meta,
    cuts: Sequence[int] = (),
    person_boxes: Floats | None = None,
) -> Boxes:
    """Return a box for each frame, which has the shape of `size` as the video is shown.

    Args:
        name: One of CROPS.
        pose: One person, as (frames, 133, 3).
        size: The crop's width and height.
        meta: The result's.
        cuts: The positions at which new shots begin. A box may jump only there.
        person_boxes: The detector's (frames, 4) corners, zeros where the person is absent.
    """
    shown = np.array([meta.pixel_ratio, 1])  # From here on, pixels are square.
    low, high = _extent(name, pose, person_boxes)
    picture = np.array([meta.width, meta.height])
    if name == "person":  # Nothing is gained by holding a limb that has left the picture.
        low, high = low.clip(0, picture), high.clip(0, picture)
    boxes = np.zeros((len(pose), 4))
    for first, stop in pairwise([0, *cuts, len(pose)]):
        shot = slice(first, stop)
        if not np.isnan(low[shot]).all():
            corners = _bridged(low[shot] * shown), _bridged(high[shot] * shown)
            boxes[shot] = _steady(name, *corners, size, picture * shown, meta.fps / meta.frame_stride)
    boxes /= np.tile(shown, 2)
    return boxes.round(3)


def faces_camera(pose: Floats) -> NDArray[np.bool_]:
    """For each frame: whether both eyes are seen, the right way round, with the nose between them."""
    x, is_seen = pose[..., 0], pose[..., 2] > CONFIDENT
    shoulders = np.abs(x[:, LEFT_SHOULDER] - x[:, RIGHT_SHOULDER])
    shoulders *= is_seen[:, LEFT_SHOULDER] & is_seen[:, RIGHT_SHOULDER]
    are_apart = x[:, _LEFT_EYE] - x[:, _RIGHT_EYE] > _LEAST_EYE_DISTANCE * shoulders
    is_between = (x[:, _RIGHT_EYE] < x[:, _NOSE]) & (x[:, _NOSE] < x[:, _LEFT_EYE])
    facing: NDArray[np.bool_] = (
        is_seen[:, [_NOSE, _LEFT_EYE, _RIGHT_EYE]].all(axis=1) & are_apart & is_between
    )
    return facing


def _extent(name: str, pose: Floats, person_boxes: Floats | None) -> tuple[Boxes, Boxes]:
    """The (frames, 2) corners of what must be in the crop, or NaN where too little of it is seen."""
    points = pose[:, PARTS.get(name, slice(None))].astype(np.float64)
    is_seen = points[..., 2:] > CONFIDENT
    low = np.where(is_seen, points[..., :2], np.inf).min(axis=1)
    high = np.where(is_seen, points[..., :2], -np.inf).max(axis=1)
    is_there = is_seen.mean(axis=(1, 2)) >= 1 / 3
    if name == "person":
        is_there = is_seen.any(axis=(1, 2))
        if person_boxes is not None:  # They have the top of the head, which no point has.
            has_box = person_boxes.any(axis=1)
            low[has_box] = np.minimum(low, person_boxes[:, :2])[has_box]
            high[has_box] = np.maximum(high, person_boxes[:, 2:])[has_box]
            is_there |= has_box
    low[~is_there] = high[~is_there] = np.nan
    return low, high


def _bridged(corners: Boxes) -> Boxes:
    """With straight ways through the frames that lack one, and without a single frame's outlier."""
    frames = np.arange(len(corners))
    known = frames[~np.isnan(corners[:, 0])]
    steady = median_filter(corners[known], size=(3, 1), mode="nearest")
    return np.column_stack([np.interp(frames, known, steady[:, axis]) for axis in range(2)])


def _steady(name: str, low: Boxes, high: Boxes, size: tuple[int, int], picture: Boxes, fps: float) -> Boxes:
    rule = _RULES[name]
    shape = np.divide(size, max(size))

    def sides_about(centres: Boxes) -> Boxes:
        """The longer side of the smallest box of that shape about each centre."""
        sides: Boxes = (2 * np.maximum(centres - low, high - centres) / shape).max(axis=1)
        return np.maximum(sides, _LEAST_SIDE_PX)

    middle = (low.min(axis=0) + high.max(axis=0)) / 2
    fixed_side = sides_about(middle).max()
    if name == "person" and fixed_side <= _STAYS_IN_PLACE * np.median(sides_about((low + high) / 2)):
        centres = np.tile(middle, (len(low), 1))
        needed = np.full(len(low), fixed_side)
    else:
        centres = _smoothed((low + high) / 2, rule.centre_s * fps)
        # The largest within the filter's reach, so that smoothing never makes a box too small.
        reach = round(_GAUSSIAN_REACH * rule.size_s * fps)
        needed = _smoothed(maximum_filter1d(sides_about(centres), 2 * reach + 1), rule.size_s * fps)
    sides = needed * rule.margin
    if name == "person":  # A margin is not worth a black bar.
        sides = np.minimum(sides, np.maximum(needed, (picture / shape).min()))
    sizes = sides[:, None] * shape
    corners = centres - sizes / 2
    corners[:, 1] -= rule.rise * needed * shape[1]
    if name == "person":
        room = picture - sizes
        corners = corners.clip(np.minimum(room, 0), np.maximum(room, 0))
    return np.hstack([corners, sizes])


def _smoothed(values: Boxes, deviation_frames: float) -> Boxes:
    smooth: Boxes = gaussian_filter1d(
        values, deviation_frames, axis=0, mode="nearest", truncate=_GAUSSIAN_REACH
    )
    return smooth

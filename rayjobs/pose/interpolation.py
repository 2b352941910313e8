"""Detections for the frames between two detected ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rayjobs.people import CONFIDENT, LEFT_SHOULDER, RIGHT_SHOULDER, Floats, People
from rayjobs.pose.family import Detections

MIN_OVERLAP = 0.7
"""Intersection over union, of one person's boxes at the two ends."""
SURE_SCORE = 0.5
"""A more doubtful box jumps about from frame to frame."""
FRAGMENT_SHARE = 0.9
"""A doubtful box with this much of its area inside a sure one is a piece of that person."""
MAX_EMPTY_GAP = 4
"""In frames. Two empty ends say little: someone whom the detector barely sees comes and goes."""
MAX_DRIFT = 0.08
"""Of a neck from its straight way through a gap, as a share of the box's diagonal."""


class Ends(NamedTuple):
    """The same people in the same order, at the two ends of a gap."""

    first: Detections
    last: Detections

    def interpolate(self, shares: ArrayLike) -> Floats:
        """(len(shares), P, columns): at each share of the way from first to last, best first."""
        between = self.first + (self.last - self.first) * np.asarray(shares, np.float32)[:, None, None]
        if len(self.first) < 2:
            return between
        order = np.argsort(-between[..., 4], axis=1, kind="stable")
        return np.take_along_axis(between, order[..., None], axis=1)


def pair_up(first: Detections, last: Detections, gap: int, is_strict: bool = False) -> Ends | None:
    """None unless both, `gap` frames apart, surely show the same people in nearly the same places.

    A doubtful fragment of someone is left out, unless `is_strict`.
    """
    if not is_strict:
        first, last = _without_fragments(first), _without_fragments(last)
    if len(first) != len(last):
        return None
    if not len(first):
        return Ends(first, last) if gap <= MAX_EMPTY_GAP else None
    if min(first[:, 4].min(), last[:, 4].min()) < SURE_SCORE:
        return None
    shared = _shared_areas(first, last)
    overlaps = shared / np.maximum(_areas(first)[:, None] + _areas(last) - shared, 1e-6)
    partners = overlaps.argmax(axis=1)
    agree = len(set(partners)) == len(partners) and overlaps.max(axis=1).min() > MIN_OVERLAP
    return Ends(first, last[partners]) if agree else None


def poses_follow(first: People, between: Sequence[People], last: People, shares: Sequence[float]) -> bool:
    """Whether the people of frames at those shares of a gap are where its ends would put them."""
    ends = pair_up(_with_neck(first), _with_neck(last), 0)
    if not ends:
        return False
    found = _with_neck(People.concatenate(between))
    # Axes: the frame, the expected person, and everyone who was found in any frame.
    expected = ends.interpolate(shares)[:, :, None]
    frames = np.repeat(np.arange(len(between)), [len(people) for people in between])
    is_in_frame = frames == np.arange(len(between))[:, None, None]
    reach = MAX_DRIFT * np.linalg.norm(expected[..., 2:4] - expected[..., :2], axis=-1)
    is_near = np.linalg.norm(expected[..., 5:7] - found[:, 5:7], axis=-1) <= reach
    # A crop that has lost its person still gives points, but with low scores.
    is_there = is_in_frame & is_near & (found[:, 7] >= expected[..., 7] / 2)
    return bool((is_there.any(axis=-1) | (expected[..., 0, 7] <= CONFIDENT)).all())


def _with_neck(people: People) -> Detections:
    """Each box and its score, then the place and score of nose and shoulders, which gestures spare."""
    points = [0, LEFT_SHOULDER, RIGHT_SHOULDER]
    neck = people.keypoints[:, points].mean(axis=1), people.scores[:, points].mean(axis=1)
    return np.column_stack([people.boxes, people.box_scores, *neck])


def _without_fragments(boxes: Detections) -> Detections:
    """They flicker about the detector's threshold, and bisection would chase them through every frame."""
    sure = boxes[:, 4] >= SURE_SCORE
    inside = _shared_areas(boxes, boxes[sure]).max(axis=1, initial=0) >= FRAGMENT_SHARE * _areas(boxes)
    whole: Detections = boxes[sure | ~inside]
    return whole


def _areas(boxes: Floats) -> Floats:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def _shared_areas(rows: Floats, columns: Floats) -> Floats:
    sides = np.minimum(rows[:, None, 2:4], columns[:, 2:4]) - np.maximum(rows[:, None, :2], columns[:, :2])
    areas: Floats = np.maximum(sides, 0).prod(axis=2)
    return areas

"""Fitting a video's poses to the person in a picture, with one scale and offset, as MimicMotion does."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.poses import Poses
from rayjobs.errors import UsageError
from rayjobs.people import CONFIDENT, Floats, Rows

Values = NDArray[np.float64]

# MimicMotion's 14 joints, from the top down. Each is the midpoint of two of our points.
# The arms are left out, since where they are says little about a person's size.
_LEVELS = (
    ((0, 0), (1, 1), (2, 2), (3, 3), (4, 4)),  # nose, eyes and ears
    ((5, 5), (6, 6), (5, 6)),  # shoulders and neck
    ((11, 11), (12, 12)),  # hips
    ((13, 13), (14, 14)),  # knees
    ((15, 15), (16, 16)),  # ankles
)
_PAIRS = np.concatenate(_LEVELS)
_LEVEL_OF_JOINT = np.repeat(np.arange(len(_LEVELS)), [len(level) for level in _LEVELS])
_LEAST_CORRELATION = 0.5**0.5
"""Least squares shrinks a figure by about the square of this, so below it they would be under half size."""

SEVERAL_PEOPLE = "the video mostly shows several people; choose one with --person"
TWO_LEVELS = "two of head, shoulders, hips, knees and ankles"


@dataclass(frozen=True, eq=False)
class Reference:
    """The person in a picture."""

    size: tuple[int, int]
    keypoints: Floats  # (133, 2)
    scores: Floats  # (133,)
    digest: str  # of the pixels and the model, since the points vary a little from machine to machine


class Transform(NamedTuple):
    """A point goes to point * scale + offset. Each is an x and a y."""

    scale: Values
    offset: Values


def fit(poses: Poses, reference: Reference) -> Transform:
    """From the video's pixels to the picture's. Raises UsageError if no fit would mean anything.

    The heights of the joints give the scale and the vertical offset by least squares, over the frames that
    show one person. The same scale holds sideways, so that the person keeps their build.
    """
    if not len(poses.track_id):
        raise UsageError("the video shows nobody to align with the picture")
    if shows_several_people(poses):
        raise UsageError(SEVERAL_PEOPLE)
    rows = _lone_rows(poses)
    joints, is_seen = _joints(poses.keypoints[rows], poses.scores[rows])
    targets, is_target_seen = _joints(reference.keypoints, reference.scores)
    # MimicMotion also counts the video's unseen joints, whose places are guesses or zeros.
    is_shared = is_seen & is_target_seen
    if not _spans_two_levels(is_shared):
        raise UsageError(f"the video and the picture must both show the same {TWO_LEVELS}")
    own = joints[is_shared]
    wanted = np.broadcast_to(targets, joints.shape)[is_shared]

    (own_variance, covariance), (_, wanted_variance) = np.cov(own[:, 1], wanted[:, 1])
    if covariance <= _LEAST_CORRELATION * np.sqrt(own_variance * wanted_variance):
        raise UsageError(
            "no one scale fits the video to the picture: its person changes place or size too much, "
            "or is posed otherwise"
        )
    scale = covariance / own_variance * np.array([poses.meta.pixel_ratio, 1])
    return Transform(scale, (wanted - own * scale).mean(axis=0))


def shows_enough(keypoints: Floats, scores: Floats) -> bool:
    """Whether one person's points can give a scale."""
    _, is_seen = _joints(keypoints, scores)
    return _spans_two_levels(is_seen)


def shows_several_people(poses: Poses) -> bool:
    """Whether most of the frames that show anybody show more than one. A passer-by does not count."""
    counts = np.diff(poses.person_offsets)
    return bool(np.count_nonzero(counts > 1) > np.count_nonzero(counts == 1))


def _lone_rows(poses: Poses) -> Rows:
    rows: Rows = poses.person_offsets[:-1][np.diff(poses.person_offsets) == 1]
    return rows


def _joints(keypoints: Floats, scores: Floats) -> tuple[Values, NDArray[np.bool_]]:
    places = keypoints[..., _PAIRS, :].mean(axis=-2, dtype=np.float64)
    return places, scores[..., _PAIRS].min(axis=-1) > CONFIDENT


def _spans_two_levels(is_seen: NDArray[np.bool_]) -> bool:
    """Joints at one height give no scale. They are along the last axis."""
    joints = np.nonzero(is_seen)[-1]
    return len(np.unique(_LEVEL_OF_JOINT[joints])) >= 2

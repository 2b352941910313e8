"""The people in one frame, and the 133 points of COCO-WholeBody: names, parts, limbs and OpenPose's order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

POINT_COUNT = 133
CONFIDENT = 0.3
"""A point whose score is above this counts as seen."""

BODY = slice(0, 17)
FEET = slice(17, 23)
FACE = slice(23, 91)
LEFT_HAND = slice(91, 112)
RIGHT_HAND = slice(112, 133)
HANDS = slice(LEFT_HAND.start, RIGHT_HAND.stop)
PARTS = {"body": BODY, "feet": FEET, "face": FACE, "left_hand": LEFT_HAND, "right_hand": RIGHT_HAND}

_SIDES = ("left", "right")
_PAIRED_JOINTS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_FINGERS = ("thumb", "forefinger", "middle_finger", "ring_finger", "pinky_finger")
_HAND_JOINTS = ("hand_root", *(f"{finger}{joint}" for finger in _FINGERS for joint in range(1, 5)))

NAMES = (
    "nose",
    *(f"{side}_{joint}" for joint in _PAIRED_JOINTS for side in _SIDES),
    *(f"{side}_{joint}" for side in _SIDES for joint in ("big_toe", "small_toe", "heel")),
    *(f"face_{number}" for number in range(68)),
    *(f"{side}_{joint}" for side in _SIDES for joint in _HAND_JOINTS),
)

LEFT_SHOULDER, RIGHT_SHOULDER = 5, 6
LEFT_WRIST, RIGHT_WRIST = 9, 10

BODY_LIMBS = (
    *((0, 1), (0, 2), (1, 3), (2, 4)),
    *((5, 6), (5, 11), (6, 12), (11, 12)),
    *((5, 7), (7, 9), (6, 8), (8, 10)),
    *((11, 13), (13, 15), (12, 14), (14, 16)),
)
FOOT_LIMBS = ((15, 17), (15, 18), (15, 19), (16, 20), (16, 21), (16, 22))
HAND_LIMBS = tuple((0 if point % 4 == 1 else point - 1, point) for point in range(1, 21))
"""Counted from the hand's first point."""

OPENPOSE_NECK = 1
OPENPOSE_FROM_COCO = (0, 6, 8, 10, 5, 7, 9, 12, 14, 16, 11, 13, 15, 2, 1, 4, 3)
"""OpenPose's 18 body points without its neck, which is the mean of the shoulders."""


SIGNATURE_PARTS = ("hair", "face", "chest", "waist", "upper_arms", "thighs", "shins")

Floats = NDArray[np.float32]
Rows = NDArray[np.intp]
Signatures = NDArray[np.uint8]
"""(P, 7, 3): the median red, green and blue of each of SIGNATURE_PARTS, or zeros where it is not seen."""


@dataclass(frozen=True, eq=False, repr=False)
class People:
    """The people in one picture, as an `Estimator` gives them. `len` gives their number.

    Positions are pixels of the upright picture. Left and right are the person's own. A point counts as seen
    if its score is above 0.3. In a notebook, an Estimator's people show themselves as a picture.

    Attributes:
        keypoints: (people, 133, 2) float32: x and y of COCO-WholeBody's points.
        scores: (people, 133) float32: the model's confidence, or 0 for a point that it did not give.
        boxes: (people, 4) float32: left, top, right and bottom.
        box_scores: (people,) float32: the detector's confidence.

    Example:
        >>> people = model("photo.jpg")
        >>> people
        <People: 1 in a picture of 270x480>
        >>> people.keypoints.shape, people.boxes.shape
        ((1, 133, 2), (1, 4))
    """

    keypoints: Floats
    scores: Floats
    boxes: Floats
    box_scores: Floats

    def __repr__(self) -> str:
        return f"<People: {len(self)}>"

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def body(self) -> Floats:
        """Points 0 to 16, which are COCO's, from the nose to the ankles, as (people, 17, 3): x, y and score.

        Example:
            >>> people.body.shape
            (1, 17, 3)
        """
        return with_scores(self, BODY)

    @property
    def feet(self) -> Floats:
        """Points 17 to 22, the big toe, small toe and heel of each foot, as (people, 6, 3): x, y and score.

        Example:
            >>> people.feet.shape
            (1, 6, 3)
        """
        return with_scores(self, FEET)

    @property
    def face(self) -> Floats:
        """Points 23 to 90, as (people, 68, 3): x, y and score.

        Example:
            >>> people.face.shape
            (1, 68, 3)
        """
        return with_scores(self, FACE)

    @property
    def left_hand(self) -> Floats:
        """Points 91 to 111, from the wrist through each finger, as (people, 21, 3): x, y and score.

        Example:
            >>> people.left_hand.shape
            (1, 21, 3)
        """
        return with_scores(self, LEFT_HAND)

    @property
    def right_hand(self) -> Floats:
        """Points 112 to 132, in the left hand's order, as (people, 21, 3): x, y and score.

        Example:
            >>> people.right_hand.shape
            (1, 21, 3)
        """
        return with_scores(self, RIGHT_HAND)

    def scaled(self, scales: Floats) -> "People":
        """A copy, with x and y multiplied by (2,) `scales`, or by (P, 2) for each person's own."""
        keypoints = self.keypoints * scales[..., None, :]
        return People(keypoints, self.scores.copy(), self.boxes * np.tile(scales, 2), self.box_scores.copy())

    @staticmethod
    def nobody() -> "People":
        """The people of an empty picture."""
        shapes = (0, POINT_COUNT, 2), (0, POINT_COUNT), (0, 4), (0,)
        return People(*(np.zeros(shape, np.float32) for shape in shapes))

    @staticmethod
    def concatenate(groups: Sequence["People"]) -> "People":
        """All of the groups' people, in order."""
        groups = groups or [People.nobody()]
        return People(
            np.concatenate([group.keypoints for group in groups]),
            np.concatenate([group.scores for group in groups]),
            np.concatenate([group.boxes for group in groups]),
            np.concatenate([group.box_scores for group in groups]),
        )


def with_scores(people: People, points: slice) -> Floats:
    """Those points as (P, points, 3): x, y and score."""
    return np.concatenate([people.keypoints[:, points], people.scores[:, points, None]], axis=-1)


def sizes_of(boxes: Floats) -> Floats:
    """The root of each box's area."""
    sizes: Floats = np.sqrt(np.maximum(boxes[:, 2:] - boxes[:, :2], 1).prod(axis=1))
    return sizes

"""The people in one frame: what a model gives and what a dataset stores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rayjobs.skeleton import POINT_COUNT

Floats = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class People:
    """P people, in pixels of the upright source frame."""

    keypoints: Floats  # (P, 133, 2)
    scores: Floats  # (P, 133); 0 for a point that the model did not give
    boxes: Floats  # (P, 4): x0, y0, x1, y1
    box_scores: Floats  # (P,)

    def __len__(self) -> int:
        return len(self.boxes)

    @staticmethod
    def nobody() -> "People":
        shapes = (0, POINT_COUNT, 2), (0, POINT_COUNT), (0, 4), (0,)
        return People(*(np.zeros(shape, np.float32) for shape in shapes))

    @staticmethod
    def concatenate(groups: Sequence["People"]) -> "People":
        groups = groups or [People.nobody()]
        return People(
            np.concatenate([group.keypoints for group in groups]),
            np.concatenate([group.scores for group in groups]),
            np.concatenate([group.boxes for group in groups]),
            np.concatenate([group.box_scores for group in groups]),
        )

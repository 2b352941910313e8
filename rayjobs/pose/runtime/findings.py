"""What is decoded from a network's outputs, in a form by which two ways of running it can be compared."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rayjobs.people import CONFIDENT, Floats

# Weights in fp16 move a small trained detector's scores by 0.008 on average, and a few of them by 0.05.
MEAN_SCORE_TOLERANCE, SCORE_TOLERANCE = 0.02, 0.1
# bf16 has 8 bits of precision, which move a few peaks far. These admit that, and no broken network.
_ROUGH_SLACK, _ROUGH_SHARE_MOVED = 5, 0.2
NOT_FINITE = "gave NaN or infinity"


class Findings(NamedTuple):
    """Boxes or keypoints before any threshold or suppression, which would turn rounding into a jump."""

    scores: NDArray[np.floating]
    positions: NDArray[np.floating]
    """In the pixels of the network's input, with one more axis than the scores."""
    tolerance_px: NDArray[Any] | float
    needed: slice = slice(None)
    """Of the scores' last axis. A comparison counts only if something among these was found."""

    @property
    def is_empty(self) -> bool:
        return not (self.scores[..., self.needed] > CONFIDENT).any()

    @property
    def is_finite(self) -> bool:
        return bool(
            np.isfinite(self.scores).all() and np.isfinite(self.positions[self.scores > CONFIDENT]).all()
        )

    def difference(self, expected: "Findings", is_rough: bool = False) -> str | None:
        """In words, over all that either is confident of."""
        if not self.is_finite:
            return NOT_FINITE
        seen = np.maximum(self.scores, expected.scores) > CONFIDENT
        gaps = np.abs(self.scores - expected.scores)[seen]
        slack, share_moved = (_ROUGH_SLACK, _ROUGH_SHARE_MOVED) if is_rough else (1, 0)
        if gaps.size and (gaps.mean() > slack * MEAN_SCORE_TOLERANCE or gaps.max() > slack * SCORE_TOLERANCE):
            return "gave other scores than the plain path"
        moved_px = np.abs(self.positions[seen] - expected.positions[seen]).max(axis=-1)
        is_moved = moved_px > slack * np.broadcast_to(expected.tolerance_px, seen.shape)[seen]
        if is_moved.sum() > share_moved * is_moved.size:
            return "gave other positions than the plain path"
        return None


Decode: TypeAlias = Callable[[list[Floats]], Findings]
"""From a batch's outputs, on the host."""

"""How near one way of estimating comes to another, on the same frames."""

from collections import Counter

import numpy as np

from rayjobs.people import CONFIDENT, FACE, FEET, HANDS, Floats

SAME_PERSON, SAME_POINT = 0.25, 0.05
"""As shares of a box's diagonal: for half of a person's points, and for a confident one."""
PARTS = {"body": slice(FEET.stop), "hands": HANDS, "face": FACE}


def compare(
    keypoints: Floats, scores: Floats, boxes: Floats, others: Floats, same_point: float = SAME_POINT
) -> Counter[str]:
    """Counts for one frame's people, paired one to one with the `others`' keypoints, nearest first.

    They are `people`, `found` and `extra`; `points`; and of those found, `PART` and `PART close`.
    """
    confident = scores > CONFIDENT
    counts = Counter(people=len(keypoints), extra=len(others), points=int(confident.sum()))
    diagonals = np.linalg.norm(boxes[:, 2:] - boxes[:, :2], axis=1).clip(1)
    distances = np.linalg.norm(keypoints[:, None] - others[None], axis=-1) / diagonals[:, None, None]
    # Points that a model did not give lie at (0, 0), where any two people would agree.
    apart = np.array(
        [
            np.median(row[:, own > 0] if own.any() else row, axis=-1)
            for row, own in zip(distances, scores, strict=True)
        ]
    )
    while apart.size and apart.min() <= SAME_PERSON:
        person, other = np.unravel_index(apart.argmin(), apart.shape)
        counts.update(found=1, extra=-1)
        for name, part in PARTS.items():
            close = distances[person, other, part][confident[person, part]] <= same_point
            counts.update({name: len(close), f"{name} close": int(close.sum())})
        apart[person] = apart[:, other] = np.inf
    return counts

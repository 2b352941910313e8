"""What thumbnails tell without a network: where a cut may be, and whether someone may have come."""

import numpy as np
from numpy.typing import NDArray

from rayjobs.people import Floats
from rayjobs.pose.cuts import reduce, sudden_steps
from rayjobs.pose.ops.operations import CROP_PER_BOX, THUMBNAIL_CELLS, Size

_CHANGED_LEVELS = 16
"""Of a cell's mean in any colour. Grain and compression stay well below it."""
_CUT_SHARE = 0.5
_NEWCOMER_CELLS = 4


def possible_cuts(shown: Floats, is_adaptive: bool) -> list[int]:
    """The places of the thumbnails that may begin a new shot. A result's hard cuts are among them."""
    found = sudden_steps(reduce(shown).astype(np.float32), rate=0)
    if is_adaptive:  # Its long gaps must end at any large change, be it a pan's.
        is_large = _changed(shown[1:], shown[:-1]).mean(axis=(1, 2)) > _CUT_SHARE
        found += (np.flatnonzero(is_large) + 1).tolist()
    return found


def changes_outside(shown: Floats, boxes: Floats, size: Size) -> bool:
    """Whether any thumbnail differs from the first one, away from those people's crops."""
    is_free = np.ones((THUMBNAIL_CELLS, THUMBNAIL_CELLS), bool)
    for box in boxes[:, :4].reshape(-1, 2, 2) * THUMBNAIL_CELLS / size:
        reach = (box[1] - box[0]) * CROP_PER_BOX / 2
        left, top = np.floor(box.mean(axis=0) - reach).clip(0).astype(int)
        right, bottom = np.ceil(box.mean(axis=0) + reach).clip(0).astype(int)
        is_free[top:bottom, left:right] = False
    return bool((_changed(shown[1:], shown[0]) & is_free).sum(axis=(1, 2)).max() >= _NEWCOMER_CELLS)


def _changed(first: Floats, second: Floats) -> NDArray[np.bool_]:
    changed: NDArray[np.bool_] = np.abs(first - second).max(axis=-3) > _CHANGED_LEVELS
    return changed

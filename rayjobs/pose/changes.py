"""What thumbnails tell without a network: where a cut may be, and whether someone may have come."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from rayjobs.people import Floats
from rayjobs.pose.cuts import BLACK_LEVELS, DISSOLVE_DETOUR, distances, sudden_steps
from rayjobs.pose.ops.operations import CROP_PER_BOX, THUMBNAIL_CELLS, Size

_CHANGED_LEVELS = 16
"""Of a cell's mean in any colour. Grain and compression stay well below it."""
_CUT_SHARE = 0.5
_LEAST_STEP_LEVELS = 1
_NEWCOMER_CELLS = 4

_STRETCH = 8
"""In frames. A dissolve is looked for in each such stretch of a gap."""
_DISSOLVE_LEVELS_A_FRAME = 0.25
"""The slowest dissolve that a result's cuts have takes 2 s for 15 levels, which is 0.31 at 24 frames/s."""
_DISSOLVE_SHARE = 0.6
"""Of the cells within any black bars, which stay black through a dissolve."""
_LEAST_DISSOLVE_CELLS = 50
"""A fifth of the thumbnail. Fewer may be someone who sways before a black wall."""
_PAN_CELLS = 2
_UNEXPLAINED_SHARE = 0.45


def possible_cuts(small: Floats, shown: Sequence[Floats] | None) -> list[int]:
    """The places of the reduced thumbnails that may begin a new shot. A result's hard cuts are among them.

    Given the full thumbnails too, any large change counts, be it a pan's: long gaps must end there.
    """
    found = sudden_steps(small, rate=0)
    if shown:
        # A change in half of the cells can't leave the reduced thumbnail as it was, but for a fine pattern.
        steps = np.flatnonzero(distances(small[1:], small[:-1]) > _LEAST_STEP_LEVELS).tolist()
        found += [step + 1 for step in steps if _changed(shown[step], shown[step + 1]).mean() > _CUT_SHARE]
    return found


def may_dissolve(small: Floats) -> list[int]:
    """The places of the thumbnails that may lie in a dissolve. A gap may show only a part of one."""
    steps = len(small) - 1
    firsts = np.arange(0, steps - 1, _STRETCH)
    lasts = np.minimum(firsts + _STRETCH, steps)
    straight = distances(small[firsts], small[lasts])
    places: list[int] = []
    for stretch in np.flatnonzero(straight > _DISSOLVE_LEVELS_A_FRAME * (lasts - firsts)).tolist():
        first, last = firsts.item(stretch), lasts.item(stretch)
        if _is_mix(small[first], small[(first + last) // 2], small[last]):
            places += range(first + 1, last + 1)
    return places


def _is_mix(first: Floats, middle: Floats, last: Floats) -> bool:
    """Whether much of the picture changes steadily, and neither the camera nor the light explains it."""
    straight = distances(first, last)
    if distances(first, middle) + distances(middle, last) >= DISSOLVE_DETOUR * straight:
        return False
    change = last - first
    rows, columns = np.nonzero(np.maximum(first, last).max(axis=0) > BLACK_LEVELS)
    changed_cells = (np.abs(change).max(axis=0) > straight / 2).sum()
    if not len(rows) or changed_cells <= _LEAST_DISSOLVE_CELLS:
        return False
    if changed_cells <= _DISSOLVE_SHARE * (np.ptp(rows) + 1) * (np.ptp(columns) + 1):
        return False
    return bool(distances(_camera_and_light(middle, change), change) > _UNEXPLAINED_SHARE * straight)


def _camera_and_light(picture: Floats, change: Floats) -> Floats:
    """The part of a picture's change that a pan, a zoom and a change of brightness can account for."""
    padded = np.pad(picture, ((0, 0), (_PAN_CELLS, _PAN_CELLS), (_PAN_CELLS, _PAN_CELLS)), "edge")
    shifted = sliding_window_view(padded, picture.shape).reshape(-1, picture.size)
    down, across = np.gradient(picture, axis=(1, 2))
    side = np.linspace(-1, 1, picture.shape[-1], dtype=np.float32)
    zoom = across * side + down * side[:, None]
    causes = np.vstack([shifted, zoom.ravel(), np.ones(picture.size, np.float32)]).T
    explained: Floats = causes @ np.linalg.lstsq(causes, change.ravel())[0]
    return explained.reshape(change.shape)


def changes_outside(shown: Floats, boxes: Floats, size: Size) -> bool:
    """Whether any thumbnail differs from the first one, away from those people's crops."""
    is_free = np.ones((THUMBNAIL_CELLS, THUMBNAIL_CELLS), bool)
    for box in boxes[:, :4].reshape(-1, 2, 2) * THUMBNAIL_CELLS / size:
        reach = (box[1] - box[0]) * CROP_PER_BOX / 2
        left, top = np.floor(box.mean(axis=0) - reach).clip(0).astype(int)
        right, bottom = np.ceil(box.mean(axis=0) + reach).clip(0).astype(int)
        is_free[top:bottom, left:right] = False
    ever_changed = _changed(shown.max(axis=0), shown[0]) | _changed(shown.min(axis=0), shown[0])
    if (ever_changed & is_free).sum() < _NEWCOMER_CELLS:  # the usual case, and far quicker to tell
        return False
    return bool((_changed(shown[1:], shown[0]) & is_free).sum(axis=(1, 2)).max() >= _NEWCOMER_CELLS)


def _changed(first: Floats, second: Floats) -> NDArray[np.bool_]:
    changed: NDArray[np.bool_] = np.abs(first - second).max(axis=-3) > _CHANGED_LEVELS
    return changed

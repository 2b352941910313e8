"""What thumbnails tell without a network: where a cut is, and whether someone may have come."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rayjobs.device import Array, Device
from rayjobs.people import Floats
from rayjobs.pose.ops.operations import CROP_PER_BOX, Levels, Operations, Rectangle, Size

_CELLS, _SAMPLES = 32, 4  # a side of the picture, and a side of a cell
_CHANGED_LEVELS = 16
"""Of a cell's mean in any colour. Grain and compression stay well below it."""
_CUT_SHARE = 0.5
_NEWCOMER_CELLS = 4


def thumbnails(device: Device, operations: Operations, images: Sequence[Array]) -> Floats:
    """(N, 3, cells, cells), on the host."""
    side = _CELLS * _SAMPLES
    samples = device.zeros((len(images), 3, side, side))
    for row, image in enumerate(images):
        operations.letterbox(image, Rectangle(0, 0, side, side), 0, Levels(), samples[row])
    (host,) = device.download(samples)
    rows = host.reshape(-1, _SAMPLES, side).mean(axis=1)
    return np.reshape(rows.reshape(-1, _SAMPLES).mean(axis=1), (len(images), 3, _CELLS, _CELLS))


def cuts(shown: Floats) -> list[int]:
    """The places of the thumbnails that begin a new shot."""
    is_cut = _changed(shown[1:], shown[:-1]).mean(axis=(1, 2)) > _CUT_SHARE
    return [int(place) + 1 for place in np.flatnonzero(is_cut)]


def changes_outside(shown: Floats, boxes: Floats, size: Size) -> bool:
    """Whether any thumbnail differs from the first one, away from those people's crops."""
    is_free = np.ones((_CELLS, _CELLS), bool)
    for box in boxes[:, :4].reshape(-1, 2, 2) * _CELLS / size:
        reach = (box[1] - box[0]) * CROP_PER_BOX / 2
        left, top = np.floor(box.mean(axis=0) - reach).clip(0).astype(int)
        right, bottom = np.ceil(box.mean(axis=0) + reach).clip(0).astype(int)
        is_free[top:bottom, left:right] = False
    return bool((_changed(shown[1:], shown[0]) & is_free).sum(axis=(1, 2)).max() >= _NEWCOMER_CELLS)


def _changed(first: Floats, second: Floats) -> NDArray[np.bool_]:
    changed: NDArray[np.bool_] = np.abs(first - second).max(axis=-3) > _CHANGED_LEVELS
    return changed

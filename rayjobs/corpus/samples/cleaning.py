"""Filling gaps, smoothing and normalising one person's (frames, points, 3). No score ever rises."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rayjobs.errors import UsageError
from rayjobs.people import CONFIDENT, LEFT_SHOULDER, RIGHT_SHOULDER, Floats
from rayjobs.pose.options import require_between

_Mask = NDArray[np.bool_]
_TINY = 1e-6


@dataclass(frozen=True)
class Cleaning:
    fill_gaps: int = 0
    smooth: int = 0
    normalize: str | None = None

    def __post_init__(self) -> None:
        require_between("fill_gaps", self.fill_gaps, 0, 10**6)
        require_between("smooth", self.smooth, 0, 999)
        if self.smooth and self.smooth % 2 == 0:
            raise UsageError(f"smooth must be odd, so that its window has a middle, not {self.smooth}")
        if self.normalize not in (None, "shoulders"):
            raise UsageError(f"normalize must be 'shoulders' or None, not {self.normalize!r}")

    def apply(self, pose: Floats, scores: Floats | None = None) -> Floats:
        """`pose` is contiguous, begins with the body if it is to be normalised, and is changed in place.

        Its `scores` save a copy, where the caller has them apart.
        """
        if not (self.fill_gaps or self.smooth or self.normalize):
            return pose
        scores = np.ascontiguousarray(pose[..., 2] if scores is None else scores)
        usable, placed = scores > CONFIDENT, scores > 0
        xy = pose[..., :2].transpose(2, 0, 1)
        if self.fill_gaps and not usable.all():
            filled = _fill(xy, usable, self.fill_gaps)
            pose[..., 2][filled], usable, placed = 0, usable | filled, placed | filled
        if self.smooth > 1:
            pose[..., 0], pose[..., 1] = _smoothed(np.ascontiguousarray(xy), usable, self.smooth // 2)
        if self.normalize:
            (x, y), unit = _frame_of_reference(xy, usable, placed)
            # By whole frames, since NumPy is several times slower along a short axis.
            steps = np.empty((2, *pose.shape[1:]), np.float32)
            steps[0], steps[1] = (x, y, 0), (1 / unit, 1 / unit, 1)
            pose -= steps[0]
            pose *= steps[1]
        if not placed.all():
            pose[~placed] = 0
        return pose


def _fill(xy: Floats, seen: _Mask, longest: int) -> _Mask:
    """Interpolate each point across short gaps that have a sighting on both sides."""
    count = len(seen)
    points, frames = np.nonzero(seen.T)
    steps = np.diff(frames)
    gaps = np.flatnonzero((steps > 1) & (steps <= longest + 1) & (np.diff(points) == 0))
    lengths = steps[gaps] - 1
    point, before, step = (values[gaps].repeat(lengths) for values in (points, frames, steps))
    into = np.arange(len(point)) - (lengths.cumsum() - lengths).repeat(lengths) + 1
    first, last = xy[:, before, point], xy[:, before + step, point]
    xy[:, before + into, point] = first + (last - first) * (into / step)
    filled = np.zeros((count, seen.shape[1]), bool)
    filled[before + into, point] = True
    return filled


def _smoothed(xy: Floats, usable: _Mask, radius: int) -> Floats:
    """Neighbours count only in pairs, one on each side, so that an end or a gap pulls no point aside."""
    total, count = xy.copy(), np.ones(usable.shape, np.float32)
    for k in range(1, min(radius, (len(usable) - 1) // 2) + 1):
        pair = (usable[: -2 * k] & usable[k:-k] & usable[2 * k :]).astype(np.float32)
        total[:, k:-k] += (xy[:, : -2 * k] + xy[:, 2 * k :]) * pair
        count[k:-k] += 2 * pair
    total /= count
    return total


def _frame_of_reference(xy: Floats, usable: _Mask, placed: _Mask) -> tuple[Floats, float]:
    """The shoulders' mean midpoint and distance; without shoulders, the points' own centre and spread."""
    both = usable[:, LEFT_SHOULDER] & usable[:, RIGHT_SHOULDER]
    left, right = xy[:, :, LEFT_SHOULDER], xy[:, :, RIGHT_SHOULDER]
    weights, (across, down) = both / np.float32(np.count_nonzero(both) or 1), left - right
    if (unit := float(np.hypot(across, down).dot(weights))) > _TINY:
        return (left + right).dot(weights) / 2, unit
    points = xy[:, usable if usable.any() else placed]
    if not points.size:
        return np.zeros(2, np.float32), 1.0
    spread = float(np.hypot(*points.std(axis=1)))
    return points.mean(axis=1), spread if spread > _TINY else 1.0

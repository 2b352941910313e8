"""Filling gaps, smoothing and normalising one person's (frames, points, 3). No score ever rises."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rayjobs.errors import UsageError
from rayjobs.people import CONFIDENT, LEFT_SHOULDER, RIGHT_SHOULDER, Floats
from rayjobs.pose.options import require_between

_Mask = NDArray[np.bool_]
_Places = NDArray[np.complex64]
"""(frames, points) of x + iy."""
_Shots = NDArray[np.intp] | None
"""Each frame's shot, if there are several."""
_TINY = 1e-6
_NEARLY_SEEN = 0.2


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

    def apply(
        self,
        xy: Floats,
        scores: Floats,
        pixel_ratio: float = 1.0,
        has_filled_points: bool = False,
        cuts: Sequence[int] = (),
    ) -> Floats:
        """Return a new (frames, points, 3). The points begin with the body if they are to be normalised.

        With `has_filled_points`, gaps were filled before, and a point with a place and the score 0 is one.
        `cuts` are the positions at which new shots begin. Nothing is filled or smoothed across one.
        """
        places = _as_complex(xy)
        if not (self.fill_gaps or self.smooth or self.normalize):
            return _pose(places, scores)
        usable, absent = scores > CONFIDENT, scores <= 0
        if has_filled_points:
            filled = absent & (places != 0)
            usable, absent = usable | filled, absent & ~filled
        shots = np.searchsorted(cuts, np.arange(len(places)), side="right") if len(cuts) else None
        if self.fill_gaps and not usable.all():
            places, filled = _filled(places, scores, usable, self.fill_gaps, shots)
            scores, usable, absent = np.where(filled, 0, scores), usable | filled, absent & ~filled
        if self.smooth > 1:
            places = _smoothed(places, usable, self.smooth // 2, shots)
        if self.normalize:
            if pixel_ratio != 1:  # to the shape in which the video is shown
                places = (places.real * pixel_ratio + 1j * places.imag).astype(np.complex64)
            origin, unit = _frame_of_reference(places, usable, absent)
            places = places - origin
            coordinates = places.view(np.float32)  # A complex product would take more steps.
            coordinates *= 1 / unit
        pose = _pose(places, scores)
        if np.count_nonzero(absent):
            pose[absent] = 0
        return pose

    def apply_reusing(
        self, pose: Floats, pixel_ratio: float, has_filled_points: bool, cuts: Sequence[int]
    ) -> Floats:
        """Return what `apply` does for a contiguous (frames, points, 3), which this may overwrite.

        Taking a pose apart and together again takes longer than reading it, so it is done only if needed.
        """
        if not (self.fill_gaps or self.smooth or self.normalize):
            return pose
        places = _as_complex(pose[..., :2])
        scores = pose[..., 2].copy()
        if self.fill_gaps or self.smooth or has_filled_points or pixel_ratio != 1:
            xy = places.copy()[..., None].view(np.float32)
            return self.apply(xy, scores, pixel_ratio, has_filled_points, cuts)
        absent = scores <= 0
        origin, unit = _frame_of_reference(places, scores > CONFIDENT, absent)
        # As one row a frame, since NumPy is several times slower along an axis of three.
        steps = np.array([[[origin.real, origin.imag, 0]], [[1 / unit, 1 / unit, 1]]], np.float32)
        shift, scale = steps.repeat(pose.shape[1], axis=1).reshape(2, -1)
        frames = pose.reshape(len(pose), -1)
        frames -= shift
        frames *= scale
        if np.count_nonzero(absent):
            pose[absent] = 0
        return pose


def has_place(pose: Floats, has_filled_points: bool) -> _Mask:
    """Return (frames, points): whether each point was measured or filled, and so is not missing."""
    is_placed: _Mask = pose[..., 2] > 0
    if has_filled_points:
        is_placed |= (pose[..., 0] != 0) | (pose[..., 1] != 0)
    return is_placed


def _as_complex(xy: Floats) -> _Places:
    """A view, since NumPy is several times slower along an axis of two."""
    return xy.view(np.complex64)[..., 0]


def _pose(places: _Places, scores: Floats) -> Floats:
    pose = np.empty((*scores.shape, 3), np.float32)
    _as_complex(pose[..., :2])[...], pose[..., 2] = places, scores
    return pose


def _filled(
    places: _Places, scores: Floats, seen: _Mask, longest: int, shots: _Shots
) -> tuple[_Places, _Mask]:
    """Interpolate each point across short gaps that have a sighting on both sides.

    A point that was nearly seen keeps its measured place if that is no further from the straight way than
    the way is long. Of the two, it is then the closer one on average, as the benchmark `filling` shows.
    """
    points, frames = np.nonzero(seen.T)
    steps = np.diff(frames)
    gaps = np.flatnonzero((steps > 1) & (steps <= longest + 1) & (np.diff(points) == 0))
    if shots is not None:
        gaps = gaps[shots[frames[gaps]] == shots[frames[gaps + 1]]]
    lengths = steps[gaps] - 1
    point, before, step = (values[gaps].repeat(lengths) for values in (points, frames, steps))
    into = np.arange(len(point)) - (lengths.cumsum() - lengths).repeat(lengths) + 1
    first, last = places[before, point], places[before + step, point]
    places, filled = places.copy(), np.zeros(seen.shape, bool)
    inside = before + into, point
    between = first + (last - first) * (into / step)
    is_good = (scores[inside] > _NEARLY_SEEN) & (np.abs(places[inside] - between) <= np.abs(last - first))
    places[inside] = np.where(is_good, places[inside], between)
    filled[inside] = True
    return places, filled


def _smoothed(places: _Places, usable: _Mask, radius: int, shots: _Shots) -> _Places:
    """Neighbours count only in pairs, one on each side, so that an end or a gap pulls no point aside."""
    total, count = places.copy(), np.ones(usable.shape, np.float32)
    for k in range(1, min(radius, (len(usable) - 1) // 2) + 1):
        pair = (usable[: -2 * k] & usable[k:-k] & usable[2 * k :]).astype(np.float32)
        if shots is not None:
            pair[shots[: -2 * k] != shots[2 * k :]] = 0
        total[k:-k] += (places[: -2 * k] + places[2 * k :]) * pair
        count[k:-k] += 2 * pair
    total *= 1 / count
    return total


def _frame_of_reference(places: _Places, usable: _Mask, absent: _Mask) -> tuple[complex, float]:
    """The shoulders' mean midpoint and distance; without shoulders, the points' own centre and spread."""
    both = usable[:, LEFT_SHOULDER] & usable[:, RIGHT_SHOULDER]
    left, right = places[:, LEFT_SHOULDER][both], places[:, RIGHT_SHOULDER][both]
    if (total := float(np.add.reduce(np.abs(left - right)))) > _TINY * len(left):
        return complex(np.add.reduce(left + right)) / (2 * len(left)), total / len(left)
    points = places[usable if usable.any() else ~absent]
    if not points.size:
        return 0, 1.0
    spread = float(points.std())
    return complex(points.mean()), spread if spread > _TINY else 1.0

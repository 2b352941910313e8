"""Which points a sample has and how they are placed: a subset, hands about their wrists, the mirror image."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np

from rayjobs.corpus.samples.cleaning import has_place
from rayjobs.corpus.samples.sources import Preparation, points_of
from rayjobs.errors import UsageError
from rayjobs.people import FACE, LEFT_HAND, NAMES, PARTS, POINT_COUNT, RIGHT_HAND, Floats
from rayjobs.settings import suggestion

Points = str | Sequence[int | str]

_UNI_SIGN_BODY = (0, *range(3, 11))
_UNI_SIGN_FACE = (*range(23, 40, 2), *range(83, 91), 53)  # half of the jaw, the inner lips, the nose's tip
_NAMED = {
    **{name: [point] for point, name in enumerate(NAMES)},
    **{name: points_of([name]) for name in PARTS},
    "uni-sign": [*_UNI_SIGN_BODY, *points_of(["left_hand", "right_hand"]), *_UNI_SIGN_FACE],
}
# Each run of the 68 face points is reversed by a mirror.
_FACE_RUNS = (
    range(17),  # the jaw
    range(17, 27),  # the brows
    range(31, 36),  # the nostrils
    (36, 37, 38, 39, 42, 43, 44, 45),  # the eyes' corners and upper lids
    (40, 41, 46, 47),  # their lower lids
    range(48, 55),  # the lips' outer edges
    range(55, 60),
    range(60, 65),  # their inner edges
    range(65, 68),
)


def _counterparts() -> list[int]:
    """Return, for each of the 133 points, the one that it becomes in a mirror."""
    other_side = {"left": "right", "right": "left"}
    counterparts = []
    for name in NAMES:
        side, mark, joint = name.partition("_")
        counterparts.append(NAMES.index(other_side.get(side, side) + mark + joint))
    for run in _FACE_RUNS:
        for point, other in zip(run, reversed(run), strict=True):
            counterparts[FACE.start + point] = FACE.start + other
    return counterparts


_COUNTERPARTS = _counterparts()


def numbers_of(points: Points) -> list[int]:
    """Return the places among the 133 of these numbers and names."""
    listed = [name.strip() for name in points.split(",")] if isinstance(points, str) else points
    numbers = []
    for point in listed:
        if isinstance(point, str):
            if point not in _NAMED:
                raise UsageError(f"there is no point '{point}'{suggestion(point, _NAMED)}")
            numbers += _NAMED[point]
        elif isinstance(point, Integral) and not isinstance(point, bool) and 0 <= point < POINT_COUNT:
            numbers.append(int(point))
        else:
            raise UsageError(f"a point is a name or a number from 0 to {POINT_COUNT - 1}, not {point!r}")
    if not numbers:
        raise UsageError("points is empty; leave it out to get them all")
    return numbers


class Arrangement:
    """Makes the points that were asked for from those that a source gives."""

    def __init__(
        self, given: Preparation, wanted: list[int] | None, relative_hands: bool, may_flip: bool
    ) -> None:
        held = points_of(given.parts)
        wanted = wanted or held
        self._cleaning = given.cleaning
        self._plain = _places_in(held, wanted, "points")
        # Left hands alone are flipped too: they are then the right hands' mirror images.
        counterparts = [_COUNTERPARTS[point] for point in wanted]
        self._mirrored = _places_in(held, counterparts, "flip") if may_flip else []
        hands = [hand for hand in (LEFT_HAND, RIGHT_HAND) if relative_hands and hand.start in held]
        self._hands = [slice(held.index(hand.start), held.index(hand.stop - 1) + 1) for hand in hands]
        self._is_relative = np.array([relative_hands and point >= LEFT_HAND.start for point in wanted])

    def apply(self, pose: Floats, width: int, flips: bool) -> Floats:
        """Return the wanted points of a (frames, points, 3), which this may overwrite."""
        for hand in self._hands:
            self._subtract_wrist(pose[:, hand])
        pose = pose.take(self._mirrored if flips else self._plain, axis=1)
        if flips:
            # Pixels' centres are whole numbers, so the first and the last column change places.
            span = 0 if self._cleaning.normalize else width - 1
            spans = np.where(self._is_relative, 0, span).astype(np.float32)
            x, y, scores = pose.transpose(2, 0, 1)
            x[...] = np.where((x != 0) | (y != 0) | (scores != 0), spans - x, 0)
        return pose

    def _subtract_wrist(self, hand: Floats) -> None:
        """The wrist is the hand's own first point. Without it, no point of the hand has a place."""
        is_placed = has_place(hand, bool(self._cleaning.fill_gaps))
        hand[..., :2] -= hand[:, :1, :2].copy()
        hand[~(is_placed & is_placed[:, :1])] = 0


def _places_in(held: list[int], points: list[int], option: str) -> list[int]:
    lacking = [point for point in points if point not in held]
    if lacking:
        raise UsageError(
            f"{option} needs {NAMES[lacking[0]]}, which is not among the parts that were exported; "
            "export the dataset again"
        )
    return [held.index(point) for point in points]

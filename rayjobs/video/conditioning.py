"""The drawings on which pose-guided video models were trained, to the pixel."""

import colorsys
import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from rayjobs.errors import UsageError
from rayjobs.people import CONFIDENT, FACE, HAND_LIMBS, LEFT_HAND, POINT_COUNT, RIGHT_HAND, People
from rayjobs.settings import suggestion

Image = NDArray[np.uint8]
_Values = NDArray[np.float64]
_Colour = Sequence[float]

# OpenPose's 18 joints and Wan's two toes. Each is the midpoint of two of our points.
_JOINTS = (
    [0, 5, 6, 8, 10, 5, 7, 9, 12, 14, 16, 11, 13, 15, 2, 1, 4, 3, 17, 20],
    [0, 6, 6, 8, 10, 5, 7, 9, 12, 14, 16, 11, 13, 15, 2, 1, 4, 3, 18, 21],
)
_NECK, _OPENPOSE_JOINTS = 1, 18
_CHAINS = (1, 2), (1, 5), (2, 3, 4), (5, 6, 7), (1, 8, 9, 10), (1, 11, 12, 13), (1, 0, 14, 16), (0, 15, 17)
_LIMBS = [pair for chain in _CHAINS for pair in pairwise(chain)]
_TOE_LIMBS = [(13, 18), (10, 19)]
_HUES = [[round(255 * level) for level in colorsys.hsv_to_rgb(joint / 18, 1, 1)] for joint in range(18)]
_JOINT_COLOURS = [*_HUES, [200, 200, 0], [100, 100, 0]]
_FINGER_COLOURS = [colorsys.hsv_to_rgb(edge / len(HAND_LIMBS), 1, 1) for edge in range(len(HAND_LIMBS))]
_LIMB_SHADE = 0.6
_MIMICMOTION_SIDE = 2160
_WAN_CONFIDENT = 0.5
LEAST_DRAWN = {"wan": _WAN_CONFIDENT}
"""The score that a style needs, where it leaves out points that count as seen."""
_MAX_SIDE, _FARTHEST = 8192, 2**15 - 1


def draw(frame: People | NDArray[Any], size: tuple[int, int], style: str = "dwpose") -> Image:
    """A frame's people on black, as (height, width, 3) RGB. `size` is (width, height).

    A frame of `rayjobs.load` is stretched from its video's size. An Estimator's people, or an array of
    (133, 3) or (people, 133, 3), are taken to be in the picture's own pixels.
    """
    if style not in STYLES:
        raise UsageError(f"there is no style '{style}'{suggestion(style, STYLES)}")
    if len(size) != 2 or not all(1 <= side <= _MAX_SIDE and side == int(side) for side in size):
        raise UsageError(f"the size must be a width and a height from 1 to {_MAX_SIDE}, not {size}")
    if isinstance(frame, People):
        points, scores = frame.keypoints.astype(np.float64), frame.scores.astype(np.float64)
        points *= np.divide(size, getattr(frame, "video_size", None) or size)
    else:
        rows = rows_of(frame)
        points, scores = rows[..., :2], rows[..., 2]
    # OpenCV's integers would overflow on a point that is absurdly far.
    is_wild = ~((np.abs(points) < _FARTHEST).all(axis=-1) & np.isfinite(scores))
    points[is_wild], scores[is_wild] = 0, 0
    return STYLES[style](points, scores, int(size[0]), int(size[1]))


def rows_of(frame: NDArray[Any]) -> _Values:
    """A copy of one person's points, or of several people's, as (people, 133, 3)."""
    if isinstance(frame, Iterable) and any(isinstance(one, People) for one in frame):
        raise UsageError("these are the people of several frames; draw one frame at a time")
    if np.shape(frame)[-2:] != (POINT_COUNT, 3):
        raise UsageError(f"a frame to draw has {POINT_COUNT} points of x, y and score, not {np.shape(frame)}")
    return np.array(frame, np.float64).reshape(-1, POINT_COUNT, 3)


def _dwpose(points: _Values, scores: _Values, width: int, height: int) -> Image:
    return _openpose(points, (scores > CONFIDENT).astype(np.float64), width, height, fades=False)


def _mimicmotion(points: _Values, scores: _Values, width: int, height: int) -> Image:
    scale = min(_MIMICMOTION_SIDE / min(width, height), 2 * _MAX_SIDE / max(width, height))
    large = int(width * scale), int(height * scale)
    canvas = _openpose(points * np.divide(large, (width, height)), scores, *large, fades=True)
    return np.asarray(cv2.cvtColor(cv2.resize(canvas, (width, height)), cv2.COLOR_BGR2RGB), np.uint8)


def _openpose(points: _Values, levels: _Values, width: int, height: int, fades: bool) -> Image:
    """`levels` dim the colours. Where it `fades`, a hand or a face is drawn however dim it is."""
    canvas = np.zeros((height, width, 3), np.uint8)
    joints, joint_levels = (values[:, :_OPENPOSE_JOINTS] for values in _joints(points, levels))
    joint_levels[:, _NECK] = (levels[:, [5, 6]] > CONFIDENT).all(axis=1)
    _body(canvas, joints, np.where(joint_levels > CONFIDENT, joint_levels, 0), _LIMBS, 4)
    places, shown = _pixels(points, np.ones_like(levels, bool) if fades else levels > 0), levels.tolist()
    for hand in (LEFT_HAND, RIGHT_HAND):
        for own, own_levels in zip(places, shown, strict=True):
            _hand(canvas, own[hand], own_levels[hand], 2, 4)
    for own, own_levels in zip(places, shown, strict=True):
        for place, level in zip(own[FACE], own_levels[FACE], strict=True):
            if place:
                cv2.circle(canvas, place, 3, (int(level * 255),) * 3, cv2.FILLED)
    return canvas


def _wan(points: _Values, scores: _Values, width: int, height: int) -> Image:
    canvas, stroke = np.zeros((height, width, 3), np.uint8), max(min(width, height) // 200 - 1, 1)
    joints, joint_scores = _joints(points, scores)
    for person, places in enumerate(_pixels(points, scores >= _WAN_CONFIDENT)):
        levels = (joint_scores[[person]] >= _WAN_CONFIDENT).astype(np.float64)
        _body(canvas, joints[[person]], levels, _LIMBS + _TOE_LIMBS, stroke)
        for hand in (places[LEFT_HAND], places[RIGHT_HAND]):
            _hand(canvas, hand, [1.0] * len(hand), max(stroke // 2, 1), max(stroke // 2, 1))
    return canvas


STYLES: dict[str, Callable[[_Values, _Values, int, int], Image]] = {
    "dwpose": _dwpose,
    "mimicmotion": _mimicmotion,
    "wan": _wan,
}


def _joints(points: _Values, scores: _Values) -> tuple[_Values, _Values]:
    one, other = _JOINTS
    return (points[:, one] + points[:, other]) / 2, (scores[:, one] + scores[:, other]) / 2


def _pixels(points: _Values, wanted: NDArray[np.bool_]) -> list[list[Any]]:
    """Each point's pixel, or None. The originals leave out the first row and column too."""
    whole = points.astype(int)
    shown = (wanted & (whole > 0).all(axis=-1)).tolist()
    return [
        [place if is_shown else None for place, is_shown in zip(own, own_shown, strict=True)]
        for own, own_shown in zip(whole.tolist(), shown, strict=True)
    ]


def _body(canvas: Image, joints: _Values, levels: _Values, limbs: list[tuple[int, int]], stroke: int) -> None:
    """Each limb for all people before the next, and then the joints. A level of 0 hides one."""
    people = list(zip(joints.tolist(), levels.tolist(), strict=True))
    for (a, b), colour in zip(limbs, _JOINT_COLOURS, strict=False):
        for places, own in people:
            if level := own[a] * own[b]:
                (x0, y0), (x1, y1) = places[a], places[b]
                centre, axes = (
                    (int((x0 + x1) / 2), int((y0 + y1) / 2)),
                    (int(math.hypot(x0 - x1, y0 - y1) / 2), stroke),
                )
                outline: Any = cv2.ellipse2Poly(
                    centre, axes, int(math.degrees(math.atan2(y0 - y1, x0 - x1))), 0, 360, 1
                )
                cv2.fillConvexPoly(canvas, outline, _dimmed(_dimmed(colour, level), _LIMB_SHADE))
    for joint, colour in enumerate(_JOINT_COLOURS[: joints.shape[1]]):
        for places, own in people:
            if own[joint]:
                cv2.circle(
                    canvas, [*map(int, places[joint])], stroke, _dimmed(colour, own[joint]), cv2.FILLED
                )


def _hand(canvas: Image, places: list[Any], levels: list[float], width: int, radius: int) -> None:
    for (a, b), (red, green, blue) in zip(HAND_LIMBS, _FINGER_COLOURS, strict=True):
        if places[a] and places[b]:
            level = int(levels[a] * levels[b] * 255)
            cv2.line(canvas, places[a], places[b], (red * level, green * level, blue * level), width)
    for place, own in zip(places, levels, strict=True):
        if place:
            cv2.circle(canvas, place, radius, (0, 0, int(own * 255)), cv2.FILLED)


def _dimmed(colour: _Colour, level: float) -> _Colour:
    return colour if level == 1 else [min(int(channel * level), 255) for channel in colour]

"""Skeletons on pictures. Strokes grow with the person, and each track has its own colour."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from rayjobs.people import (
    BODY_LIMBS,
    CONFIDENT,
    FACE,
    FEET,
    FOOT_LIMBS,
    HAND_LIMBS,
    LEFT_HAND,
    RIGHT_HAND,
    Floats,
    People,
)

Colour = tuple[int, int, int]
Limb = tuple[int, int]

TRACK_COLOURS: tuple[Colour, ...] = (
    (0, 200, 255),
    (255, 150, 30),
    (120, 230, 70),
    (255, 90, 190),
    (255, 225, 50),
    (165, 125, 255),
    (255, 80, 80),
    (40, 235, 185),
)
_FINGER_COLOURS = ((255, 105, 97), (255, 200, 60), (125, 235, 110), (90, 190, 255), (220, 140, 255))
_WHITE, _EDGE = (255, 255, 255), (16, 16, 20)
_FRACTION_BITS = 4  # without them, slow movement shows as steps of a pixel

# Jaw, brows, bridge and base of the nose; then the loops: eyes, outer and inner lips.
_FACE_LINES = (range(17), range(17, 22), range(22, 27), range(27, 31), range(31, 36))
_FACE_LOOPS = (range(36, 42), range(42, 48), range(48, 60), range(60, 68))
_FACE_LIMBS = tuple(
    (FACE.start + a, FACE.start + b)
    for line in (*_FACE_LINES, *([*loop, loop[0]] for loop in _FACE_LOOPS))
    for a, b in pairwise(line)
)
_HEAD_POINTS = 5


def draw_skeletons(
    image: NDArray[np.uint8], people: People, track_ids: Iterable[int] | None = None
) -> NDArray[np.uint8]:
    """A copy of the RGB `image` with the people's seen points. Without ids, colours go by row."""
    canvas = np.array(image, order="C")
    ids = range(len(people)) if track_ids is None else track_ids
    for keypoints, scores, box, track in zip(people.keypoints, people.scores, people.boxes, ids, strict=True):
        _Figure(canvas, keypoints, scores, box).draw(TRACK_COLOURS[track % len(TRACK_COLOURS)])
    return canvas


class _Figure:
    def __init__(self, canvas: NDArray[np.uint8], keypoints: Floats, scores: Floats, box: Floats) -> None:
        self._canvas = canvas
        picture = math.hypot(*canvas.shape[:2])
        # Far points are left out, as OpenCV's fixed-point arithmetic would overflow on them.
        seen = (scores > CONFIDENT) & (np.abs(keypoints) < min(2 * picture, 2**15 - 1)).all(axis=1)
        fixed = np.round(keypoints[seen] * 2**_FRACTION_BITS).astype(int).tolist()
        self._points = dict(zip(np.flatnonzero(seen).tolist(), fixed, strict=True))
        person = math.dist(*np.nan_to_num(box).reshape(2, 2))
        self._stroke = max(1.0, math.sqrt(min(person, picture) * picture) / 170)

    def draw(self, colour: Colour) -> None:
        stroke = self._stroke
        # Where the face is drawn, the body's five head points would only cross it out.
        has_face = sum(FACE.start <= point < FACE.stop for point in self._points) > len(_FACE_LIMBS) / 2
        first = _HEAD_POINTS if has_face else 0
        body = [limb for limb in (*BODY_LIMBS, *FOOT_LIMBS) if min(limb) >= first]
        self._lines(body, _EDGE, stroke * 1.5)
        self._lines(body, colour, stroke)
        self._dots(range(first, FEET.start), colour, stroke * 1.15)
        self._dots(range(first, FEET.start), _WHITE, stroke * 0.6)
        self._lines(_FACE_LIMBS, _WHITE, stroke * 0.25)
        for hand in (LEFT_HAND, RIGHT_HAND):
            limbs = [(hand.start + a, hand.start + b) for a, b in HAND_LIMBS]
            for finger, finger_colour in enumerate(_FINGER_COLOURS):
                self._lines(limbs[4 * finger : 4 * finger + 4], finger_colour, stroke * 0.45)
            self._dots(range(hand.start, hand.stop), _WHITE, stroke * 0.3)

    def _lines(self, limbs: Sequence[Limb], colour: Colour, width: float) -> None:
        points, thickness = self._points, max(1, round(width))
        for a, b in limbs:
            if a in points and b in points:
                cv2.line(self._canvas, points[a], points[b], colour, thickness, cv2.LINE_AA, _FRACTION_BITS)

    def _dots(self, numbers: range, colour: Colour, radius: float) -> None:
        fixed_radius = round(radius * 2**_FRACTION_BITS)
        for point in filter(None, map(self._points.get, numbers)):
            cv2.circle(self._canvas, point, fixed_radius, colour, cv2.FILLED, cv2.LINE_AA, _FRACTION_BITS)

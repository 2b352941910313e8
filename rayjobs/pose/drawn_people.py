"""Drawn pictures in which trained networks find people, for warming them up and checking them."""

from itertools import pairwise

import cv2
import numpy as np

from rayjobs.pose.ops.operations import Image

NEAR_BOX = (120, 24, 400, 494)
"""Around the near person of picture 0."""

_Colour = tuple[int, int, int]

_SKIN, _NOSE, _LIPS, _EYE = (214, 160, 128), (180, 122, 96), (160, 78, 74), (235, 232, 228)
_HAIR, _TROUSERS, _SHOES = (52, 36, 26), (48, 58, 92), (35, 32, 32)
_FINGERTIPS = (20.3, 18), (22.6, 13.6), (24.8, 12.6), (27, 13.3), (28.8, 15.2)


def drawn_people(number: int) -> Image:
    """896x512: a near person and a far one, who stand a little differently in each picture."""
    wall = np.linspace((190, 186, 176), (120, 112, 100), 512).astype(np.uint8)
    image = wall[:, None].repeat(896, axis=1)
    _DrawnPerson(image, 260 + 20 * number, 24, 470, lean=0.02 * number).draw(shirt=(170, 40, 44))
    _DrawnPerson(image, 660 - 30 * number, 190, 300, lean=-0.03 * number).draw(shirt=(60, 110, 70))
    grain = np.random.default_rng(number).normal(0, 3, image.shape)
    return np.asarray((cv2.GaussianBlur(image, (0, 0), 1) + grain).clip(0, 255), np.uint8)


class _DrawnPerson:
    """Lengths are hundredths of its height, from the top of its head."""

    def __init__(self, image: Image, x: int, top: int, height: int, lean: float) -> None:
        self._image, self._x, self._top, self._unit, self._lean = image, x, top, height / 100, lean

    def draw(self, shirt: _Colour) -> None:
        self._limb(_SKIN, 5, (0, 12), (0, 19))
        for side in (-1, 1):
            self._limb(_TROUSERS, 7.5, (4.5 * side, 52), (6 * side, 73), (7 * side, 94))
            self._oval(_SHOES, 8 * side, 98, 4, 2)
        torso = [self._at(*corner) for corner in ((-3, 17), (3, 17), (11, 19), (9, 52), (-9, 52), (-11, 19))]
        cv2.fillConvexPoly(self._image, np.array(torso), shirt, cv2.LINE_AA)
        self._oval(_HAIR, 0, 5.5, 5.4, 5.5)
        self._oval(_SKIN, 0, 8.6, 4.7, 6)
        self._oval(_NOSE, 0, 9.9, 0.8, 0.45)
        self._oval(_LIPS, 0, 11.9, 1.6, 0.45)
        for side in (-1, 1):
            self._oval(_EYE, 2 * side, 7.4, 1, 0.5)
            self._oval(_HAIR, 2 * side, 7.4, 0.5, 0.5)
            self._limb(_HAIR, 0.35, (side, 6.1), (3.2 * side, 6.1))
            self._limb(_SKIN, 4, (17 * side, 35), (24 * side, 24))
            self._limb(shirt, 5.5, (10 * side, 21), (16 * side, 34))
            self._oval(_SKIN, 25 * side, 20.5, 2.5, 3)
            for x, y in _FINGERTIPS:
                self._limb(_SKIN, 1.1, ((25 + x) / 2 * side, 19.5), (x * side, y))

    def _at(self, x: float, y: float) -> tuple[int, int]:
        return round(self._x + (x + self._lean * (100 - y)) * self._unit), round(self._top + y * self._unit)

    def _pixels(self, length: float) -> int:
        return max(1, round(length * self._unit))

    def _limb(self, colour: _Colour, width: float, *joints: tuple[float, float]) -> None:
        for start, end in pairwise(joints):
            cv2.line(self._image, self._at(*start), self._at(*end), colour, self._pixels(width), cv2.LINE_AA)

    def _oval(self, colour: _Colour, x: float, y: float, *radii: float) -> None:
        axes = [*map(self._pixels, radii)]
        cv2.ellipse(self._image, self._at(x, y), axes, 0, 0, 360, colour, cv2.FILLED, cv2.LINE_AA)

"""The words on an overlay: each track's id, the frame's number and time, and a mark after a cut."""

import math
from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

from rayjobs.people import Floats
from rayjobs.video.draw import TRACK_COLOURS, Colour

CUT_COLOUR: Colour = (225, 30, 45)
_WHITE: Colour = (255, 255, 255)
_DARK: Colour = (16, 16, 20)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_LEAST_TEXT_PX = 9


def label_tracks(canvas: NDArray[np.uint8], boxes: Floats, track_ids: Iterable[int]) -> None:
    """Write each id above its person, in the track's colour. It stays inside the picture."""
    for box, track in zip(np.nan_to_num(boxes).tolist(), track_ids, strict=True):
        left, top, right, _ = box
        tag = _tag(canvas, str(track), _DARK, TRACK_COLOURS[track % len(TRACK_COLOURS)])
        _paste(canvas, tag, (left + right - tag.shape[1]) / 2, top - tag.shape[0])


def label_frame(canvas: NDArray[np.uint8], number: int, time_s: float) -> None:
    """In the upper left corner, since a paused player's controls cover the lower edge."""
    _paste(canvas, _tag(canvas, f"frame {number}   {time_s:.2f} s", _WHITE, _DARK), 0, 0)


def label_cut(canvas: NDArray[np.uint8], number: int) -> None:
    """In the upper right corner. `number` is the new shot's first frame."""
    _paste(canvas, _tag(canvas, f"cut at {number}", _WHITE, CUT_COLOUR), canvas.shape[1], 0)


def _tag(canvas: NDArray[np.uint8], text: str, ink: Colour, ground: Colour) -> NDArray[np.uint8]:
    """The text on a rectangle, at a size that suits the canvas."""
    height = max(_LEAST_TEXT_PX, round(math.hypot(*canvas.shape[:2]) / 55))
    margin = height // 3
    weight = max(1, height // 12)
    scale = cv2.getFontScaleFromHeight(_FONT, height, weight)
    (width, height), _ = cv2.getTextSize(text, _FONT, scale, weight)
    tag = np.full((height + 2 * margin, width + 2 * margin, 3), ground, np.uint8)
    cv2.putText(tag, text, (margin, margin + height), _FONT, scale, ink, weight, cv2.LINE_AA)
    return tag


def _paste(canvas: NDArray[np.uint8], tag: NDArray[np.uint8], left: float, top: float) -> None:
    """As near to that place as the tag can be without leaving the canvas."""
    tag = tag[: canvas.shape[0], : canvas.shape[1]]
    height, width = tag.shape[:2]
    x = round(min(max(left, 0), canvas.shape[1] - width))
    y = round(min(max(top, 0), canvas.shape[0] - height))
    canvas[y : y + height, x : x + width] = tag

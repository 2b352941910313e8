"""The small pictures by which results show themselves in a notebook.

OpenCV is imported on use, since an environment that only reads results may lack it.
"""

from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

from rayjobs.people import CONFIDENT, Floats, People

Image = NDArray[np.uint8]
Size = tuple[int, int]

LONG_SIDE = 640
TILE_SIDE = 320
_SHEET_WIDTH = 1150
_CAPTION_HEIGHT = 22
_GAP = 4
_GREY = 60


def png_of(make: Callable[[], Image]) -> bytes | None:
    """None without OpenCV, so that Jupyter shows the text alone."""
    if not find_spec("cv2"):
        return None
    import cv2

    return cv2.imencode(".png", np.ascontiguousarray(make()[..., ::-1]))[1].tobytes()


def as_jpeg(image: Image) -> bytes:
    import cv2

    height, width = image.shape[:2]
    small = cv2.resize(image, fitted((width, height), LONG_SIDE), interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", np.ascontiguousarray(small[..., ::-1]))[1].tobytes()


def from_jpeg(data: bytes) -> Image:
    import cv2

    return np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR), np.uint8)[..., ::-1]


def fitted(size: Size, long_side: int, pixel_ratio: float = 1.0) -> Size:
    """The shape in which a picture is shown, with that longer side."""
    width = size[0] * pixel_ratio
    scale = long_side / max(width, size[1])
    return max(round(width * scale), 1), max(round(size[1] * scale), 1)


def black(size: Size) -> Image:
    return np.zeros((size[1], size[0], 3), np.uint8)


def skeletons(people: People, size: Size, on: Image | None, track_ids: Iterable[int] | None = None) -> Image:
    """People of a picture of `size`, on a scaled copy of that picture, or else on black."""
    from rayjobs.video.draw import draw_skeletons

    canvas = black(fitted(size, LONG_SIDE)) if on is None else on
    scales = np.divide(canvas.shape[1::-1], size).astype(np.float32)
    return draw_skeletons(canvas, people.scaled(scales), track_ids)


def lone_figure(pose: Floats, side: int) -> Image:
    """(133, 3) points in any units, fitted into a black square."""
    from rayjobs.video.draw import draw_skeletons

    seen = pose[pose[:, 2] > CONFIDENT, :2]
    if not len(seen):
        return black((side, side))
    low = seen.min(axis=0)
    high = seen.max(axis=0)
    scale = 0.85 * side / max(float((high - low).max()), 1e-6)
    keypoints = (pose[:, :2] - (low + high) / 2) * scale + side / 2
    box = np.array([[0, 0, side, side]], np.float32)
    person = People(keypoints[None], pose[None, :, 2], box, np.ones(1, np.float32))
    return draw_skeletons(black((side, side)), person)


def sheet(tiles: Sequence[tuple[Image, str]]) -> Image:
    """Pictures of one size in rows, each with its caption below it."""
    import cv2

    height, width = tiles[0][0].shape[:2]
    step_x = width + _GAP
    step_y = height + _CAPTION_HEIGHT
    rows = -(-len(tiles) // max(_SHEET_WIDTH // step_x, 1))
    columns = -(-len(tiles) // rows)
    canvas = np.full((rows * step_y, columns * step_x - _GAP, 3), _GREY, np.uint8)
    for place, (image, caption) in enumerate(tiles):
        left = place % columns * step_x
        top = place // columns * step_y
        canvas[top : top + height, left : left + width] = image
        label = np.full((_CAPTION_HEIGHT, width, 3), _GREY, np.uint8)
        text = caption.encode("ascii", "replace").decode()  # OpenCV 4 has no other letters.
        cv2.putText(label, text, (4, 15), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255), 1, cv2.LINE_AA)
        canvas[top + height : top + step_y, left : left + width] = label
    return canvas


def spread(count: int, most: int) -> list[int]:
    """Up to `most` positions below `count`, evenly from the first to the last."""
    return [round(place) for place in np.linspace(0, count - 1, min(count, most))]

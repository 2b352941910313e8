"""`rayjobs.draw`: skeletons on a picture, or a conditioning drawing on black."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayjobs.errors import UsageError
from rayjobs.people import CONFIDENT, People
from rayjobs.video import conditioning
from rayjobs.video.draw import draw_skeletons
from rayjobs.video.images import AnyImage, as_rgb

_SAME_SHAPE = 0.03
"""A scaled picture's sides are rounded, often to a multiple of 8 or 16."""


def draw(
    frame: People | NDArray[Any],
    size: tuple[int, int] | None = None,
    style: str | None = None,
    *,
    on: "AnyImage | None" = None,
) -> NDArray[np.uint8]:
    """Draw people on a picture, or on black as a pose-guided model expects them.

    Args:
        frame: An Estimator's `People`, a `Frame`, or an array of (133, 3) or (people, 133, 3): x, y and
            score.
        size: The (width, height) of a drawing on black. A `Frame` is stretched to it from its video's size,
            while other people are taken to be in its pixels. By default it is the size of the picture or the
            video that they were found in.
        style: "dwpose", "mimicmotion" or "wan", for the drawings on which those models were trained. On black
            the default is "dwpose". On a picture it is rayjobs's own skeletons, with a colour for each track.
        on: The picture to draw on: a path, a PIL image or an RGB array, read as an `Estimator` reads it. It
            may be a scaled copy of the one that the people were found in. It is not changed.

    Returns:
        A new array of (height, width, 3) uint8 RGB. `PIL.Image.fromarray` shows it or saves it.

    Raises:
        RayjobsError: The picture can't be read, or has another shape than the one the people were found in.

    Example:
        >>> people = model("photo.jpg")
        >>> rayjobs.draw(people, on="photo.jpg").shape
        (480, 270, 3)
        >>> rayjobs.draw(rayjobs.load("dataset/walk").frame(1), (576, 1024), style="wan").shape
        (1024, 576, 3)
    """
    own_size = getattr(frame, "video_size", None) or getattr(frame, "image_size", None)
    if size is not None and np.shape(size) != (2,):
        raise UsageError("the size must be a width and a height; a picture to draw on goes in as on=...")
    if on is None:
        size = own_size if size is None else size
        if size is None:
            raise UsageError("give a size, as (width, height), or a picture to draw on, as on=...")
        return conditioning.draw(frame, size, "dwpose" if style is None else style)
    if size is not None:
        raise UsageError("give a size or on=, not both: the drawing has the size of the picture")
    image = as_rgb(on)
    size = image.shape[1], image.shape[0]
    people = _people_of(frame).scaled(_scales(frame, own_size or size, size))
    if style is None:
        return draw_skeletons(image, people, getattr(frame, "track_id", None))
    drawing = conditioning.draw(people, size, style)
    return np.where(drawing.any(axis=-1, keepdims=True), drawing, image)


def _scales(frame: object, found_in: tuple[int, int], size: tuple[int, int]) -> NDArray[np.float32]:
    """Refuses a picture that is turned, cropped or padded, on which the skeletons would miss their people."""
    scales: NDArray[np.float32] = np.divide(size, found_in).astype(np.float32)
    meta = getattr(frame, "meta", None)
    stretches = (1.0, meta.pixel_ratio) if meta else (1.0,)
    if not any(math.isclose(scales[0] / scales[1], one, rel_tol=_SAME_SHAPE) for one in stretches):
        raise UsageError(
            f"the people were found in a picture of {found_in[0]}x{found_in[1]}, and this one is "
            f"{size[0]}x{size[1]}; draw on the same picture, or on a copy that is scaled evenly"
        )
    return scales


def _people_of(frame: People | NDArray[Any]) -> People:
    if isinstance(frame, People):
        return frame
    rows = conditioning.rows_of(frame).astype(np.float32)
    boxes = np.zeros((len(rows), 4), np.float32)  # They decide how thick the strokes are.
    for box, row in zip(boxes, rows, strict=True):
        seen = row[row[:, 2] > CONFIDENT, :2]
        if len(seen):
            box[:] = [*seen.min(axis=0), *seen.max(axis=0)]
    return People(rows[..., :2], rows[..., 2], boxes, np.ones(len(rows), np.float32))

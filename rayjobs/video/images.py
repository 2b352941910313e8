"""The pictures that Python's callers bring, and the people that a model finds in one."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rayjobs.errors import UsageError
from rayjobs.files import is_video_name, refuse_url
from rayjobs.people import People
from rayjobs.video.previews import as_jpeg, from_jpeg, png_of, skeletons

if TYPE_CHECKING:  # An environment that only reads results has no Pillow.
    from PIL.Image import Image as PilImage

AnyImage: TypeAlias = "str | os.PathLike[str] | PilImage | NDArray[Any]"


def is_one_image(given: object) -> bool:
    """Otherwise it is a collection of them."""
    if isinstance(given, np.ndarray):
        return given.ndim != 4 and not (given.ndim == 1 and given.dtype.kind in "OU")
    return isinstance(given, str | bytes | os.PathLike) or not isinstance(given, Iterable)


def as_rgb(image: object) -> NDArray[np.uint8]:
    """An upright (height, width, 3) array, which may be the very one that was given."""
    if isinstance(image, np.ndarray):
        return _array_as_rgb(image)
    if isinstance(image, str | os.PathLike):
        return _read(Path(image).expanduser())
    if "PIL.Image" in sys.modules and isinstance(image, sys.modules["PIL.Image"].Image):
        from rayjobs.video.stills import opened_as_rgb

        return opened_as_rgb(image)
    raise UsageError(f"a picture must be a path, a PIL image or a NumPy array, not {type(image).__name__}")


def _read(path: Path) -> NDArray[np.uint8]:
    from rayjobs.video.stills import read_image

    refuse_url(path)
    if is_video_name(path.name) and path.suffix.lower() != ".gif":
        raise UsageError(f"{path}: this is a video, not a picture; `Estimator.video` takes a video")
    return np.asarray(read_image(path, path).to_ndarray(), np.uint8)


def _array_as_rgb(array: NDArray[Any]) -> NDArray[np.uint8]:
    """By the rules for files: grey fills all channels, alpha is dropped, and 16 bits keep their upper 8."""
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise UsageError(f"a picture must be (height, width, 3) RGB, or grey or RGBA, not {array.shape}")
    if pixels.dtype.kind != "u" or pixels.itemsize > 2:
        # Floats may run to 1 or to 255.
        raise UsageError(f"a picture must be uint8 or uint16, not {array.dtype}; scale it to 0..255 as uint8")
    if pixels.itemsize == 2:
        pixels = (pixels >> 8).astype(np.uint8)
    if pixels.shape[2] == 1:
        return pixels.repeat(3, axis=2)
    return pixels[..., :3]


@dataclass(frozen=True, eq=False, repr=False)
class PeopleInImage(People):
    """An Estimator's result. It keeps no more of its picture than a small JPEG, since loops keep many."""

    image_size: tuple[int, int]
    preview: bytes | None = None

    @staticmethod
    def of(people: People, size: tuple[int, int], shown_on: NDArray[np.uint8] | None = None) -> People:
        preview = None if shown_on is None else as_jpeg(shown_on)
        return PeopleInImage(people.keypoints, people.scores, people.boxes, people.box_scores, size, preview)

    def __repr__(self) -> str:
        width, height = self.image_size
        return f"<People: {len(self)} in a picture of {width}x{height}>"

    def _repr_png_(self) -> bytes | None:
        def picture() -> NDArray[np.uint8]:
            return skeletons(self, self.image_size, from_jpeg(self.preview) if self.preview else None)

        return png_of(picture)

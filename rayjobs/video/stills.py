"""An image, an animated one, or a folder of them, as a video. Pillow reads them."""

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np
from av.video.frame import VideoFrame
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from rayjobs.archives.members import open_file
from rayjobs.errors import VideoError
from rayjobs.files import images_in, is_image_name
from rayjobs.storage.reading import is_folder
from rayjobs.video.decoding import Timed
from rayjobs.video.source import TOO_LARGE, as_video_errors, check_size

# Whatever a file is called. Pillow has others that would start a program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "HEIF")
_READ_AS_VIDEO = ("PNG", "GIF")  # if they are animated
_UNSTATED_FRAME_MS = 100  # as browsers take it


class _NotAnImage(VideoError):
    pass


def kind_of(path: Path) -> str | None:
    """Return "still" or "animation" for an image, and None for what is FFmpeg's to read or refuse."""
    if not is_image_name(path.name):
        return None
    try:
        with _opened(path, path) as image:
            if not _is_animated(image):
                return "still"
            return None if image.format in _READ_AS_VIDEO else "animation"
    except _NotAnImage:
        return None


def images_at(path: Path) -> list[Path]:
    """The frames, if `path` is a folder or has an image's name."""
    with as_video_errors(path):
        if is_folder(path):
            return [path / name for name in images_in(path)]
    return [path] if is_image_name(path.name) else []


def read_image(path: Path, video: Path) -> VideoFrame:
    """Turned as its EXIF says. `video` is the image itself, or its folder."""
    with _opened(path, video) as image:
        if _is_animated(image) or _has_more_pages(image):
            raise VideoError(
                video, f"{_called(path, video)} holds several pictures, and is taken for one frame"
            )
        return _frame_of(image, video)


def animation_frames(path: Path) -> Generator[Timed, None, None]:
    """Each picture leans on those before it, so there is no seeking."""
    with _opened(path, path) as image:
        start_s = Fraction(0)
        for number in range(getattr(image, "n_frames", 1)):
            image.seek(number)
            frame = _frame_of(image, path)
            end_s = start_s + Fraction(image.info.get("duration") or _UNSTATED_FRAME_MS) / 1000
            yield Timed(frame, start_s, end_s)
            start_s = end_s


@contextmanager
def _opened(path: Path, video: Path) -> Iterator[Image.Image]:
    _add_heif()
    damaged = f"{_called(path, video)} is not an image, or is damaged"
    with as_video_errors(video), open_file(path) as file:
        try:
            with Image.open(file.view(), formats=_FORMATS) as image:
                check_size(video, *image.size)
                yield image
        except Image.DecompressionBombError:
            raise VideoError(video, TOO_LARGE) from None
        except (VideoError, MemoryError):
            raise
        except Exception as error:  # Each of Pillow's readers has errors of its own.
            cause = _NotAnImage if isinstance(error, UnidentifiedImageError) else VideoError
        else:
            return
        # Outside the handler: Pillow's OSErrors are no fault of the storage, and must not pass for one.
        raise cause(video, damaged)


@cache
def _add_heif() -> None:
    import pi_heif

    pi_heif.register_heif_opener(thumbnails=False, decode_threads=1)


def _called(path: Path, video: Path) -> str:
    return "it" if path == video else path.name


def _is_animated(image: Image.Image) -> bool:
    """The further pictures of a camera's JPEG or HEIC are previews or depth maps."""
    return image.format in (*_READ_AS_VIDEO, "WEBP", "AVIF") and getattr(image, "n_frames", 1) > 1


def _has_more_pages(image: Image.Image) -> bool:
    """A smaller second page of a TIFF is a preview."""
    if image.format != "TIFF" or not getattr(image, "is_animated", False):
        return False
    size = image.size
    image.seek(1)
    is_alike = image.size == size
    image.seek(0)
    return is_alike


def opened_as_rgb(image: Image.Image) -> NDArray[np.uint8]:
    """An image that the caller has opened, as `read_image` would give its file."""
    name = Path(os.fsdecode(getattr(image, "filename", "") or "the PIL image"))
    try:
        return _rgb_of(image, name)
    except (OSError, ValueError) as error:  # Pillow decodes only now.
        raise VideoError(name, f"it can't be read ({error})") from None


def _frame_of(image: Image.Image, video: Path) -> VideoFrame:
    return VideoFrame.from_ndarray(_rgb_of(image, video), "rgb24")


def _rgb_of(image: Image.Image, video: Path) -> NDArray[np.uint8]:
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I;16"):  # Pillow would clip these to white.
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    elif upright.mode in ("I", "F"):
        raise VideoError(video, "its pixels are numbers of no known range; save it with 8 or 16 bits")
    return np.array(upright.convert("RGB"))

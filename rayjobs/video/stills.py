"""An image, or a folder of them, as a video."""

from pathlib import Path

import cv2
import numpy as np
from av.video.frame import VideoFrame

from rayjobs.errors import VideoError
from rayjobs.files import images_in, is_image_name
from rayjobs.storage.reading import is_folder, open_checked
from rayjobs.video.source import as_video_errors, check_size


def images_at(path: Path) -> list[Path]:
    """The frames, if `path` is an image or a folder."""
    with as_video_errors(path):
        if is_folder(path):
            return [path / name for name in images_in(path)]
    return [path] if is_image_name(path.name) else []


def read_image(path: Path, video: Path) -> VideoFrame:
    """Turned as its EXIF says. `video` is the image itself, or its folder."""
    with as_video_errors(video), open_checked(path) as file:
        data = np.frombuffer(file.read_at(0, file.status.st_size), np.uint8)
    try:
        image = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)
    except cv2.error:  # Empty, or of more pixels than OpenCV allows.
        image = None
    if image is None:
        raise VideoError(video, f"{'it' if path == video else path.name} is not an image, or is damaged")
    check_size(video, image.shape[1], image.shape[0])
    return VideoFrame.from_ndarray(np.asarray(image, np.uint8), "rgb24")

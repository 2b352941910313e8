"""The frames of a result's source video."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.formats.meta import Meta
from rayjobs.errors import RayjobsError
from rayjobs.pose.options import SOURCE_RATE_KEY
from rayjobs.storage.retries import briefly

if TYPE_CHECKING:  # An environment that only reads results has no PyAV.
    from rayjobs.video.reader import Video


def source_video(meta: Meta, source: Path, read_index: bool = False) -> "Video":
    """With its frames numbered as the result's are."""
    from rayjobs.video.reader import Video, probe, timeline_of

    timeline = timeline_of(source, probe(source), None if meta.settings.get(SOURCE_RATE_KEY) else meta.fps)
    return Video(
        source, timeline.clipped(meta.clip.start_s, meta.clip.end_s) if meta.clip else timeline, read_index
    )


def backgrounds(meta: Meta, numbers: list[int], size: tuple[int, int]) -> dict[int, NDArray[np.uint8]]:
    """Those frames for a preview, by number. There are none if the source is gone or can't be read here."""
    if not meta.source or not all(map(find_spec, ("av", "PIL"))):
        return {}
    try:
        with briefly():
            video = source_video(meta, Path(meta.source))
            if video.geometry.upright_size != (meta.width, meta.height):
                return {}
            return dict(frame for number in numbers for frame in video.read(number, number + 1, size=size))
    except (RayjobsError, OSError):
        return {}

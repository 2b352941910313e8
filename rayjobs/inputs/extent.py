"""What a probe finds of a video or a clip, for its later tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rayjobs.dataset.clips import Clip
from rayjobs.video.timeline import Timeline

if TYPE_CHECKING:
    from rayjobs.video.reader import Keyframe


@dataclass(frozen=True)
class Extent:
    """Where a video or a clip lies, and how its frames are numbered.

    Attributes:
        path: Of the video. For a dataset's result, this and the clip and text are what the result records.
        timeline: Gives the frame numbers by which segments are cut.
        frames: As the header states them; 0 if it does not.
        is_counted: Whether that number is sure. Otherwise only decoding tells where the video ends.
        size: Width and height, if they are known.
        pixel_ratio, steady_fps: As in VideoInfo.
        index: Its keyframes, where the container has no index of its own.
        fault: Why the video can't be read, where there are poses to work on all the same.
        reads_row: Whether the stage can see the table's row, which then shapes the result too.
    """

    path: str
    timeline: Timeline
    clip: Clip | None = None
    text: str = ""
    frames: int = 0
    end_s: float | None = None
    is_counted: bool = False
    size: tuple[int, int] = (0, 0)
    pixel_ratio: float = 1.0
    steady_fps: float | None = None
    index: Sequence["Keyframe"] = ()
    fault: str = ""
    reads_row: bool = False

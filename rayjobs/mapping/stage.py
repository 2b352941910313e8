"""The class that users extend for `rayjobs map`."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rayjobs.mapping.video import Video

SEGMENT_RATE = 24
"""A stage chooses its own rate, so segments and progress are counted at this one."""


class Stage(ABC):
    """Work to do on each video or clip. `__init__` runs once in each actor, so load your model there.

    Write `process`. If you also write `merge(self, parts, out)`, videos are cut into segments, which spread
    over the actors and resume in the middle. `parts` are then the folders that `process` filled, in order,
    and `out` is an empty folder that becomes the video's result.

    Example:
        class Brightness(rayjobs.Stage):
            def process(self, video, out):
                lines = (f"{number},{rgb.mean()}\\n" for number, rgb in video.frames(fps=2))
                (out / "light.csv").write_text("".join(lines))

            def merge(self, parts, out):
                (out / "light.csv").write_text("".join((part / "light.csv").read_text() for part in parts))
    """

    @abstractmethod
    def process(self, video: "Video", out: Path) -> None:
        """Write what you make of a video, a clip, or a segment of one.

        Args:
            video: Its frames, its text, and where it lies.
            out: An empty folder. It is renamed afterwards, so don't store its path.
        """

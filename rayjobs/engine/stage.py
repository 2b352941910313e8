"""The one interface for work on videos. Poses, exports, renders and users' classes are all stages."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rayjobs.engine.messages import Probed, Report
from rayjobs.engine.state.failures import Location
from rayjobs.inputs.video_file import VideoFile

if TYPE_CHECKING:
    from rayjobs.inputs.video import Video


class Stage(ABC):
    """Work to do on each video or clip. `__init__` runs once in each actor, so load your model there.

    Write `process`. If you also write `merge(self, parts, out)`, videos are cut into segments, which spread
    over the actors and resume in the middle. `parts` are then the folders that `process` filled, in order,
    and `out` is an empty folder that becomes the video's result.

    Run it with `map_videos`, or with `rayjobs map`.

    Example:
        >>> class Brightness(rayjobs.Stage):
        ...     def process(self, video, out):
        ...         lines = (f"{number},{rgb.mean()}\\n" for number, rgb in video.frames(fps=4))
        ...         (out / "light.csv").write_text("".join(lines))
        ...
        ...     def merge(self, parts, out):
        ...         texts = ((part / "light.csv").read_text() for part in parts)
        ...         (out / "light.csv").write_text("".join(texts))
        >>> rayjobs.map_videos(Brightness, "videos", "brightness")
        <RunResult: 2 videos complete, 0 failed>
    """

    @abstractmethod
    def process(self, video: "Video", out: Path) -> object:
        """Write what you make of a video, a clip, or a segment of one.

        Args:
            video: A `Video`, with its frames, its text, and where it lies.
            out: An empty folder. It is renamed afterwards, so don't store its path.

        Returns:
            Nothing that is used. The result is what you write into `out`, and an exception fails the video.

        Example:
            >>> Brightness().process(video, out)  # Normally an actor makes this call.
            >>> len((out / "light.csv").read_text().splitlines())
            2
        """


class ActorResources(NamedTuple):
    """What an actor was given, for its stage to use."""

    location: Location
    threads: int
    batch_size: int


@dataclass(frozen=True)
class Work:
    """What one call of `process` did.

    Attributes:
        frames: How many it processed.
        is_last: Whether the video ended within them. Headers lie, so only the stage can tell.
        is_result: Whether `out` holds the video's result, and needs no merge. See `Video.may_finish`.
        seconds: By step. "elapsed" and "busy" are the call's whole time unless they are given.
        value: For the driver of a job that has no output. Keep it small.
    """

    frames: int = 0
    is_last: bool = True
    is_result: bool = False
    seconds: Mapping[str, float] = field(default_factory=dict)
    value: Any = None


class Parts(list[Path]):
    """The folders that `merge` is given, with the whole video that they are of."""

    def __init__(self, folders: Iterable[Path], video: "Video") -> None:
        super().__init__(folders)
        self.video = video


class ActorStage(Stage):
    """A stage of rayjobs's own. It lives in the actor, which calls it on several threads.

    It syncs the files that it writes, and fails by raising an error, which `Failure.of` then classes.
    A user's stage lives in a child process, behind one of these.
    """

    @abstractmethod
    def process(self, video: "Video", out: Path) -> Work: ...

    @property
    def merges(self) -> bool:
        return hasattr(self, "merge")

    def warm_up(self) -> None:
        """Do the slow part of the start, during which `report` is already asked."""

    def probe(self, source: VideoFile) -> Probed:
        """Read the header. What this finds comes back as the `extent` of the video in later calls."""
        return Probed(frames=0, is_splittable=False)

    def report(self) -> Report:
        """Asked twice a second."""
        return Report()

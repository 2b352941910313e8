"""A folder of results that runs share and resume: a dataset of poses, or a map's folder."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from rayjobs.dataset.clips import Clip, FrameClip
from rayjobs.dataset.origin import Origin
from rayjobs.engine.messages import Finalize
from rayjobs.inputs.entries import Entry
from rayjobs.inputs.video_file import VideoFile
from rayjobs.storage.leases import Leases
from rayjobs.storage.reading import exists_now


class Output(ABC):
    """Where each video's result lies, and what it was made from. A new stage needs no new one."""

    folder: Path

    @abstractmethod
    def open(self, leases: Leases) -> str:
        """Refuse a folder that was made with other settings, and return a digest of ours."""

    @abstractmethod
    def record_settings(self, leases: Leases) -> None:
        """Called before the first claim, so that a run that can't even start binds the folder to nothing."""

    @abstractmethod
    def marker(self, video_id: str) -> Path:
        """What was written last of a complete result."""

    @abstractmethod
    def publish(self, finished: Path, task: Finalize) -> str | None:
        """On an actor: make a whole, synced folder the video's result. May return a warning."""

    def is_complete(self, video_id: str) -> bool:
        return exists_now(self.marker(video_id))

    def is_of_this_run(self, video_id: str) -> bool:
        """Whether a complete result has this run's settings, in a folder that may hold others."""
        return True

    def origin(self, entry: Entry) -> Origin | None:
        """What a complete result was made from, if that was recorded."""
        return None

    def span(self, entry: Entry) -> str | None:
        """For a result without an origin: the span that it holds, if that can be told."""
        return None

    def text_update(self, entry: Entry) -> Callable[[], None] | None:
        """The call that gives a complete result the entry's text. None if it needs none."""
        return None

    def delete_source(self, source: VideoFile, clips: list[Clip | FrameClip | None]) -> str | None:
        """Asked once a file's clips are complete, None being its whole. Returns the reason if it stays."""
        return f"{source.path} was kept"

    def finish(self, leases: Leases) -> str | None:
        """Called when every video has its outcome. May return a note on the folder."""
        return None

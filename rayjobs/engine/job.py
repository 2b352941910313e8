"""What the engine needs of a job: the work on the actors, and the folder that takes the results."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from rayjobs.dataset.clips import Clip
from rayjobs.dataset.manifest.entries import Entry
from rayjobs.dataset.origin import Origin
from rayjobs.dataset.state.failures import Location
from rayjobs.engine.messages import (
    Failure,
    Finalize,
    Finalized,
    Probed,
    Processed,
    Report,
    Segment,
    VideoFile,
)
from rayjobs.storage.leases import Leases

MAX_DECODING_THREADS = 16  # an actor: each holds a decoder's reference frames


@dataclass(frozen=True)
class RunOptions:
    """None of these changes a result."""

    workers: int | None = None
    segment_frames: int | None = None
    video_tries: int = 3
    gpu_tries: int = 3
    hang_timeout_s: float = 300
    force: bool = False
    retry_failed: bool = False
    delete_source: bool = False


class Output(ABC):
    """The driver's view of a folder of results."""

    folder: Path
    segment_suffix = ""

    @abstractmethod
    def open(self, leases: Leases) -> str:
        """Refuse a folder that was made with other settings, and give a digest of ours."""

    @abstractmethod
    def record_settings(self, leases: Leases) -> None:
        """Called before the first claim, so that a run that can't even start binds the folder to nothing."""

    @abstractmethod
    def is_complete(self, video_id: str) -> bool: ...

    @abstractmethod
    def marker(self, video_id: str) -> Path:
        """What was written last of a complete result."""

    @abstractmethod
    def origin(self, entry: Entry) -> Origin | None:
        """What a complete result was made from, if that was recorded."""

    def span(self, entry: Entry) -> str | None:
        """For a result without an origin: the span that it holds, if that can be told."""
        return None

    def row_digest(self, entry: Entry) -> str | None:
        """That of the entry from which a complete result was made, if its row had a say."""
        return None

    def is_of_this_run(self, video_id: str) -> bool:
        """Whether a complete result has this run's settings, in a folder that may hold others."""
        return True

    def has_text(self, entry: Entry) -> bool:
        """Whether a complete result has the entry's text, or has no place for one."""
        return True

    def replace_text(self, entry: Entry) -> None:
        raise NotImplementedError

    def delete_source(self, source: VideoFile, clips: list[Clip | None]) -> str | None:
        """Asked once a file's clips are complete, None being its whole. Gives the reason if it stays."""
        return f"{source.path} was kept"

    def finish(self, leases: Leases) -> str | None:
        """Called when every video has its outcome. May give a note on the folder."""
        return None

    def remove_partial(self, video_id: str) -> None:  # noqa: B027 (optional)
        """Remove what a killed `finalize` left outside its workspace."""


class VideoJob(ABC):
    """Each actor gets a copy, sets it up once, and then calls it on several threads.

    A method fails by giving a Failure, or by raising an error, which `Failure.of` then classes.
    """

    output: Output
    name: str  # of its actors
    verb: str  # as in "3 extracted"
    batches_segments = False  # Otherwise an actor has one at a time.
    may_share_gpus = False  # among more actors than planned, to reach --workers
    uses_cpu_nodes = False  # too, when its actors ask for GPUs
    alignment = 1  # segments start this many frames apart, or a multiple
    stride = 1  # it processes one of so many frames
    batch_size = 1  # halved for an actor that runs out of memory
    set_up_timeout_s = 600.0

    @abstractmethod
    def set_up(self, location: Location, threads: int, batch_size: int) -> Failure | None: ...

    @abstractmethod
    def probe(self, source: VideoFile) -> Probed: ...

    @abstractmethod
    def process(self, segment: Segment) -> Processed | Failure:
        """Save the segment's result in its workspace. It may depend only on the video and the settings."""

    @abstractmethod
    def finalize(self, task: Finalize) -> Finalized | Failure:
        """Publish the video's result, whole or not at all."""

    @abstractmethod
    def report(self) -> Report:
        """Asked twice a second, also during `set_up`."""

    @property
    @abstractmethod
    def wants_gpus(self) -> bool:
        """Whether its actors would use GPUs, given some."""

    @abstractmethod
    def gpus_per_actor(self, node_gpus: int) -> float:
        """Asked once, on the driver, before any actor gets its copy. The largest node has `node_gpus`."""

    def why_no_gpus(self) -> str | None:
        """For a run that began on CPUs, when GPUs join: what keeps it from using them, if anything."""
        return "its actors ask for none"

    def add_gpus(self) -> float:
        """Use GPUs beside the CPUs from now on. Gives `gpus_per_actor`. Earlier actors keep their copies."""
        raise NotImplementedError

    def cpu_actor_bytes(self, threads: int) -> int | None:
        """The memory that an actor on CPUs needs, if that is known."""
        return None

    def remarks(self, seconds: Mapping[str, float]) -> Iterable[str]:
        """Lines for the summary, from the seconds of each stage over all actors."""
        return ()

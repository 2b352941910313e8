"""What the engine is asked to run: a stage, the hardware for it, and the folder for its results."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rayjobs.engine.output import Output
from rayjobs.engine.stage import ActorResources, ActorStage

MAX_DECODING_THREADS = 16  # an actor: each holds a decoder's reference frames
SMALL_ACTOR_BYTES = 2**30  # for a stage that holds one result, and no model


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


class Placement:
    """What a job's actors ask of the nodes. This one asks for CPUs alone."""

    wants_gpus = False  # whether its actors would use GPUs, given some
    may_share_gpus = False  # among more actors than planned, to reach --workers
    uses_cpu_nodes = False  # too, when its actors ask for GPUs

    def __init__(self, actor_bytes: int | None = None) -> None:
        self._actor_bytes = actor_bytes

    def gpus_per_actor(self, node_gpus: int) -> float:
        """Asked on the driver at the start, and again if the run takes up GPUs that join it.

        The largest node has `node_gpus`. Actors that exist by then keep their earlier copies.
        """
        return 0

    def why_no_gpus(self) -> str | None:
        """For a run that began on CPUs, when GPUs join: what keeps it from using them, if anything."""
        return "its actors ask for none"

    def cpu_actor_bytes(self, threads: int) -> int | None:
        """The memory that an actor on CPUs needs, if that is known."""
        return self._actor_bytes


@dataclass(frozen=True)
class Job:
    """Each actor gets a copy, and builds its own stage from it.

    Attributes:
        name: Of its actors.
        verb: As in "3 extracted".
        folder: That it writes into, or else the one that it reads.
        output: Publishes each video's result, and lets a run resume. Without one, a stage's `out` is a
            temporary folder inside `folder`, and its `Work.value` goes to the driver.
        writes: If not, the stage gets no folder at all, so `folder` may be read-only.
        batches_segments: Whether an actor takes several segments at once.
        gpu_decoders: Videos that an actor with a GPU can decode at once, beside one on each core.
        alignment: Segments start this many frames apart, or a multiple.
        stride: The stage processes one of so many frames.
        batch_size: Halved for an actor that runs out of memory.
        working_folder: Where its actors work, if it has paths that are relative to the command's.
        remarks: Lines for the summary, from the seconds of each step over all actors.
    """

    name: str
    verb: str
    build: Callable[[ActorResources], ActorStage]
    folder: Path
    output: Output | None = None
    writes: bool = True
    placement: Placement = field(default_factory=Placement)
    batches_segments: bool = False
    gpu_decoders: int = 0
    alignment: int = 1
    stride: int = 1
    batch_size: int = 1
    set_up_timeout_s: float = 600.0
    working_folder: Path | None = None
    remarks: Callable[[Mapping[str, float]], Iterable[str]] | None = None

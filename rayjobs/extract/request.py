"""What an extraction was asked to do."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rayjobs.dataset.layout import Format
from rayjobs.dataset.recipe import Recipe
from rayjobs.models.catalogue import Model
from rayjobs.pose.options import PoseOptions


@dataclass(frozen=True)
class Sampling:
    """Which frames are estimated, and how. With the model, these decide the result."""

    fps: float = 24
    frame_stride: int = 1
    options: PoseOptions = field(default_factory=PoseOptions)

    @property
    def settings(self) -> dict[str, Any]:
        """As a result records them."""
        return {"frame_stride": self.frame_stride, **asdict(self.options)}

    @property
    def alignment(self) -> int:
        """Segments start this many frames apart, or a multiple: on a frame that is kept and detected."""
        return self.frame_stride * self.options.detect_every


@dataclass(frozen=True)
class Hardware:
    """How the work is spread. None of it changes the result."""

    provider: str = "auto"
    batch_size: int = 8
    segment_frames: int | None = None
    workers: int | None = None
    workers_per_gpu: int = 1
    decoder: str = "host"


@dataclass(frozen=True)
class Patience:
    video_tries: int = 3
    gpu_tries: int = 3
    hang_timeout_s: float = 300.0


@dataclass(frozen=True)
class Request:
    dataset: Path
    model: Model
    format: Format | None = None  # None: the dataset's own, or native for a new one
    sampling: Sampling = field(default_factory=Sampling)
    hardware: Hardware = field(default_factory=Hardware)
    patience: Patience = field(default_factory=Patience)
    force: bool = False
    retry_failed: bool = False
    delete_source: bool = False

    @property
    def recipe(self) -> Recipe:
        model = {"model": self.model.name, "model_hashes": self.model.hashes}
        return {"format": self.format, **model, "fps": float(self.sampling.fps), **self.sampling.settings}

"""What an extraction was asked to do."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rayjobs.dataset.layout import Format
from rayjobs.engine.job import RunOptions
from rayjobs.pose.options import BATCH_SIZE, SOURCE_RATE, Decoder, Provider, Sampling

if TYPE_CHECKING:  # `extract --help` shows these defaults, and must not wait for the models' libraries
    from rayjobs.models.catalogue import Model


@dataclass(frozen=True)
class Hardware:
    """How an actor computes. None of it changes the result."""

    provider: Provider = "auto"
    batch_size: int = BATCH_SIZE
    workers_per_gpu: int = 1
    decoder: Decoder = "host"


@dataclass(frozen=True)
class Request:
    dataset: Path
    model: "Model"
    format: Format | None = None  # None: the dataset's own, or native for a new one
    sampling: Sampling = field(default_factory=Sampling)
    hardware: Hardware = field(default_factory=Hardware)
    run: RunOptions = field(default_factory=RunOptions)

    @property
    def settings(self) -> dict[str, Any]:
        """As the dataset records them."""
        model = {"model": self.model.name, "model_hashes": self.model.hashes}
        fps = float(self.sampling.fps) if self.sampling.fps else SOURCE_RATE
        return {"format": self.format, **model, "fps": fps, **replace(self.sampling, fps=1).settings}

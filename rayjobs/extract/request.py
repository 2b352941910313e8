"""What an extraction was asked to do."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rayjobs.dataset.layout import Format
from rayjobs.engine.job import RunOptions
from rayjobs.errors import UsageError
from rayjobs.pose.options import (
    BATCH_SIZE,
    CPU_PROVIDERS,
    SOURCE_RATE,
    CpuProvider,
    Decoder,
    Layout,
    Precision,
    Provider,
    Sampling,
    provider_for,
)

if TYPE_CHECKING:  # `extract --help` shows these defaults, and must not wait for the models' libraries
    from rayjobs.models.catalogue import Model


@dataclass(frozen=True)
class Hardware:
    """How an actor computes. None of it changes the result."""

    provider: Provider = "auto"
    batch_size: int = BATCH_SIZE
    workers_per_gpu: int = 1
    decoder: Decoder = "host"
    cpu_provider: CpuProvider | None = None  # for nodes without a GPU, beside those with one
    layout: Layout = "auto"
    auto_on_cpus: CpuProvider = "cpu"  # what "auto" means without GPUs, once `settle` has seen the dataset

    def for_precision(self, precision: Precision) -> "Hardware":
        """Raises if it can't give that precision everywhere."""
        if self.cpu_provider and self.provider in CPU_PROVIDERS:
            raise UsageError(f"--cpu-provider is for runs with GPUs; --provider {self.provider} has none")
        if self.cpu_provider and precision != "fp32":
            raise UsageError(
                f"--cpu-provider needs the precision fp32, which CPUs and GPUs share, not {precision}"
            )
        return replace(self, provider=provider_for(self.provider, precision))


@dataclass(frozen=True)
class Request:
    dataset: Path
    model: "Model"
    format: Format | None = None  # None: the dataset's own, or native for a new one
    sampling: Sampling = field(default_factory=Sampling)
    hardware: Hardware = field(default_factory=Hardware)
    run: RunOptions = field(default_factory=RunOptions)
    lowers_precision: bool = False  # until `settle` has seen the hardware

    def __post_init__(self) -> None:
        self.model.check_channels(self.sampling.options.detector_channels)

    def with_options(self, **changes: Any) -> "Request":
        return replace(
            self, sampling=replace(self.sampling, options=replace(self.sampling.options, **changes))
        )

    def with_precision(self, precision: Precision) -> "Request":
        hardware = self.hardware.for_precision(precision)
        return replace(self.with_options(precision=precision), hardware=hardware, lowers_precision=False)

    @property
    def settings(self) -> dict[str, Any]:
        """As the dataset records them."""
        model = {"model": self.model.name, "model_hashes": self.model.hashes}
        fps = float(self.sampling.fps) if self.sampling.fps else SOURCE_RATE
        return {"format": self.format, **model, "fps": fps, **replace(self.sampling, fps=1).settings}

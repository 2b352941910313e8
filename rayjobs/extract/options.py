"""The options of `rayjobs extract` and `extract_poses`, and the request that they make."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any, get_args

from rayjobs.dataset.layout import Format, check_output_folder
from rayjobs.engine.job import RunOptions
from rayjobs.errors import UsageError
from rayjobs.extract.request import Hardware, Request
from rayjobs.pose.options import (
    CPU_PROVIDERS,
    PROVIDERS,
    SOURCE_RATE,
    Channels,
    CpuProvider,
    Decoder,
    Layout,
    Precision,
    Provider,
    Sampling,
    preset_of,
    require_one_of,
    usual_batch_size,
    with_changes,
)

DEFAULT_MODEL = "dwpose"
_MIN_FPS = 0.001
_MAX_FPS = 1000
_COUNTS = ("frame_stride", "workers_per_gpu", "max_video_tries", "max_gpu_tries")
_OPTIONAL_COUNTS = ("batch_size", "segment_frames", "workers", "limit")


def rate_of(fps: float | str, name: str = "fps") -> float | None:
    """None for the source's own frames."""
    if fps == SOURCE_RATE:
        return None
    with suppress(ValueError, TypeError):
        if _MIN_FPS <= float(fps) <= _MAX_FPS:
            return float(fps)
    raise UsageError(f"{name} must be between {_MIN_FPS} and {_MAX_FPS}, or {SOURCE_RATE}, not {fps}")


def require_count(name: str, value: object) -> None:
    if not isinstance(value, Integral) or int(value) < 1:
        raise UsageError(f"{name} must be a whole number above 0, not {value!r}")


@dataclass(frozen=True)
class ExtractOptions:
    """Under the command's names. Their mistakes are refused here, before a model is fetched or a job sent."""

    out: Path
    model: str | Path
    format: str | None
    fps: float | str
    frame_stride: int
    detect_resolution: int
    precision: Precision | None
    fast: bool
    fastest: bool
    detect_every: int | None
    tight_detector: bool | None
    decoder_scaling: bool | None
    adaptive_detection: bool | None
    detector_channels: Channels | None
    provider: Provider
    cpu_provider: CpuProvider | None
    decoder: Decoder
    batch_size: int | None
    layout: Layout
    segment_frames: int | None
    workers: int | None
    workers_per_gpu: int
    limit: int | None
    force: bool
    retry_failed: bool
    delete_source: bool
    max_video_tries: int
    max_gpu_tries: int
    hang_timeout: float

    @staticmethod
    def among(arguments: Mapping[str, Any]) -> "ExtractOptions":
        """From a function's arguments, which must include them all."""
        return ExtractOptions(**{field.name: arguments[field.name] for field in fields(ExtractOptions)})

    def __post_init__(self) -> None:
        self._check_values()
        if self.decoder == "nvdec" and self.provider in CPU_PROVIDERS:
            raise UsageError(
                f"--decoder nvdec decodes on a GPU, so it can't go with --provider {self.provider}"
            )
        check_output_folder(self.out)
        self._hardware().for_precision(self._sampling().options.precision)

    def request(self) -> Request:
        """This fetches the model, if it is not in the cache."""
        from rayjobs.models.catalogue import resolve

        run = RunOptions(
            workers=self.workers,
            segment_frames=self.segment_frames,
            video_tries=self.max_video_tries,
            gpu_tries=self.max_gpu_tries,
            hang_timeout_s=self.hang_timeout,
            force=self.force,
            retry_failed=self.retry_failed,
            delete_source=self.delete_source,
        )
        return Request(
            self.out.absolute(),
            resolve(self.model),
            Format(self.format) if self.format else None,
            self._sampling(),
            self._hardware(),
            run,
            lowers_precision=self.fastest and not self.precision,
        )

    def _sampling(self) -> Sampling:
        options = with_changes(
            preset_of(self.fast, self.fastest),
            detect_resolution=self.detect_resolution,
            precision=self.precision,
            detect_every=self.detect_every,
            tight_detector=self.tight_detector,
            decoder_scaling=self.decoder_scaling,
            adaptive_detection=self.adaptive_detection,
            detector_channels=self.detector_channels,
        )
        return Sampling(rate_of(self.fps), int(self.frame_stride), options)

    def _hardware(self) -> Hardware:
        batch_size = self.batch_size or usual_batch_size(preset_of(self.fast, self.fastest))
        return Hardware(
            self.provider, batch_size, self.workers_per_gpu, self.decoder, self.cpu_provider, self.layout
        )

    def _check_values(self) -> None:
        """The command's parser has done so already, but Python's callers have none."""
        for name in (*_COUNTS, *_OPTIONAL_COUNTS):
            value = getattr(self, name)
            if value is not None or name in _COUNTS:
                require_count(name, value)
        for field in fields(self):
            # Text such as "no" is true, and would delete the sources.
            value = getattr(self, field.name)
            if field.type in (bool, bool | None) and value not in (True, False, None):
                raise UsageError(f"{field.name} must be True or False, not {value!r}")
        if not (isinstance(self.hang_timeout, Real) and self.hang_timeout >= 1):
            raise UsageError(f"hang_timeout must be at least 1 second, not {self.hang_timeout!r}")
        require_one_of("provider", self.provider, PROVIDERS)
        require_one_of("decoder", self.decoder, get_args(Decoder))
        require_one_of("layout", self.layout, get_args(Layout))
        if self.cpu_provider is not None:
            require_one_of("cpu_provider", self.cpu_provider, CPU_PROVIDERS)
        if self.format is not None:
            require_one_of("format", self.format, tuple(Format))

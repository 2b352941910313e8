"""Extraction as the engine sees it: an actor loads the networks, estimates segments and joins them."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rayjobs.console import duration
from rayjobs.dataset.manifest.entries import Entry
from rayjobs.dataset.state.failures import Location
from rayjobs.dataset.state.workspace import Span
from rayjobs.engine.driver import Session, run_job
from rayjobs.engine.job import VideoJob
from rayjobs.engine.messages import (
    Failure,
    Finalize,
    Finalized,
    Probed,
    Processed,
    Report,
    Segment,
    Stale,
    VideoFile,
)
from rayjobs.engine.summary import Summary
from rayjobs.errors import RayjobsError, VideoError
from rayjobs.extract.output import PoseOutput
from rayjobs.extract.precision import settle_precision
from rayjobs.extract.request import Request
from rayjobs.pose.options import CPU_PROVIDERS
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import status_of
from rayjobs.storage.retries import StorageError

if TYPE_CHECKING:  # Only actors import ONNX Runtime, OpenCV and PyAV.
    from rayjobs.pose.loading import LoadedModel

Loader = Callable[[Request, str, int, int], "LoadedModel"]

_ENGINE_BUILD_S = 3600.0  # TensorRT's
_STARVED_SHARE = 0.15
# The peaks of benchmarks/cpu_actors.py, with room for larger frames. OpenVINO's include its check at warm-up.
_ACTOR_MB, _THREAD_MB, _FRAME_MB, _QUEUED_MB = 500, 100, 3, 400
_WEIGHT_COPIES = {"cpu": 2.5, "openvino": 5.0}


def load_for(request: Request, provider: str, batch_size: int, threads: int) -> "LoadedModel":
    from rayjobs.pose.loading import load_model

    options, decoder = request.sampling.options, request.hardware.decoder
    return load_model(request.model, options, provider, batch_size, threads, decoder)


def extract(
    request: Request, entries: Sequence[Entry], session: Session, loader: Loader = load_for, **hooks: Any
) -> Summary:
    """`loader` makes each actor's model, and `hooks` are `run_job`'s."""
    with settle_precision(request, session) as (request, session):
        return run_job(PoseJob(request, loader), request.run, entries, session, **hooks)


def choose_provider(asked: str, has_gpus: bool) -> str:
    """An actor that holds a GPU must use it, so "auto" is decided for the whole cluster."""
    if asked == "auto":
        return "cuda" if has_gpus else "cpu"
    if asked not in CPU_PROVIDERS and not has_gpus:
        raise RayjobsError(
            f"--provider {asked} needs a GPU, and {os.uname().nodename} has been given none; "
            "ask Slurm for one (--gres=gpu:1), or pass --provider cpu"
        )
    return asked


def actor_bytes(cpu_provider: str, weight_bytes: int, gap: int, threads: int) -> int:
    frames_mb = min(_QUEUED_MB, 24 * gap * _FRAME_MB) + threads * gap * _FRAME_MB
    own_mb = _ACTOR_MB + threads * _THREAD_MB + frames_mb
    return int(own_mb * 1e6 + _WEIGHT_COPIES[cpu_provider] * weight_bytes)


class PoseJob(VideoJob):
    name, verb = "pose", "extracted"
    batches_segments = may_share_gpus = True
    output: PoseOutput

    def __init__(self, request: Request, loader: Loader) -> None:
        self.output = PoseOutput(request)
        self.alignment, self.stride = request.sampling.alignment, request.sampling.frame_stride
        self.batch_size = request.hardware.batch_size
        if request.hardware.provider == "tensorrt":
            self.set_up_timeout_s = _ENGINE_BUILD_S
        self._request, self._loader = request, loader
        self._provider: str = request.hardware.provider
        self._cpu_provider = request.hardware.cpu_provider
        self.uses_cpu_nodes = self._cpu_provider is not None
        self._model: LoadedModel | None = None

    @property
    def wants_gpus(self) -> bool:
        return self._provider not in CPU_PROVIDERS and not self.uses_cpu_nodes

    def gpus_per_actor(self, node_gpus: int) -> float:
        self._provider = choose_provider(self._provider, bool(node_gpus) or self.uses_cpu_nodes)
        return 0 if self._provider in CPU_PROVIDERS else 1 / self._request.hardware.workers_per_gpu

    def why_no_gpus(self) -> str | None:
        if self._request.sampling.options.precision == "bf16":
            return "the dataset's precision is bf16, which only CPUs give"
        if self._request.hardware.provider != "auto":
            return f"it was started with --provider {self._provider}"
        return None

    def add_gpus(self) -> float:
        self._provider, self._cpu_provider = "cuda", "cpu"
        self.uses_cpu_nodes = True
        return 1 / self._request.hardware.workers_per_gpu

    def cpu_actor_bytes(self, threads: int) -> int:
        provider = self._cpu_provider or self._provider
        return actor_bytes(provider, self._weight_bytes, self._request.sampling.options.detect_every, threads)

    @cached_property
    def _weight_bytes(self) -> int:
        return sum(status.st_size for status in map(status_of, self._request.model.files.values()) if status)

    def set_up(self, location: Location, threads: int, batch_size: int) -> None:
        from rayjobs.extract.probing import Prober
        from rayjobs.extract.segment import SegmentRunner

        for path in self._request.model.files.values():
            refresh_from_root(path)
        self._prober = Prober(self._request.sampling)
        provider = (location.gpu is None and self._cpu_provider) or self._provider
        model = self._loader(self._request, provider, batch_size, threads)
        self._location, self._runner = location, SegmentRunner(model, self._request.sampling, threads)
        self._model = model

    def probe(self, source: VideoFile) -> Probed:
        return self._prober.probe(source)

    def process(self, segment: Segment) -> Processed | Failure:
        from rayjobs.extract.segment import ModelError

        numbers = range(segment.frames.start, segment.frames.stop, self.stride)
        try:
            frames, seconds = self._runner.estimate(
                segment.source.path,
                numbers,
                tag=segment,
                index=segment.info.index,
                timeline=segment.info.timeline,
            )
        except ModelError as failed:
            return Failure.of_actor(failed.error, failed.tags)
        started = time.perf_counter()
        span = Span(segment.frames.start, segment.frames.stop if len(frames) == len(numbers) else None)
        if segment.finalize:
            from rayjobs.extract.joining import join

            # After a failure the segment is saved as any other, and its finalize deals with that.
            with suppress(Stale, StorageError, OSError, VideoError):
                if span.stop is None:
                    finalized = join(segment.finalize, self._request, self.output.settings["format"], frames)
                    return Processed(span, len(frames), seconds, finalized)
            segment.workspace.create()
        frames.save(segment.workspace.segment_path(span))
        seconds["write"] += time.perf_counter() - started
        return Processed(span, len(frames), seconds)

    def finalize(self, task: Finalize) -> Finalized:
        from rayjobs.extract.joining import join

        return join(task, self._request, self.output.settings["format"])

    def report(self) -> Report:
        if self._model is None:
            return Report()
        runtime, frames = self._model.runtime, self._runner.frames
        warnings = (f"{self._location}: {warning}" for warning in runtime.warnings)
        return Report(
            frames + self._prober.activity, frames, [*warnings, *(f"note: {note}" for note in runtime.notes)]
        )

    def remarks(self, seconds: Mapping[str, float]) -> Iterator[str]:
        stages = (f"{stage} {duration(seconds[stage])}" for stage in ("decode", "detect", "pose", "write"))
        waited = seconds["wait"] / max(seconds["busy"], 1e-9)
        yield f"Time over all actors: {', '.join(stages)}; the networks waited {waited:.0%} for the decoder"
        if self._provider not in CPU_PROVIDERS and waited > _STARVED_SHARE:
            yield "Decoding held the GPUs back. Ask Slurm for more CPUs a GPU, or try --decoder nvdec."

"""Extraction as a job for the engine, and which provider its actors take."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from rayjobs.console import duration, say
from rayjobs.engine.driver import Session, run_job
from rayjobs.engine.job import Job, Placement
from rayjobs.engine.stage import ActorResources, ActorStage
from rayjobs.engine.state.failures import Location
from rayjobs.engine.summary import Summary
from rayjobs.errors import RayjobsError
from rayjobs.extract.output import PoseOutput
from rayjobs.extract.request import Request
from rayjobs.extract.settling import settle
from rayjobs.inputs.entries import Entry
from rayjobs.pose.options import CPU_PROVIDERS, NVDEC_THREADS
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import status_of

if TYPE_CHECKING:  # Only actors import ONNX Runtime, OpenCV and PyAV.
    from rayjobs.pose.loading import LoadedModel

Loader = Callable[[Request, str, int, int], "LoadedModel"]

_ENGINE_BUILD_S = 3600.0  # TensorRT's
_STARVED_SHARE = 0.15
# The peaks of the benchmark cpu_actors, with room for larger frames. OpenVINO's include its check at warm-up.
_ACTOR_MB, _THREAD_MB, _FRAME_MB, _QUEUED_MB = 500, 100, 3, 400
_WEIGHT_COPIES = {"cpu": 2.5, "openvino": 5.0}


def load_for(request: Request, provider: str, batch_size: int, threads: int) -> "LoadedModel":
    from rayjobs.pose.loading import load_model, load_or_fall_back

    options = request.sampling.options
    hardware = request.hardware

    def load(name: str) -> "LoadedModel":
        return load_model(
            request.model, options, name, batch_size, threads, hardware.decoder, hardware.layout
        )

    if hardware.provider == "auto" and not hardware.cpu_provider:
        return load_or_fall_back(load, provider, options.precision)
    return load(provider)


def extract(
    request: Request, entries: Sequence[Entry], session: Session, loader: Loader = load_for, **hooks: Any
) -> Summary:
    """`loader` makes each actor's model, and `hooks` are `run_job`'s."""
    with settle(request, session) as (request, session):
        return run_job(pose_job(request, loader), request.run, entries, session, **hooks)


def choose_provider(asked: str, has_gpus: bool, on_cpus: str = "cpu") -> str:
    """An actor that holds a GPU must use it, so "auto" is decided for the whole cluster."""
    if asked == "auto":
        return "cuda" if has_gpus else on_cpus
    if asked not in CPU_PROVIDERS and not has_gpus:
        raise RayjobsError(
            f"--provider {asked} needs a GPU, and {os.uname().nodename} has been given none; "
            "ask Slurm for one (--gres=gpu:1), or pass --provider cpu"
        )
    return asked


def actor_bytes(cpu_provider: str, weight_bytes: int, gap: int, threads: int) -> int:
    frames_mb = min(_QUEUED_MB, 24 * gap * _FRAME_MB) + threads * gap * _FRAME_MB
    if threads > 1:  # A second window is in flight.
        frames_mb += min(_QUEUED_MB // 2, 8 * gap * _FRAME_MB)
    own_mb = _ACTOR_MB + threads * _THREAD_MB + frames_mb
    return int(own_mb * 1e6 + _WEIGHT_COPIES[cpu_provider] * weight_bytes)


def pose_job(request: Request, loader: Loader) -> Job:
    output = PoseOutput(request)
    placement = PosePlacement(request)
    return Job(
        "pose",
        "extracted",
        partial(_build_stage, request, loader, output, placement),
        request.dataset,
        output,
        placement=placement,
        batches_segments=True,
        gpu_decoders=NVDEC_THREADS if request.hardware.decoder == "auto" else 0,
        alignment=request.sampling.alignment,
        stride=request.sampling.frame_stride,
        batch_size=request.hardware.batch_size,
        set_up_timeout_s=set_up_timeout_s(request),
        remarks=placement.remarks,
    )


def set_up_timeout_s(request: Request) -> float:
    return _ENGINE_BUILD_S if request.hardware.provider == "tensorrt" else Job.set_up_timeout_s


class PosePlacement(Placement):
    """The driver settles the provider here, before each actor gets its copy."""

    may_share_gpus = True

    def __init__(self, request: Request) -> None:
        super().__init__()
        self._request = request
        self._provider: str = request.hardware.provider
        self._cpu_provider = request.hardware.cpu_provider
        self.uses_cpu_nodes = self._cpu_provider is not None
        self.wants_gpus = self._provider not in CPU_PROVIDERS and not self.uses_cpu_nodes

    def provider_at(self, location: Location) -> str:
        return self._cpu_provider if self._cpu_provider and location.gpu is None else self._provider

    def gpus_per_actor(self, node_gpus: int) -> float:
        hardware = self._request.hardware
        if node_gpus and self._provider == hardware.auto_on_cpus and hardware.provider == "auto":
            self._provider = "cuda"  # GPUs have joined, and now work beside the CPUs.
            self._cpu_provider = hardware.auto_on_cpus
            self.uses_cpu_nodes = True
        if node_gpus and self._request.sampling.options.precision == "bf16":
            say(f"note: no GPU is used, since {self.why_no_gpus()}")
        has_gpus = bool(node_gpus) or self.uses_cpu_nodes
        self._provider = choose_provider(self._provider, has_gpus, hardware.auto_on_cpus)
        return 0 if self._provider in CPU_PROVIDERS else 1 / self._request.hardware.workers_per_gpu

    def why_no_gpus(self) -> str | None:
        if self._request.sampling.options.precision == "bf16":
            return "the dataset's precision is bf16, which only CPUs give"
        if self._request.hardware.provider != "auto":
            return f"it was started with --provider {self._provider}"
        return None

    def cpu_actor_bytes(self, threads: int) -> int:
        provider = self._cpu_provider or self._provider
        return actor_bytes(provider, self._weight_bytes, self._request.sampling.options.detect_every, threads)

    def remarks(self, seconds: Mapping[str, float]) -> Iterator[str]:
        steps = (f"{step} {duration(seconds[step])}" for step in ("decode", "detect", "pose", "write"))
        waited = seconds["wait"] / max(seconds["busy"], 1e-9)
        yield f"Time over all actors: {', '.join(steps)}; the networks waited {waited:.0%} for the decoder"
        if self._provider not in CPU_PROVIDERS and waited > _STARVED_SHARE:
            yield "Decoding held the GPUs back. Ask Slurm for more CPUs a GPU, or try --decoder auto."

    @cached_property
    def _weight_bytes(self) -> int:
        return sum(status.st_size for status in map(status_of, self._request.model.files.values()) if status)


def _build_stage(
    request: Request, loader: Loader, output: PoseOutput, placement: PosePlacement, resources: ActorResources
) -> ActorStage:
    from rayjobs.extract.stage import PoseStage

    for path in request.model.files.values():
        refresh_from_root(path)
    location, threads, batch_size = resources
    model = loader(request, placement.provider_at(location), batch_size, threads)
    return PoseStage(request, output.settings["format"], model, location, threads)

"""The warm actor: loads its networks once, then probes, estimates and joins whatever it is given."""

import secrets
import socket
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import NamedTuple

import ray

from rayjobs.dataset.frames import PoseFrames
from rayjobs.dataset.workspace import Span
from rayjobs.errors import RayjobsError, UsageError, VideoError
from rayjobs.extract.devices import Device
from rayjobs.extract.joining import Stale, join
from rayjobs.extract.request import Request
from rayjobs.extract.segment import SegmentStream
from rayjobs.extract.tasks import (
    Cause,
    Estimated,
    Failure,
    Join,
    Outcome,
    Probe,
    Probed,
    Segment,
    Task,
    title,
)
from rayjobs.pose.estimator import Estimator
from rayjobs.pose.faults import Fault, classify
from rayjobs.video.reader import probe

PULSE_S = 0.5

Loader = Callable[[Request, str, int, int], Estimator]


def load_estimator(request: Request, provider: str, batch_size: int, threads: int) -> Estimator:
    options = asdict(request.sampling.options)
    return Estimator(request.model, provider=provider, batch_size=batch_size, threads=threads, **options)


class Identity(NamedTuple):
    device: Device
    process: str  # differs after a restart


class Pulse(NamedTuple):
    process: str
    frames: int  # estimated by this process
    warnings: tuple[str, ...] = ()  # each faster way that its estimator has given up


class PoseActor:
    """Ray calls it on several threads. The networks have one thread to themselves, as CUDA graphs need."""

    def __init__(self, request: Request, name: str) -> None:
        self._request = request
        self._name = name
        self._process = secrets.token_hex(8)
        self._networks = ThreadPoolExecutor(1, "networks")
        self._failure: Failure | None = Failure(Cause.RESTARTED, "the actor was restarted")
        self._frames = 0

    def __repr__(self) -> str:
        return self._name

    def identify(self) -> Identity:
        gpus = ray.get_gpu_ids()
        return Identity(Device(socket.gethostname(), str(gpus[0]) if gpus else None), self._process)

    def load(self, loader: Loader, provider: str, batch_size: int, threads: int) -> Failure | None:
        self._preparers = ThreadPoolExecutor(threads, "prepare")
        try:
            loading = self._networks.submit(loader, self._request, provider, batch_size, threads)
            self._estimator = loading.result()
        except Exception as error:
            return _failure(error, None)
        self._failure = None
        return None

    def pulse(self) -> Pulse:
        time.sleep(PULSE_S)
        warnings = () if self._failure else tuple(self._estimator.warnings)
        return Pulse(self._process, self._frames, warnings)

    def run(self, task: Task) -> Outcome:
        try:
            return self._failure or self._run(task)
        except Exception as error:
            return self._failure or _failure(error, task)

    def _run(self, task: Task) -> Outcome:
        match task:
            case Probe():
                info = probe(task.source.path)
                return Probed((info.width, info.height), info.duration_s)
            case Segment():
                print(title(task), flush=True)  # for the dashboard's log view
                return self._estimate(task)
            case Join():
                return join(task, self._request)

    def _estimate(self, task: Segment) -> Outcome:
        sampling = self._request.sampling
        numbers = range(task.start, task.stop, sampling.frame_stride)
        # The stream starts decoding now, while the networks may still be on the segment before.
        stream = SegmentStream(
            self._estimator, self._preparers, sampling, task.source.path, task.size, numbers
        )
        with stream:
            frames = self._networks.submit(self._collect, stream, task).result()
        if isinstance(frames, Failure):
            return frames
        started = time.perf_counter()
        span = Span(task.start, task.stop if len(frames) == len(numbers) else None)
        frames.save(task.workspace.segment_file(span))
        stream.seconds["write"] += time.perf_counter() - started
        return Estimated(span, len(frames), stream.seconds)

    def _collect(self, stream: SegmentStream, task: Segment) -> PoseFrames | Failure:
        if self._failure:  # the segment before broke the device, and this one is not to blame
            return self._failure
        pairs = []
        try:
            for pair in stream:
                pairs.append(pair)
                self._frames += 1
        except VideoError:
            raise
        except Exception as error:
            self._failure = _model_failure(error, task)
            return self._failure
        return PoseFrames.from_frames(pairs)


def _failure(error: Exception, task: Task | None) -> Failure:
    match error:
        case VideoError():
            is_systems = isinstance(error.__context__, OSError)
            return Failure(Cause.INPUT if is_systems else Cause.VIDEO, error.cause, task)
        case Stale():
            return Failure(Cause.STALE, str(error), task)
        case FileNotFoundError() if task:  # whoever took the video over has cleared its work away
            return Failure(Cause.STALE, f"{error.filename} is gone", task)
        case OSError() if task:
            return Failure(Cause.OUTPUT, error.strerror or str(error), task)
        case UsageError():
            return Failure(Cause.USAGE, str(error), task)
    return _model_failure(error, task)


def _model_failure(error: Exception, task: Task | None) -> Failure:
    traceback.print_exception(error)
    cause = Cause.MEMORY if classify(error) is Fault.OUT_OF_MEMORY else Cause.ACTOR
    text = str(error) if isinstance(error, RayjobsError) else f"{type(error).__name__}: {error}"
    return Failure(cause, " ".join(text.split()), task)

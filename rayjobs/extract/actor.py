"""The warm actor: loads its networks once, then probes, estimates and joins whatever it is given."""

import secrets
import socket
import time
import traceback
from collections.abc import Callable
from typing import NamedTuple

import ray

from rayjobs.dataset.workspace import Span
from rayjobs.errors import RayjobsError, UsageError, VideoError
from rayjobs.extract.devices import Device
from rayjobs.extract.joining import Stale, join
from rayjobs.extract.request import Request
from rayjobs.extract.segment import ModelError, SegmentRunner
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
from rayjobs.pose.faults import Fault, classify
from rayjobs.pose.loading import LoadedModel, load_model
from rayjobs.video.reader import cut_points, probe

PULSE_S = 0.5

Loader = Callable[[Request, str, int, int], LoadedModel]


def load_for(request: Request, provider: str, batch_size: int, threads: int) -> LoadedModel:
    options, decoder = request.sampling.options, request.hardware.decoder
    return load_model(request.model, options, provider, batch_size, threads, decoder)


class Identity(NamedTuple):
    device: Device
    process: str  # differs after a restart


class Pulse(NamedTuple):
    process: str
    frames: int  # estimated by this process
    messages: tuple[str, ...] = ()  # all that it has had to tell the user


class PoseActor:
    """Ray calls it on several threads."""

    def __init__(self, request: Request, name: str) -> None:
        self._request = request
        self._name = name
        self._process = secrets.token_hex(8)
        gpus = ray.get_gpu_ids()
        self._device = Device(socket.gethostname(), str(gpus[0]) if gpus else None)
        self._failure: Failure | None = Failure(Cause.RESTARTED, "the actor was restarted")

    def __repr__(self) -> str:
        return self._name

    def identify(self) -> Identity:
        return Identity(self._device, self._process)

    def load(self, loader: Loader, provider: str, batch_size: int, threads: int) -> Failure | None:
        try:
            self._model = loader(self._request, provider, batch_size, threads)
            self._runner = SegmentRunner(self._model, self._request.sampling, threads)
        except Exception as error:
            return _failure(error, None)
        self._failure = None
        return None

    def pulse(self) -> Pulse:
        time.sleep(PULSE_S)
        frames = 0 if self._failure else self._runner.frames
        return Pulse(self._process, frames, self._messages())

    def _messages(self) -> tuple[str, ...]:
        if self._failure:
            return ()
        runtime = self._model.runtime
        warnings = (f"{self._device}: {warning}" for warning in runtime.warnings)
        return *warnings, *(f"note: {note}" for note in runtime.notes)

    def run(self, task: Task) -> Outcome:
        try:
            return self._failure or self._run(task)
        except Exception as error:
            return self._failure or _failure(error, task)

    def _run(self, task: Task) -> Outcome:
        match task:
            case Probe():
                info, sampling = probe(task.source.path), self._request.sampling
                points = cut_points(info.keyframes_s, sampling.fps, sampling.alignment)
                return Probed((info.width, info.height), info.duration_s, points)
            case Segment():
                print(title(task), flush=True)  # for the dashboard's log view
                return self._estimate(task)
            case Join():
                return join(task, self._request)

    def _estimate(self, task: Segment) -> Outcome:
        numbers = range(task.start, task.stop, self._request.sampling.frame_stride)
        try:
            frames, seconds = self._runner.estimate(task.source.path, numbers, tag=task)
        except ModelError as failed:
            self._failure = self._failure or _model_failure(failed.error, failed.tags)
            return self._failure
        started = time.perf_counter()
        span = Span(task.start, task.stop if len(frames) == len(numbers) else None)
        frames.save(task.workspace.segment_file(span))
        seconds["write"] += time.perf_counter() - started
        return Estimated(span, len(frames), seconds, self._messages())


def _failure(error: Exception, task: Task | None) -> Failure:
    match error:
        case VideoError():
            is_systems = isinstance(error.__context__, OSError)
            return Failure(Cause.INPUT if is_systems else Cause.VIDEO, error.cause)
        case Stale():
            return Failure(Cause.STALE, str(error))
        case FileNotFoundError() if task:  # whoever took the video over has cleared its work away
            return Failure(Cause.STALE, f"{error.filename} is gone")
        case OSError() if task:
            return Failure(Cause.OUTPUT, error.strerror or str(error))
        case UsageError():
            return Failure(Cause.USAGE, str(error))
    return _model_failure(error, [task])


def _model_failure(error: Exception, tasks: list[object]) -> Failure:
    traceback.print_exception(error)
    cause = Cause.MEMORY if classify(error) is Fault.OUT_OF_MEMORY else Cause.ACTOR
    text = str(error) if isinstance(error, RayjobsError) else f"{type(error).__name__}: {error}"
    return Failure(cause, " ".join(text.split()), tuple(tasks))

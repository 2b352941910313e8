"""The warm actor: it builds its job's stage once, then runs whatever task it is given."""

import os
import secrets
import socket
import time
from contextlib import suppress
from typing import Any, NamedTuple

import ray

from rayjobs.cluster.node import GPU_LABEL
from rayjobs.engine.job import Job
from rayjobs.engine.messages import Cause, Failure, Finalize, Probe, Report, Segment, Task, TaskResult, title
from rayjobs.engine.stage import ActorResources, ActorStage
from rayjobs.engine.state.failures import Location
from rayjobs.hardware import Cpus, keep_to
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.retries import briefly

HEARTBEAT_S = 0.5


class Reply(NamedTuple):
    value: Any
    process: str  # differs after a restart
    report: Report


class VideoActor:
    """Ray calls it on several threads."""

    def __init__(self, job: Job, name: str) -> None:
        self._job = job
        self._name = name
        self._process = secrets.token_hex(8)
        labels = ray.get_runtime_context().get_node_labels()
        gpus = (str(labels.get(f"{GPU_LABEL}{gpu}", gpu)) for gpu in ray.get_gpu_ids())
        self._location = Location(socket.gethostname(), ",".join(gpus) or None)
        self._stage: ActorStage | None = None
        self._failure: Failure | None = Failure(Cause.RESTARTED, "the actor was restarted")

    def __repr__(self) -> str:
        return self._name

    def locate(self) -> Reply:
        return self._reply(self._location)

    def set_up(self, threads: int, batch_size: int, cpus: Cpus) -> Reply:
        if cpus:
            keep_to(cpus)
        try:
            from rayjobs.engine.actors.runner import StageRunner  # The driver does without its imports.

            refresh_from_root(self._job.folder)
            if self._job.working_folder:
                refresh_from_root(self._job.working_folder)
                with suppress(FileNotFoundError):  # It may lie on the driver's own disk, and not be needed.
                    os.chdir(self._job.working_folder)
            self._stage = self._job.build(ActorResources(self._location, threads, batch_size))
            self._stage.warm_up()
            self._runner = StageRunner(self._job, self._stage)
            self._failure = None
        except Exception as error:
            self._failure = Failure.of(error, None, self._job.folder)
        return self._reply(self._failure)

    def heartbeat(self) -> Reply:
        time.sleep(HEARTBEAT_S)
        return self._reply(None)

    def run(self, task: Task) -> Reply:
        try:
            with briefly():  # The driver does the waiting, or this would look like a hang.
                result = self._failure or self._run(task)
        except Exception as error:
            result = self._failure or Failure.of(error, task, self._job.folder)
        if isinstance(result, Failure) and result.needs_restart:
            result = self._failure = self._failure or result  # The first names the tasks that caused it.
        return self._reply(result)

    def _run(self, task: Task) -> TaskResult:
        assert self._stage
        task.source.catch_up()
        match task:
            case Probe():
                return self._stage.probe(task.source)
            case Segment():
                print(title(task), flush=True)  # for the dashboard's log view
                return self._runner.process(task)
            case Finalize():
                return self._runner.finalize(task)

    def _reply(self, value: object) -> Reply:
        return Reply(value, self._process, self._stage.report() if self._stage else Report())

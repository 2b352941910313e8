"""The driver's side of one actor. It carries out the scheduler's commands, and notices hangs and deaths."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayjobs.cluster import ray_internals
from rayjobs.engine.actors.actor import Reply, VideoActor
from rayjobs.engine.actors.shares import Node, Share
from rayjobs.engine.job import MAX_DECODING_THREADS, Job
from rayjobs.engine.messages import Failure, Finalize, Processed, Segment, TaskResult, title
from rayjobs.engine.scheduling.retry import Assignment
from rayjobs.engine.scheduling.segments import KEYFRAME_GAP_FRAMES
from rayjobs.engine.state.failures import Location
from rayjobs.hardware import Cpus, Machine, this_machine

SMALL_TASKS_AT_ONCE = 2
NODE_ANSWER_S = 120.0  # Ray can take a node for alive while its file system hangs
_PLACING_S = 30.0
_DEATHS_AT_START = 5  # in one _PLACING_S
_FINALIZE_FRAME_S = 0.02  # it reports no progress, and may sync a file for each frame


class Phase(Enum):
    PLACING = auto()  # waiting for Ray to start, or restart, the process
    SETTING_UP = auto()
    READY = auto()
    CHECKING_NODE = auto()  # it died; did its node?
    PARKED = auto()  # holds its share of a GPU that it may not use, so that Ray puts no other actor there
    GONE = auto()


@dataclass(frozen=True)
class Placed:
    """It has a new process, which is to be set up or parked."""


@dataclass(frozen=True)
class NotPlaced:
    reason: str
    is_node_alive: bool


@dataclass(frozen=True)
class SetUp:
    failure: Failure | None


@dataclass(frozen=True)
class Finished:
    assignment: Assignment
    result: TaskResult


@dataclass(frozen=True)
class Died:
    assignments: Sequence[Assignment]
    reason: str
    is_node_alive: bool
    was_setting_up: bool = False


WorkerEvent = Placed | NotPlaced | SetUp | Finished | Died
_Handler = Callable[[Any], WorkerEvent | None]


def ask_node(node_id: str) -> Any:
    """What a node really allows, as a Machine. Any answer also shows that the node is alive."""
    on_node = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return ray.remote(this_machine).options(num_cpus=0, max_retries=0, scheduling_strategy=on_node).remote()


class Worker:
    def __init__(
        self, name: str, node: Node, share: Share, job: Job, hang_timeout_s: float, cpus: Cpus = ()
    ) -> None:
        self.name, self.node, self.cpus = name, node, cpus
        self.location = Location(node.host, None)
        self.phase = Phase.PLACING
        self.is_leaving = False
        self.batch_size = job.batch_size
        self.running: list[Assignment] = []
        self.calls: dict[Any, tuple[int, _Handler]] = {}  # under way, each with its generation
        self._share, self._job, self._hang_timeout_s = share, job, hang_timeout_s
        self._process = ""
        self._generation = 0  # replies from an earlier one are ignored
        self._activity = self._reported_frames = self._finished_frames = 0
        self._stalled_s = 0.0
        self._restarts: int | None = None  # when last looked at, while it is placed
        self._decoders = min(share.threads, MAX_DECODING_THREADS) + (job.gpu_decoders if share.gpus else 0)
        options = {
            "name": name,
            "num_cpus": share.cpus,
            "num_gpus": share.gpus,
            "max_restarts": -1,
            "max_concurrency": self._decoders + 1 + SMALL_TASKS_AT_ONCE + 2,
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node.id, soft=False),
        }
        self._actor: Any = ray.remote(VideoActor).options(**options).remote(job, name)
        self._locate(was_killed=True)

    @property
    def segments(self) -> list[Assignment]:
        return [one for one in self.running if isinstance(one.task, Segment)]

    @property
    def wants_segment(self) -> bool:
        """Until each decoding thread has a piece, and one is waiting. A short video is only one piece."""
        pieces = [max(1, one.expected_frames // KEYFRAME_GAP_FRAMES) for one in self.segments]
        return not pieces or (
            self._job.batches_segments and (len(pieces) < 2 or sum(pieces) <= self._decoders)
        )

    @property
    def unfinished_frames(self) -> int:
        """Processed, of segments that are still under way."""
        return max(0, self._reported_frames - self._finished_frames)

    @property
    def is_isolated(self) -> bool:
        return any(one.is_isolated for one in self.running)

    @property
    def is_crowded_out(self) -> bool:
        """Ray finds no room for it: another job has the GPU, or took it during a restart."""
        return self.phase is Phase.PLACING and self._stalled_s > _PLACING_S

    @property
    def is_usable(self) -> bool:
        return bool(self._process) and not self.is_crowded_out and not self.is_leaving

    def set_up(self) -> None:
        self._enter(Phase.SETTING_UP)
        self._expect(
            self._actor.set_up.remote(self._share.threads, self.batch_size, self.cpus), self._on_set_up
        )
        self._await_heartbeat()

    def start(self, assignment: Assignment) -> None:
        if not self.running:
            self._stalled_s = 0.0
        self.running.append(assignment)
        call = self._actor.run.options(name=title(assignment.task)).remote(assignment.task)
        self._expect(call, partial(self._on_result, assignment))

    def restart(self) -> list[Assignment]:
        """Gives back what it was running."""
        ray.kill(self._actor, no_restart=False)
        self._locate(was_killed=True)
        return self._take_running()

    def park(self) -> None:
        self._enter(Phase.PARKED)

    def stop(self) -> list[Assignment]:
        self._enter(Phase.GONE)
        ray.kill(self._actor)
        return self._take_running()

    def receive(self, call: Any, reply: Any) -> WorkerEvent | None:
        """`reply` is the call's value, or Ray's error."""
        generation, handle = self.calls.pop(call)
        if generation != self._generation:
            return None
        if self.phase in (Phase.SETTING_UP, Phase.READY):
            if isinstance(reply, RayError) or reply.process != self._process:
                self._check_node_alive(_crash_reason(reply))
                return None
            self._reported_frames = max(self._reported_frames, reply.report.frames)
            if reply.report.activity > self._activity:
                self._activity, self._stalled_s = reply.report.activity, 0.0
        return handle(reply)

    def watch(self, elapsed_s: float) -> Died | NotPlaced | None:
        self._stalled_s += elapsed_s
        is_setting_up = self.phase is Phase.SETTING_UP
        limit_s = max(self._hang_timeout_s, self._job.set_up_timeout_s if is_setting_up else 0)
        finalizing = (one.video for one in self.running if isinstance(one.task, Finalize))
        limit_s += sum(video.expected_frames for video in finalizing) * _FINALIZE_FRAME_S
        if (is_setting_up or (self.phase is Phase.READY and self.running)) and self._stalled_s > limit_s:
            ray.kill(self._actor, no_restart=False)
            self._check_node_alive(f"hung: no progress for {limit_s:.0f} s", was_killed=True)
        elif self.phase is Phase.CHECKING_NODE and self._stalled_s > NODE_ANSWER_S:
            return Died(self.restart(), "its node does not answer", is_node_alive=False)
        elif self.phase is Phase.PLACING and self._stalled_s % _PLACING_S < elapsed_s < self._stalled_s:
            # Ray restarts for ever, and tells nobody, a process that can't even import us.
            earlier, self._restarts = self._restarts, ray_internals.restarts_of(self._actor)
            if earlier is not None and self._restarts - earlier >= _DEATHS_AT_START:
                return NotPlaced("its actor keeps dying as it starts; can that node import rayjobs?", True)
        return None

    def _enter(self, phase: Phase) -> None:
        self.phase, self._stalled_s = phase, 0.0
        self._generation += 1

    def _expect(self, call: Any, handle: _Handler) -> None:
        self.calls[call] = self._generation, handle

    def _take_running(self) -> list[Assignment]:
        running, self.running = self.running, []
        self._activity = self._reported_frames = self._finished_frames = 0
        return running

    def _locate(self, was_killed: bool) -> None:
        self._enter(Phase.PLACING)
        self._restarts = None
        call = self._actor.locate.options(max_task_retries=-1).remote()
        self._expect(call, partial(self._on_located, was_killed))

    def _on_located(self, was_killed: bool, reply: Reply | RayError) -> Placed | None:
        if isinstance(reply, RayError):
            self._enter(Phase.CHECKING_NODE)
            reason = f"Ray could not start an actor: {str(reply).strip().splitlines()[-1]}"
            self._expect(
                ask_node(self.node.id), lambda answer: NotPlaced(reason, isinstance(answer, Machine))
            )
        elif reply.process == self._process:  # the old process lingers, or was only cut off
            if not was_killed:
                ray.kill(self._actor, no_restart=False)
            self._locate(was_killed=True)
        else:
            self.location, self._process = reply.value, reply.process
            return Placed()
        return None

    def _on_set_up(self, reply: Reply) -> SetUp:
        if reply.value is None:
            self.phase = Phase.READY
        return SetUp(reply.value)

    def _await_heartbeat(self, _: object = None) -> None:
        # One is always under way, so its name is the process's title in the dashboard.
        name = title((self.segments or self.running)[0].task) if self.running else "idle"
        call = self._actor.heartbeat.options(name=name, enable_task_events=False).remote()
        self._expect(call, self._await_heartbeat)

    def _on_result(self, assignment: Assignment, reply: Reply) -> Finished:
        self.running.remove(assignment)
        if isinstance(reply.value, Processed):
            self._finished_frames += reply.value.frames
        # Small tasks that keep finishing must not hide a segment that hangs.
        if isinstance(assignment.task, Segment) or not self.segments:
            self._stalled_s = 0.0
        return Finished(assignment, reply.value)

    def _check_node_alive(self, reason: str, was_killed: bool = False) -> None:
        """Ray reports a dead actor well before a dead node, so its death counts once the node answers."""
        was_setting_up = self.phase is Phase.SETTING_UP
        self._enter(Phase.CHECKING_NODE)

        def on_answer(answer: Machine | RayError) -> Died:
            self._locate(was_killed)
            return Died(self._take_running(), reason, isinstance(answer, Machine), was_setting_up)

        self._expect(ask_node(self.node.id), on_answer)


def _crash_reason(reply: object) -> str:
    if isinstance(reply, OutOfMemoryError):
        return "the actor was killed because its node ran out of memory"
    return "the actor's process crashed or was killed"

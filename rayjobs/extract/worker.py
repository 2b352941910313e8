"""The driver's side of one actor: placing it, loading it, watching it, and finding out why it died."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any, Protocol

import ray
from ray.exceptions import OutOfMemoryError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayjobs.cluster.resources import allowed_cpus
from rayjobs.errors import UsageError
from rayjobs.extract.actor import Identity, Loader, PoseActor, Pulse
from rayjobs.extract.cuts import KEYFRAME_GAP_FRAMES
from rayjobs.extract.devices import MAX_DECODING_THREADS, Device, Health, Node, Share
from rayjobs.extract.replies import Replies
from rayjobs.extract.request import Request
from rayjobs.extract.schedule import Assignment
from rayjobs.extract.tasks import Cause, Estimated, Failure, Join, Outcome, Segment, title

MIN_SEGMENTS_AT_ONCE = 2  # the next is decoding while one ends
CHORES_AT_ONCE = 2
NODE_ANSWER_S = 120.0  # Ray can take a node for alive while its file system hangs
_PLACING_S = 30.0
_JOIN_FRAME_S = 0.02  # a join reports no progress, and may sync a file for each frame
_LEAVE_THE_ACTOR_SOUND = (Cause.VIDEO, Cause.INPUT, Cause.OUTPUT, Cause.STALE)
_LOAD_TIMEOUT_S = {"tensorrt": 3600.0, "cuda": 600.0, "cpu": 600.0}  # TensorRT may have engines to build


class Listener(Protocol):
    def finished(self, assignment: Assignment, outcome: Outcome, device: Device) -> None: ...

    def interrupted(
        self,
        innocent: Sequence[Assignment],
        suspects: Sequence[Assignment],
        actor: str,
        device: Device,
        reason: str,
    ) -> None: ...

    def quarantined(self, device: Device, cause: str) -> None: ...

    def say(self, message: str) -> None: ...


@dataclass(frozen=True)
class Setting:
    """What all the workers of a run share."""

    request: Request
    provider: str
    loader: Loader
    health: Health
    replies: Replies
    listener: Listener
    said: set[str] = field(default_factory=set)


class Phase(Enum):
    PLACING = auto()  # waiting for Ray to start, or restart, the process
    LOADING = auto()
    READY = auto()
    INQUEST = auto()  # it died; did its node?
    PARKED = auto()  # holds its share of a GPU that it may not use, so that Ray puts no other actor there
    GONE = auto()


def ask_node(node_id: str) -> Any:
    """The cores that a node really allows. Any answer also shows that the node is alive."""
    on_node = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return ray.remote(allowed_cpus).options(num_cpus=0, max_retries=0, scheduling_strategy=on_node).remote()


class Worker:
    def __init__(self, name: str, node: Node, share: Share, setting: Setting) -> None:
        self.name, self.node = name, node
        self.device = Device(node.host, None)
        self.phase = Phase.PLACING
        self.running: list[Assignment] = []
        self.is_placed = False
        self.unreported_frames = 0  # estimated, of segments that are not finished
        self._share, self._setting = share, setting
        self._batch_size = setting.request.hardware.batch_size
        self._process = ""
        self._life = 0  # replies from an earlier life are ignored
        self._last_pulse = Pulse("", 0)
        self._stalled_s = 0.0
        self._decoders = min(share.threads, MAX_DECODING_THREADS)
        options = {
            "name": name,
            "num_cpus": share.cpus,
            "num_gpus": share.gpus,
            "max_restarts": -1,
            "max_concurrency": max(MIN_SEGMENTS_AT_ONCE, self._decoders + 1) + CHORES_AT_ONCE + 2,
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node.id, soft=False),
        }
        self._actor: Any = ray.remote(PoseActor).options(**options).remote(setting.request, name)
        self._identify(was_killed=True)

    @property
    def segments(self) -> list[Assignment]:
        return [one for one in self.running if isinstance(one.task, Segment)]

    @property
    def wants_segment(self) -> bool:
        """Until each decoding thread has a piece, and one is waiting. A short video is only one piece."""
        pieces = [max(1, one.expected_frames // KEYFRAME_GAP_FRAMES) for one in self.segments]
        return len(pieces) < MIN_SEGMENTS_AT_ONCE or sum(pieces) <= self._decoders

    @property
    def is_holding_trial(self) -> bool:
        return any(one.is_trial for one in self.running)

    @property
    def is_crowded_out(self) -> bool:
        """Ray finds no room for it: another job has the GPU, or took it during a restart."""
        return self.phase is Phase.PLACING and self._stalled_s > _PLACING_S

    def start(self, assignment: Assignment) -> None:
        if not self.running:
            self._stalled_s = 0.0
        self.running.append(assignment)
        call = self._actor.run.options(name=title(assignment.task)).remote(assignment.task)
        self._expect(call, partial(self._on_outcome, assignment))

    def watch(self, elapsed_s: float) -> None:
        self._stalled_s += elapsed_s
        limit_s = self._setting.request.patience.hang_timeout_s
        if self.phase is Phase.LOADING:
            limit_s = max(limit_s, _LOAD_TIMEOUT_S[self._setting.provider])
        limit_s += sum(
            one.video.expected_frames * _JOIN_FRAME_S for one in self.running if isinstance(one.task, Join)
        )
        is_at_work = self.phase is Phase.LOADING or (self.phase is Phase.READY and bool(self.running))
        if is_at_work and self._stalled_s > limit_s:
            self._kill()
            self._hold_inquest(f"hung: no progress for {limit_s:.0f} s", was_killed=True)
        elif self.phase is Phase.INQUEST and self._stalled_s > NODE_ANSWER_S:
            self._restart([], "its node does not answer")

    def park_if_quarantined(self) -> None:
        if self.phase is Phase.READY and self.device in self._setting.health.quarantined:
            self._restart([], "its device was quarantined")

    def dismiss(self) -> None:
        self._enter(Phase.GONE)
        self._setting.health.remove(self.name)
        ray.kill(self._actor)

    def lose(self) -> None:
        """Its node is gone. What it was running goes back, uncharged."""
        self.dismiss()
        self._hand_back([], "its node was lost")

    def _enter(self, phase: Phase) -> None:
        self.phase, self._stalled_s = phase, 0.0
        self._life += 1

    def _expect(self, call: Any, handle: Callable[[Any], None]) -> None:
        life = self._life
        self._setting.replies.expect(call, lambda reply: handle(reply) if life == self._life else None)

    def _kill(self) -> None:
        ray.kill(self._actor, no_restart=False)

    def _identify(self, was_killed: bool) -> None:
        self._enter(Phase.PLACING)
        call = self._actor.identify.options(max_task_retries=-1).remote()
        self._expect(call, partial(self._on_identity, was_killed))

    def _on_identity(self, was_killed: bool, identity: Identity | RayError) -> None:
        if isinstance(identity, RayError):
            self._enter(Phase.INQUEST)
            self._expect(ask_node(self.node.id), partial(self._on_never_started, identity))
        elif identity.process == self._process:  # the old process lingers, or was only cut off
            if not was_killed:
                self._kill()
            self._identify(was_killed=True)
        else:
            self.device, self._process, self.is_placed = identity.device, identity.process, True
            self._setting.health.place(self.name, self.device)
            self._load()

    def _on_never_started(self, error: RayError, node_reply: int | RayError) -> None:
        cause = f"Ray could not start an actor: {str(error).strip().splitlines()[-1]}"
        if not isinstance(node_reply, RayError) and self._setting.health.quarantine(self.device, cause):
            self._setting.listener.quarantined(self.device, cause)
        self._enter(Phase.PARKED if self.device in self._setting.health.quarantined else Phase.GONE)

    def _load(self) -> None:
        setting = self._setting
        if not setting.health.may_run(self.name, self.device):
            self._enter(Phase.PARKED)
            return
        self._enter(Phase.LOADING)
        call = self._actor.load.remote(
            setting.loader, setting.provider, self._batch_size, self._share.threads
        )
        self._expect(call, self._on_loaded)

    def _on_loaded(self, reply: Failure | RayError | None) -> None:
        if isinstance(reply, RayError):
            self._hold_inquest(_death(reply))
        elif isinstance(reply, Failure):
            if not self._mend(reply):
                self._failed_to_start(reply.message)
            self._restart([], reply.message)
        else:
            self._setting.health.started(self.name, self.device)
            self._enter(Phase.READY)
            self._last_pulse = Pulse(self._process, 0)
            self._take_pulse()

    def _failed_to_start(self, cause: str) -> None:
        health = self._setting.health
        is_last_try = health.failed_to_start(self.name, self.device)
        if is_last_try and not self._retire(cause) and health.quarantine(self.device, cause):
            self._setting.listener.quarantined(self.device, cause)

    def _retire(self, cause: str) -> bool:
        if is_retired := self._setting.health.retire(self.name, self.device):
            self._setting.listener.say(f"{self.device} continues with one actor fewer: {cause}")
        return is_retired

    def _mend(self, failure: Failure) -> bool:
        """True if a restart will cure the failure, so that nothing is to blame."""
        if failure.cause is Cause.USAGE:
            raise UsageError(failure.message)
        if failure.cause is Cause.MEMORY and self._batch_size > 1:
            self._batch_size //= 2
            self._setting.listener.say(
                f"{self.device} ran out of memory; its batch is now {self._batch_size}"
            )
            return True
        return failure.cause is Cause.MEMORY and self._retire(failure.message)

    def _take_pulse(self) -> None:
        # A pulse is always under way, so its name is the process's title in the dashboard.
        name = title((self.segments or self.running)[0].task) if self.running else "idle"
        self._expect(self._actor.pulse.options(name=name, enable_task_events=False).remote(), self._on_pulse)

    def _on_pulse(self, pulse: Pulse | RayError) -> None:
        if isinstance(pulse, RayError) or pulse.process != self._process:
            self._hold_inquest(_death(pulse))
            return
        last, self._last_pulse = self._last_pulse, pulse
        self._say_once(pulse.messages)
        self.unreported_frames += pulse.frames - last.frames
        if pulse.frames > last.frames:
            self._stalled_s = 0.0
        self._take_pulse()

    def _say_once(self, messages: Sequence[str]) -> None:
        for message in messages:
            if message not in self._setting.said:
                self._setting.said.add(message)
                self._setting.listener.say(message)

    def _on_outcome(self, assignment: Assignment, outcome: Outcome | RayError) -> None:
        if isinstance(outcome, RayError):
            self._hold_inquest(_death(outcome))
        elif not isinstance(outcome, Failure) or outcome.cause in _LEAVE_THE_ACTOR_SOUND:
            self.running.remove(assignment)
            if isinstance(outcome, Estimated):
                self.unreported_frames -= outcome.frames
                self._say_once(outcome.messages)
            # Chores that keep finishing must not hide a segment that hangs.
            if isinstance(assignment.task, Segment) or not self.segments:
                self._stalled_s = 0.0
            self._setting.listener.finished(assignment, outcome, self.device)
        elif outcome.cause is Cause.RESTARTED or self._mend(outcome):
            self._restart([], outcome.message)
        else:
            self._restart([one for one in self.running if one.task in outcome.tasks], outcome.message)

    def _restart(self, suspects: list[Assignment], reason: str) -> None:
        self._kill()
        self._identify(was_killed=True)
        self._hand_back(suspects, reason)

    def _hold_inquest(self, reason: str, was_killed: bool = False) -> None:
        """Ray reports a dead actor well before a dead node, so nothing is charged until the node answers."""
        was_loading = self.phase is Phase.LOADING
        self._enter(Phase.INQUEST)

        def conclude(node_reply: int | RayError) -> None:
            is_node_alive = not isinstance(node_reply, RayError)
            if is_node_alive and was_loading:
                self._failed_to_start(reason)
            self._identify(was_killed)
            self._hand_back(list(self.running) if is_node_alive else [], reason)

        self._expect(ask_node(self.node.id), conclude)

    def _hand_back(self, suspects: list[Assignment], reason: str) -> None:
        innocent = [one for one in self.running if one not in suspects]
        self.running, self.unreported_frames = [], 0
        if innocent or suspects:
            self._setting.listener.interrupted(innocent, suspects, self.name, self.device, reason)


def _death(reply: object) -> str:
    if isinstance(reply, OutOfMemoryError):
        return "the actor was killed because its node ran out of memory"
    return "the actor's process crashed or was killed"

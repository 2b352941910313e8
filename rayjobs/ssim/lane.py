"""Running a suite's tasks on Ray, each in an actor that holds its GPUs on one node."""

import asyncio
import itertools
import math
import signal
import time
from collections import defaultdict
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayjobs.cluster.command_actor import Place, new_command_actor
from rayjobs.cluster.ray_internals import free_gpus_by_node
from rayjobs.cluster.session import living_nodes
from rayjobs.console import say
from rayjobs.errors import RayjobsError
from rayjobs.process.supervised import GRACE_S
from rayjobs.ssim.discovery import Task
from rayjobs.ssim.invocation import Invocation
from rayjobs.ssim.junit import read_tally
from rayjobs.ssim.logs import Logs
from rayjobs.ssim.outcomes import Outcome, Results, TaskStatus, judge
from rayjobs.ssim.packing import GpuNode, Hold, expected_durations, pack, refuse_wider

# Only nodes that join and GPUs that other jobs free wait for this; a task's end is noticed at once.
SURVEY_INTERVAL_S = 0.5
PORT_WAIT_S = 5.0
KILL_WAIT_S = 5.0


@dataclass(frozen=True)
class Limits:
    gpus: int | None = None
    timeout_s: float | None = None
    grace_s: float = GRACE_S


@dataclass
class _Attempt:
    task: Task
    node_id: str
    actor: Any
    place: Place | None = None
    started_at: float | None = None

    @property
    def elapsed_s(self) -> float:
        return 0.0 if self.started_at is None else time.monotonic() - self.started_at


class Lane:
    def __init__(
        self,
        results: Results,
        invocation: Invocation,
        logs: Logs,
        limits: Limits,
        remembered_s: Mapping[str, float],
    ) -> None:
        self._results = results
        self._invocation = invocation
        self._logs = logs
        self._limits = limits
        self._expected_s = expected_durations(results.tasks, remembered_s)
        self._capacity = Capacity(limits.gpus)
        self._attempts: dict[asyncio.Task[None], _Attempt] = {}
        self._port_turns = itertools.count()
        self._halted = asyncio.Event()
        self._kill_now = asyncio.Event()
        self._blocked = False

    def run(self) -> None:
        """Fill the results. Ctrl-C or SIGTERM ends the tasks as a failure would; a second one kills them."""
        sizes = [node.gpus for node in self._survey()]
        hint = "" if any(sizes) else "; --local --gpus N gives N logical slots on this machine"
        refuse_wider(self._results.tasks, max(sizes), f"the largest node has {max(sizes)}{hint}")
        self._logs.prepare()
        say(f"tasks: {len(self._results.tasks)}, GPUs: {sum(sizes)}, logs: {self._logs.folder}")
        asyncio.run(self._schedule())

    async def _schedule(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._interrupt)
        while self._attempts or (self._results.waiting and not self._results.halt_reason):
            if self._results.waiting and not self._results.halt_reason:
                self._start_what_fits()
            if not self._attempts:
                await _first_of(self._halted.wait(), timeout_s=SURVEY_INTERVAL_S)
                continue
            ended, _ = await asyncio.wait(
                self._attempts, timeout=SURVEY_INTERVAL_S, return_when=asyncio.FIRST_COMPLETED
            )
            for run in ended:
                self._capacity.note_change(self._attempts.pop(run).node_id)
                run.result()

    def _survey(self) -> list[GpuNode]:
        ours = defaultdict(list)
        for attempt in self._attempts.values():
            remaining_s = max(0.0, self._expected_s[attempt.task] - attempt.elapsed_s)
            ours[attempt.node_id].append(Hold(remaining_s, attempt.task.gpus))
            if attempt.place is None:
                self._capacity.note_change(attempt.node_id)
        return self._capacity.survey(ours)

    def _start_what_fits(self) -> None:
        nodes = self._survey()
        for task, node_id in pack(self._results.waiting, nodes, self._expected_s):
            self._results.waiting.remove(task)
            there = NodeAffinitySchedulingStrategy(node_id, soft=False)
            attempt = _Attempt(task, node_id, new_command_actor(task.gpus, scheduling_strategy=there))
            self._attempts[asyncio.create_task(self._try(attempt))] = attempt
            self._capacity.note_change(node_id)
        was_blocked, self._blocked = self._blocked, not self._attempts
        if self._blocked and all(task.gpus > node.gpus for task in self._results.waiting for node in nodes):
            self._results.halt("no node that is left has enough GPUs")
            self._spread_halt()
        elif self._blocked and not was_blocked:
            say("waiting for GPUs that other jobs hold")

    async def _try(self, attempt: _Attempt) -> None:
        task = attempt.task
        try:
            if await self._start(attempt):
                self._record(task, await self._supervise(attempt))
        except RayTaskError as error:  # The actor could not get a port, or open the log.
            host = f" on {attempt.place.host}" if attempt.place else ""
            self._record(task, Outcome(TaskStatus.FAILED, f"cannot start{host}: {error.cause}"))
        except RayError:
            cause = f"its actor or node{f' ({attempt.place.host})' if attempt.place else ''} was lost"
            say(f"{task.name}: {cause}{'; it will run again' if self._results.lose(task, cause) else ''}")
            self._spread_halt()
        finally:
            ray.kill(attempt.actor)

    async def _start(self, attempt: _Attempt) -> bool:
        """False if the lane halted first."""
        ready = asyncio.ensure_future(self._get_ready(attempt))
        await _first_of(asyncio.shield(ready), self._halted.wait())
        if self._halted.is_set():
            ready.cancel()
            return False
        place, port = ready.result()
        attempt.started_at = time.monotonic()
        await attempt.actor.start.remote(self._invocation.command(attempt.task, port, self._logs))
        say(f"started {attempt.task.name} on {place.host}, GPU {','.join(place.gpus)}")
        return True

    async def _get_ready(self, attempt: _Attempt) -> tuple[Place, int]:
        attempt.place = place = await attempt.actor.place.remote()
        ports = self._invocation.ports(next(self._port_turns))
        needed_since = time.monotonic()
        while True:
            try:
                return place, await attempt.actor.reserve_port.remote(ports)
            except RayjobsError:
                if any(a.started_at and a.node_id == attempt.node_id for a in self._attempts.values()):
                    needed_since = time.monotonic()  # That sibling's port will come free.
                elif time.monotonic() - needed_since > PORT_WAIT_S:
                    raise
            await asyncio.sleep(SURVEY_INTERVAL_S)

    async def _supervise(self, attempt: _Attempt) -> Outcome:
        # Asking again rides out a broken connection, so only an actor that Ray knows to be dead is replaced.
        ending = asyncio.ensure_future(attempt.actor.wait.options(max_task_retries=-1).remote())
        await _first_of(asyncio.shield(ending), self._halted.wait(), timeout_s=self._limits.timeout_s)
        if ending.done():
            tally = read_tally(self._logs.report(attempt.task))
            return judge(ending.result(), attempt.elapsed_s, tally, filtered=self._invocation.is_filtered)
        if reason := self._results.halt_reason:
            status, note = TaskStatus.TERMINATED, f"stopped: {reason}"
        else:
            status, note = TaskStatus.FAILED, f"timed out after {self._limits.timeout_s:g} s"
            self._results.fail_fast(attempt.task)  # The siblings need not sit out this task's grace.
            self._spread_halt()
        return Outcome(status, note, await self._stop(attempt.actor, ending), attempt.elapsed_s)

    async def _stop(self, actor: Any, ending: asyncio.Future[int]) -> int | None:
        """The exit code, or None if the actor is gone or does not answer."""
        actor.stop.remote(self._limits.grace_s)
        await _first_of(asyncio.shield(ending), self._kill_now.wait(), timeout_s=self._limits.grace_s)
        if not ending.done():
            actor.stop.remote(0, signal.SIGKILL)
            await _first_of(asyncio.shield(ending), timeout_s=KILL_WAIT_S)
        return None if ending.cancel() or ending.exception() else ending.result()

    def _record(self, task: Task, outcome: Outcome) -> None:
        self._results.record(task, outcome)
        say(f"{outcome.status} {task.name}" + (f" ({outcome.note})" if outcome.note else ""))
        self._spread_halt()

    def _interrupt(self) -> None:
        if self._results.interrupted:
            self._kill_now.set()
        self._results.interrupt()
        self._spread_halt()

    def _spread_halt(self) -> None:
        if self._results.halt_reason and not self._halted.is_set():
            self._halted.set()
            say(f"stopping: {self._results.halt_reason}")


async def _first_of(*events: Awaitable[object], timeout_s: float | None = None) -> None:
    """Wait until one has happened or time is up, and cancel the rest."""
    futures = [asyncio.ensure_future(event) for event in events]
    await asyncio.wait(futures, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
    for future in futures:
        if not future.cancel():
            future.exception()  # The caller looks into it; otherwise asyncio would print it.


# Ray's count of a node's free GPUs lags behind the start and end of our own actors.
SETTLING_S = 1.0


class Capacity:
    """The GPUs that the lane may use, node by node, on a cluster that it shares with other jobs."""

    def __init__(self, most_gpus: int | None = None) -> None:
        self._most_gpus = most_gpus
        self._held_by_others: dict[str, int] = {}
        self._changed_at: dict[str, float] = {}

    def note_change(self, node_id: str) -> None:
        """An actor of ours is starting or has just ended there."""
        self._changed_at[node_id] = time.monotonic()

    def survey(self, ours: Mapping[str, Sequence[Hold]]) -> list[GpuNode]:
        """The live nodes, with our holds and those of other jobs, whose end nobody knows."""
        sizes = {node_id: int(node["Resources"].get("GPU", 0)) for node_id, node in living_nodes().items()}
        free_gpus = free_gpus_by_node()
        nodes = []
        for node_id, gpus in _allot(sizes, self._most_gpus).items():
            holds = ours.get(node_id, ())
            if time.monotonic() - self._changed_at.get(node_id, -math.inf) > SETTLING_S:
                usable = free_gpus.get(node_id, 0) + sum(hold.gpus for hold in holds)
                self._held_by_others[node_id] = max(0, gpus - usable)
            nodes.append(
                GpuNode(node_id, gpus, [*holds, Hold(math.inf, self._held_by_others.get(node_id, 0))])
            )
        return nodes


def _allot(sizes: Mapping[str, int], most_gpus: int | None) -> dict[str, int]:
    """Up to `most_gpus` in all, from the largest nodes, which suit the widest tasks."""
    left = sum(sizes.values()) if most_gpus is None else most_gpus
    shares = {}
    for node_id in sorted(sizes, key=lambda node_id: (-sizes[node_id], node_id)):
        shares[node_id] = min(sizes[node_id], left)
        left -= shares[node_id]
    return shares

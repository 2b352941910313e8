"""The actors of one run, kept in step with the cluster's nodes as those come and go."""

import math
import secrets
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError

from rayjobs.cluster import ray_internals
from rayjobs.cluster.session import living_nodes
from rayjobs.cluster.workers import GpuWorkers
from rayjobs.engine.actors.actor import Reply
from rayjobs.engine.actors.shares import Node, Share, cpu_share, share_of
from rayjobs.engine.actors.worker import NODE_ANSWER_S, Died, Phase, Worker, WorkerEvent, ask_node
from rayjobs.engine.job import Job, RunOptions
from rayjobs.engine.messages import Report
from rayjobs.hardware import Machine, this_machine

_LIST_NODES_EVERY_S = 1.0
_LONGEST_TICK_S = 2.0


class NodeLost(NamedTuple):
    host: str


class NodeLeaving(NamedTuple):
    """Its job is ending. Its actors finish what they have."""

    host: str


class GpusJoined(NamedTuple):
    """A node with GPUs has joined a run that was on CPUs alone."""

    host: str
    why_unused: str | None


class NoActors(NamedTuple):
    """None is left, and no node has room for another."""

    for_s: float


PoolEvent = tuple[Worker, WorkerEvent] | NodeLost | NodeLeaving | GpusJoined | NoActors | Report


def most_gpus_on_a_node() -> int:
    return max(int(node["Resources"].get("GPU", 0)) for node in living_nodes().values())


def living_machines() -> list[Machine]:
    """Of the nodes that answer."""
    calls = [ask_node(node_id) for node_id in living_nodes()]
    ready, _ = ray.wait(calls, num_returns=len(calls), timeout=NODE_ANSWER_S)
    return [machine for machine in map(_value, ready) if isinstance(machine, Machine)]


class Pool:
    def __init__(self, job: Job, options: RunOptions, videos: int) -> None:
        gpus = {node_id: int(node["Resources"].get("GPU", 0)) for node_id, node in living_nodes().items()}
        self.gpus_per_actor = job.placement.gpus_per_actor(max(gpus.values()))
        self._known_nodes = set(gpus)
        self._gpu_workers = GpuWorkers()
        self.workers: list[Worker] = []
        self._job, self._options = job, options
        self._most_actors = min(options.workers or math.inf, math.inf if job.batches_segments else videos)
        self._nodes: dict[str, Node] = {}
        self._machines: dict[str, Machine | None] = {ray.get_runtime_context().get_node_id(): this_machine()}
        self._asked_at: dict[str, float] = {}
        self._queries: dict[Any, str] = {}
        self._run_name, self._serial = secrets.token_hex(2), count(1)
        self._last_tick = self._had_actors_at = time.monotonic()
        self._list_nodes_at = 0.0

    @property
    def active(self) -> list[Worker]:
        return [worker for worker in self.workers if worker.phase not in (Phase.PARKED, Phase.GONE)]

    @property
    def gpus_at_work(self) -> int:
        ready = (worker.location for worker in self.workers if worker.phase is Phase.READY)
        return len({(host, gpu) for host, gpus in ready if gpus for gpu in gpus.split(",")})

    @property
    def is_all_ready(self) -> bool:
        return not self._awaits_nodes and all(worker.phase is Phase.READY for worker in self.active)

    @property
    def _awaits_nodes(self) -> bool:
        return None in self._machines.values()

    def _awaits_worker_jobs(self) -> bool:
        # Where there are GPUs but no actors, the running jobs may be the very ones that failed.
        has_gpus = any(node.gpus for node in self._nodes.values())
        return self._gpu_workers.are_expected(running_too=not has_gpus)

    def poll(self, timeout_s: float) -> Iterator[PoolEvent]:
        """What has happened, waiting up to `timeout_s` for it. Act on each event before taking the next."""
        now = time.monotonic()
        if now >= self._list_nodes_at:
            self._list_nodes_at = now + _LIST_NODES_EVERY_S
            yield from self._update_nodes()
            yield from self._take_up_gpus()
            self._add_workers()
            if self.active or self._awaits_nodes or self._awaits_worker_jobs():
                self._had_actors_at = now
            else:
                yield NoActors(now - self._had_actors_at)
        # A driver that was suspended must not take its actors for hung.
        elapsed_s, self._last_tick = min(now - self._last_tick, _LONGEST_TICK_S), now
        yield from ((worker, end) for worker in self.workers if (end := worker.watch(elapsed_s)))
        callers = {call: worker for worker in self.workers for call in worker.calls}
        for call, reply in _replies([*callers, *self._queries], timeout_s):
            if isinstance(reply, Reply):
                yield reply.report
            if call in self._queries:
                self._on_machine(self._queries.pop(call), reply)
            elif event := callers[call].receive(call, reply):
                yield callers[call], event

    def allow_more_actors_than_videos(self) -> None:
        """Only an actor can tell whether a user's stage takes segments."""
        self._most_actors = self._options.workers or math.inf

    def close(self) -> None:
        for worker in self.workers:
            worker.stop()

    def _update_nodes(self) -> Iterator[PoolEvent]:
        living = living_nodes()
        # Listed second, so that no node is taken for new as it leaves. A lone node is the head.
        leaving = ray_internals.draining_node_ids() if len(living) > 1 else set()
        staying = {node_id: node for node_id, node in living.items() if node_id not in leaving}
        for node_id in self._nodes.keys() - staying.keys():
            yield (NodeLeaving if node_id in living else NodeLost)(self._nodes.pop(node_id).host)
        self._machines = {key: machine for key, machine in self._machines.items() if key in staying}
        for worker in self.workers:
            worker.is_leaving = worker.node.id in leaving
            is_working = worker.phase is Phase.READY and worker.running
            if worker.node.id not in living or (worker.is_leaving and not is_working):
                yield worker, Died(worker.stop(), "its node was lost", is_node_alive=False)
        self.workers = [worker for worker in self.workers if worker.phase is not Phase.GONE]
        for node_id, node in staying.items():
            if node_id not in self._machines:
                self._machines[node_id], self._asked_at[node_id] = None, time.monotonic()
                self._queries[ask_node(node_id)] = node_id
            cpus, gpus = (int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU"))
            machine, told = self._machines[node_id], Machine(cpus, int(node["Resources"].get("memory", 0)))
            if not machine and time.monotonic() - self._asked_at[node_id] > NODE_ANSWER_S:
                self._machines[node_id] = told  # so that a silent node holds up no other
            self._nodes[node_id] = Node.of(node_id, node["NodeManagerHostname"], cpus, gpus, machine or told)

    def _take_up_gpus(self) -> Iterator[GpusJoined]:
        for node in self._nodes.values():
            if node.gpus and not self.gpus_per_actor and node.id not in self._known_nodes:
                why_unused = self._job.placement.why_no_gpus()
                if not why_unused and len(self.active) >= self._most_actors:
                    why_unused = f"it has all the actors that --workers {self._most_actors} allows"
                if not why_unused:
                    self.gpus_per_actor = self._job.placement.gpus_per_actor(node.gpus)
                yield GpusJoined(node.host, why_unused)
            self._known_nodes.add(node.id)

    def _on_machine(self, node_id: str, machine: Machine | RayError) -> None:
        if isinstance(machine, RayError):
            self._machines.pop(node_id, None)
        else:
            self._machines[node_id] = machine
            self._list_nodes_at = 0.0

    def _share_of(self, node: Node, nodes: Sequence[Node]) -> Share:
        placement = self._job.placement
        workers = self._options.workers
        gpus = 0 if placement.uses_cpu_nodes and not node.gpus else self.gpus_per_actor
        if gpus or workers:
            return share_of(node, nodes, gpus, workers, placement.may_share_gpus)
        return cpu_share(node, placement.cpu_actor_bytes)

    def _add_workers(self) -> None:
        """Fill every node's share, or spread the workers that were asked for over the nodes."""
        job, options, nodes = self._job, self._options, list(self._nodes.values())
        shares = {node: self._share_of(node, nodes) for node in nodes}
        placed = Counter(worker.node.id for worker in self.workers)
        while len(self.active) < self._most_actors:
            roomy = [node for node in nodes if placed[node.id] < shares[node].actors]
            node = min(roomy, key=lambda node: placed[node.id] / shares[node].actors, default=None)
            if node is None:
                return
            if not self._machines[node.id]:  # keep its place until it has answered
                if self._most_actors < math.inf:
                    return
                nodes.remove(node)
                continue
            placed[node.id] += 1
            name = f"{job.name}-{node.host}-{next(self._serial)}-{self._run_name}"
            taken = Counter(worker.cpus for worker in self.workers if worker.node.id == node.id)
            cpus = next(iter(Counter(shares[node].places) - taken), ())
            self.workers.append(Worker(name, node, shares[node], job, options.hang_timeout_s, cpus))


def _replies(calls: list[Any], timeout_s: float) -> list[tuple[Any, Any]]:
    """Each call that has returned, with its value or Ray's error."""
    if not calls:
        time.sleep(timeout_s)
    if not calls or not ray.wait(calls, timeout=timeout_s)[0]:
        return []
    ready, _ = ray.wait(calls, num_returns=len(calls), timeout=0)
    # What an actor finished before it died counts, so deaths come last.
    return sorted(((call, _value(call)) for call in ready), key=lambda pair: isinstance(pair[1], RayError))


def _value(call: Any) -> Any:
    try:
        return ray.get(call)
    except RayError as error:
        return error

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
from rayjobs.engine.actor import Reply
from rayjobs.engine.job import RunOptions, VideoJob
from rayjobs.engine.messages import Report
from rayjobs.engine.worker import NODE_ANSWER_S, Died, Node, Phase, Share, Worker, WorkerEvent, ask_node
from rayjobs.hardware import allowed_cpus

_LIST_NODES_EVERY_S = 1.0
_LONGEST_TICK_S = 2.0
_MAX_CPU_ACTORS = 8  # a node: each holds its own copy of the model


class NodeLost(NamedTuple):
    host: str


class NodeLeaving(NamedTuple):
    """Its job is ending. Its actors finish what they have."""

    host: str


class NoActors(NamedTuple):
    """None is left, and no node has room for another."""

    for_s: float


PoolEvent = tuple[Worker, WorkerEvent] | NodeLost | NodeLeaving | NoActors | Report


def most_gpus_on_a_node() -> int:
    return max(int(node["Resources"].get("GPU", 0)) for node in living_nodes().values())


def share_of(node: Node, nodes: Sequence[Node], gpus: float, workers: int | None, may_crowd: bool) -> Share:
    """`gpus` is what an actor asks for. With `may_crowd` it gets less, if `workers` would not fit."""
    if gpus:
        if may_crowd and workers:
            gpus = min(gpus, 1 / math.ceil(workers / max(1, sum(one.gpus for one in nodes))))
        gpus = _fraction(gpus)
        actors = node.gpus * int(1 / gpus) if gpus < 1 else int(node.gpus // gpus)
        return Share(actors, max(1, node.cores // max(1, actors)), 0, gpus)
    if workers:
        actors = math.ceil(workers * node.cores / max(1, sum(one.cores for one in nodes)))
    else:  # processes scale better than one session's threads do
        actors = min(node.cores, _MAX_CPU_ACTORS)
    cores = node.cores / max(1, actors)
    return Share(actors, max(1, int(cores)), int(cores) or _fraction(cores), 0)


def _fraction(value: float) -> float:
    """Ray counts in ten-thousandths, and shares that round up would not all fit."""
    return math.floor(value * 10_000) / 10_000


class Pool:
    def __init__(self, job: VideoJob, options: RunOptions, videos: int) -> None:
        self.gpus_per_actor = job.gpus_per_actor(most_gpus_on_a_node())
        self._gpu_workers = GpuWorkers()
        self.workers: list[Worker] = []
        self._job, self._options = job, options
        self._most_actors = min(options.workers or math.inf, math.inf if job.splits_videos else videos)
        self._nodes: dict[str, Node] = {}
        self._allowed_cores: dict[str, int | None] = {ray.get_runtime_context().get_node_id(): allowed_cpus()}
        self._asked_at: dict[str, float] = {}
        self._core_queries: dict[Any, str] = {}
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
        return None in self._allowed_cores.values()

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
            self._add_workers()
            if self.active or self._awaits_nodes or self._awaits_worker_jobs():
                self._had_actors_at = now
            else:
                yield NoActors(now - self._had_actors_at)
        # A driver that was suspended must not take its actors for hung.
        elapsed_s, self._last_tick = min(now - self._last_tick, _LONGEST_TICK_S), now
        yield from ((worker, end) for worker in self.workers if (end := worker.watch(elapsed_s)))
        callers = {call: worker for worker in self.workers for call in worker.calls}
        for call, reply in _replies([*callers, *self._core_queries], timeout_s):
            if isinstance(reply, Reply):
                yield reply.report
            if call in self._core_queries:
                self._on_cores(self._core_queries.pop(call), reply)
            elif event := callers[call].receive(call, reply):
                yield callers[call], event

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
        self._allowed_cores = {key: cores for key, cores in self._allowed_cores.items() if key in staying}
        for worker in self.workers:
            worker.is_leaving = worker.node.id in leaving
            is_working = worker.phase is Phase.READY and worker.running
            if worker.node.id not in living or (worker.is_leaving and not is_working):
                yield worker, Died(worker.stop(), "its node was lost", is_node_alive=False)
        self.workers = [worker for worker in self.workers if worker.phase is not Phase.GONE]
        for node_id, node in staying.items():
            if node_id not in self._allowed_cores:
                self._allowed_cores[node_id], self._asked_at[node_id] = None, time.monotonic()
                self._core_queries[ask_node(node_id)] = node_id
            cpus, gpus = (int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU"))
            is_awaited = not self._allowed_cores[node_id]
            if is_awaited and time.monotonic() - self._asked_at[node_id] > NODE_ANSWER_S:
                self._allowed_cores[node_id] = cpus  # so that a silent node holds up no other
            cores = min(cpus, self._allowed_cores[node_id] or cpus)
            self._nodes[node_id] = Node(node_id, node["NodeManagerHostname"], cores, gpus)

    def _on_cores(self, node_id: str, cores: int | RayError) -> None:
        if isinstance(cores, RayError):
            self._allowed_cores.pop(node_id, None)
        else:
            self._allowed_cores[node_id] = cores
            self._list_nodes_at = 0.0

    def _add_workers(self) -> None:
        """Fill every node's share, or spread the workers that were asked for over the nodes."""
        job, options, nodes = self._job, self._options, list(self._nodes.values())
        shares = {
            node: share_of(node, nodes, self.gpus_per_actor, options.workers, job.may_share_gpus)
            for node in nodes
        }
        placed = Counter(worker.node.id for worker in self.workers)
        while len(self.active) < self._most_actors:
            roomy = [node for node in nodes if placed[node.id] < shares[node].actors]
            node = min(roomy, key=lambda node: placed[node.id] / shares[node].actors, default=None)
            if node is None:
                return
            if not self._allowed_cores[node.id]:  # keep its place until it has answered
                if self._most_actors < math.inf:
                    return
                nodes.remove(node)
                continue
            placed[node.id] += 1
            name = f"{job.name}-{node.host}-{next(self._serial)}-{self._run_name}"
            self.workers.append(Worker(name, node, shares[node], job, options.hang_timeout_s))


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

"""The actors of one run, kept in step with the cluster's nodes as those come and go."""

import math
import os
import secrets
import time
from collections import Counter
from functools import partial
from itertools import count
from typing import Any

import ray
from ray.exceptions import RayError

from rayjobs.cluster.resources import allowed_cpus
from rayjobs.errors import RayjobsError
from rayjobs.extract.actor import Loader
from rayjobs.extract.devices import Device, Health, Node, share_of
from rayjobs.extract.replies import Replies
from rayjobs.extract.request import Request
from rayjobs.extract.worker import NODE_ANSWER_S, Listener, Phase, Setting, Worker, ask_node

_CENSUS_EVERY_S = 1.0
_LONGEST_TICK_S = 2.0
_WAIT_FOR_NODES_S = 120.0


def choose_provider(asked: str) -> str:
    """An actor that holds a GPU must use it, so "auto" is settled once, for the whole cluster."""
    has_gpus = any(node["Resources"].get("GPU") for node in _living_nodes())
    if asked == "auto":
        return "cuda" if has_gpus else "cpu"
    if asked != "cpu" and not has_gpus:
        raise RayjobsError(
            f"--provider {asked} needs a GPU, and {os.uname().nodename} has been given none; "
            "ask Slurm for one (--gres=gpu:1), or pass --provider cpu"
        )
    return asked


class Pool:
    def __init__(self, request: Request, loader: Loader, health: Health, listener: Listener) -> None:
        provider = choose_provider(request.hardware.provider)
        self.on_gpu = provider != "cpu"
        self._health = health
        self.workers: list[Worker] = []
        self._setting = Setting(request, provider, loader, self._health, Replies(), listener)
        self._nodes: dict[str, Node] = {}
        self._allowed_cores: dict[str, int | None] = {ray.get_runtime_context().get_node_id(): allowed_cpus()}
        self._asked_at: dict[str, float] = {}
        self._run_name, self._serial = secrets.token_hex(2), count(1)
        self._last_tick = self._last_staffed = time.monotonic()
        self._next_census = 0.0

    @property
    def active(self) -> list[Worker]:
        return [worker for worker in self.workers if worker.phase not in (Phase.PARKED, Phase.GONE)]

    @property
    def usable_devices(self) -> set[Device]:
        placed = (worker for worker in self.active if worker.is_placed and not worker.is_crowded_out)
        return {worker.device for worker in placed} - self._health.quarantined.keys()

    @property
    def is_crowded_out(self) -> bool:
        return all(worker.is_crowded_out for worker in self.active)

    @property
    def is_all_ready(self) -> bool:
        return not self._is_surveying and all(worker.phase is Phase.READY for worker in self.active)

    @property
    def _is_surveying(self) -> bool:
        return None in self._allowed_cores.values()

    def poll(self, timeout_s: float) -> None:
        """Handle what the actors have reported, waiting up to `timeout_s` for the first of it."""
        now = time.monotonic()
        if now >= self._next_census:
            self._next_census = now + _CENSUS_EVERY_S
            self._take_census()
            self._hire()
            self._check_staffed(now)
        # A driver that was suspended must not take its actors for hung.
        elapsed_s, self._last_tick = min(now - self._last_tick, _LONGEST_TICK_S), now
        for worker in self.workers:
            worker.watch(elapsed_s)
            worker.park_if_quarantined()
        self._setting.replies.deliver(timeout_s)

    def close(self) -> None:
        for worker in self.workers:
            worker.dismiss()

    def _take_census(self) -> None:
        living = {node["NodeID"]: node for node in _living_nodes()}
        for lost in self._nodes.keys() - living.keys():
            self._setting.listener.say(f"{self._nodes.pop(lost).host} was lost; its work goes to other nodes")
        self._allowed_cores = {key: cores for key, cores in self._allowed_cores.items() if key in living}
        for worker in self.workers:
            if worker.node.id not in living or worker.phase is Phase.GONE:
                worker.lose()
        self.workers = [worker for worker in self.workers if worker.phase is not Phase.GONE]
        for node_id, node in living.items():
            if node_id not in self._allowed_cores:
                self._allowed_cores[node_id], self._asked_at[node_id] = None, time.monotonic()
                self._setting.replies.expect(ask_node(node_id), partial(self._on_surveyed, node_id))
            cpus, gpus = (int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU"))
            if (
                not self._allowed_cores[node_id]
                and time.monotonic() - self._asked_at[node_id] > NODE_ANSWER_S
            ):
                self._allowed_cores[node_id] = cpus  # so that a silent node holds up no other
            cores = min(cpus, self._allowed_cores[node_id] or cpus)
            self._nodes[node_id] = Node(node_id, node["NodeManagerHostname"], cores, gpus)

    def _on_surveyed(self, node_id: str, cores: int | RayError) -> None:
        if isinstance(cores, RayError):
            self._allowed_cores.pop(node_id, None)
        else:
            self._allowed_cores[node_id] = cores
            self._next_census = 0.0

    def _hire(self) -> None:
        """Fill every node's share, or spread the workers that were asked for over the nodes."""
        hardware, nodes = self._setting.request.hardware, list(self._nodes.values())
        shares = {node: share_of(node, nodes, hardware, self.on_gpu) for node in nodes}
        hired = Counter(worker.node.id for worker in self.workers)
        while len(self.active) < (hardware.workers or math.inf):
            roomy = [node for node in nodes if hired[node.id] < shares[node].actors]
            node = min(roomy, key=lambda node: hired[node.id] / shares[node].actors, default=None)
            if node is None:
                return
            if not self._allowed_cores[node.id]:  # keep its place until it has answered
                if hardware.workers:
                    return
                nodes.remove(node)
                continue
            hired[node.id] += 1
            name = f"pose-{node.host}-{next(self._serial)}-{self._run_name}"
            self.workers.append(Worker(name, node, shares[node], self._setting))

    def _check_staffed(self, now: float) -> None:
        if self.active or self._is_surveying:
            self._last_staffed = now
        elif self._health.quarantined:
            causes = "".join(f"\n  {device}: {cause}" for device, cause in self._health.quarantined.items())
            raise RayjobsError(
                f"no {'GPU' if self.on_gpu else 'node'} is left that can run the model. "
                f"No video was charged; the same command goes on from here.{causes}"
            )
        elif now - self._last_staffed > _WAIT_FOR_NODES_S:
            raise RayjobsError("every node with a GPU was lost; the same command goes on from here")


def _living_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]

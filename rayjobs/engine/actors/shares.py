"""How many actors a node has room for, and what each of them gets."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rayjobs.hardware import Cpus, Machine

_MAX_CPU_ACTORS = 32  # a node: each costs the driver two calls a second
_MAX_ACTORS_OF_UNKNOWN_SIZE = 8
_MEMORY_SHARE = 0.85  # The rest is for Ray and the driver.


class Node(NamedTuple):
    id: str
    host: str
    cores: int
    gpus: int
    memory_bytes: int = 0
    numa_nodes: tuple[Cpus, ...] = ()

    @staticmethod
    def of(node_id: str, host: str, cpus: int, gpus: int, machine: Machine) -> "Node":
        """Ray may have been told of more `cpus` than the machine allows."""
        return Node(node_id, host, min(cpus, machine.cores), gpus, machine.memory_bytes, machine.numa_nodes)


class Share(NamedTuple):
    actors: int
    threads: int
    cpus: float  # reserved from Ray
    gpus: float
    places: tuple[Cpus, ...] = ()  # for each actor, the NUMA node that it keeps to


def share_of(node: Node, nodes: Sequence[Node], gpus: float, workers: int | None, may_crowd: bool) -> Share:
    """For actors that ask for `gpus`, or for a given number of `workers`.

    With `may_crowd` an actor gets less of a GPU, if the workers would not fit.
    """
    if gpus:
        if may_crowd and workers:
            gpus = min(gpus, 1 / math.ceil(workers / max(1, sum(one.gpus for one in nodes))))
        gpus = _fraction(gpus)
        actors = node.gpus * int(1 / gpus) if gpus < 1 else int(node.gpus // gpus)
        return Share(actors, max(1, node.cores // max(1, actors)), 0, gpus)
    return _evenly(node, math.ceil((workers or 0) * node.cores / max(1, sum(one.cores for one in nodes))))


def cpu_share(node: Node, actor_bytes: Callable[[int], int | None]) -> Share:
    """Processes scale better than threads, but an actor's threads share its weights: so as few as fit."""
    if actor_bytes(1) is None or not node.cores:
        return _evenly(node, min(node.cores, _MAX_ACTORS_OF_UNKNOWN_SIZE))
    fitting = (
        share
        for threads in range(1, node.cores + 1)
        for share in (_by_numa_node(node, threads), Share(node.cores // threads, threads, threads, 0))
        if 0 < share.actors <= _MAX_CPU_ACTORS
        and share.actors * (actor_bytes(threads) or 0) <= _MEMORY_SHARE * node.memory_bytes
    )
    # A thread more for each actor is worth it where that leaves fewer cores idle.
    best = max(fitting, key=lambda share: share.actors * share.threads * 0.97**share.threads, default=None)
    return best or _evenly(node, 1)


def _by_numa_node(node: Node, threads: int) -> Share:
    """No actor spans two. Without a second one, there are no actors."""
    listed = sum(map(len, node.numa_nodes)) if len(node.numa_nodes) > 1 else 0
    places = [
        cpus for cpus in node.numa_nodes if listed for _ in range(len(cpus) * node.cores // listed // threads)
    ]
    return Share(len(places), threads, threads, 0, tuple(places))


def _evenly(node: Node, actors: int) -> Share:
    cores = node.cores / max(1, actors)
    return Share(actors, max(1, int(cores)), int(cores) or _fraction(cores), 0)


def _fraction(value: float) -> float:
    """Ray counts in ten-thousandths, and shares that round up would not all fit."""
    return math.floor(value * 10_000) / 10_000

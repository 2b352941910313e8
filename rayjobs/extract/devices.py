"""How many actors a node gets, and when a GPU is given up."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # `status` names devices too, and must not wait for NumPy
    from rayjobs.extract.request import Hardware

_MAX_CPU_ACTORS = 8  # a node: each holds its own copy of the networks


class Device(NamedTuple):
    host: str
    gpu: str | None

    def __str__(self) -> str:
        return self.host if self.gpu is None else f"{self.host} GPU {self.gpu}"


class Node(NamedTuple):
    id: str
    host: str
    cores: int
    gpus: int


class Share(NamedTuple):
    """A node's room for actors, and what each of them gets."""

    actors: int
    threads: int
    cpus: float  # reserved from Ray
    gpus: float
    per_device: int


def share_of(node: Node, nodes: Sequence[Node], hardware: "Hardware", on_gpu: bool) -> Share:
    if on_gpu:
        wanted = math.ceil((hardware.workers or 0) / max(1, sum(one.gpus for one in nodes)))
        per_gpu = max(hardware.workers_per_gpu, wanted)
        actors = node.gpus * per_gpu
        return Share(actors, max(1, node.cores // max(1, actors)), 0, _fraction(1 / per_gpu), per_gpu)
    if hardware.workers:
        actors = math.ceil(hardware.workers * node.cores / max(1, sum(one.cores for one in nodes)))
    else:  # processes scale better than one session's threads do
        actors = min(node.cores, _MAX_CPU_ACTORS)
    cores = node.cores / max(1, actors)
    return Share(actors, max(1, int(cores)), int(cores) or _fraction(cores), 0, actors)


def _fraction(value: float) -> float:
    """Ray counts in ten-thousandths, and shares that round up would not all fit."""
    return math.floor(value * 10_000) / 10_000


@dataclass
class Health:
    """Counts faults that are a device's own, and quarantines it for the run after `tries` in a row."""

    tries: int
    quarantined: dict[Device, str] = field(default_factory=dict)
    actors_on: dict[Device, int] = field(default_factory=dict)
    _failed_starts: Counter[Device] = field(default_factory=Counter)
    _crashes: Counter[Device] = field(default_factory=Counter)

    def started(self, device: Device) -> None:
        self._failed_starts.pop(device, None)

    def worked(self, device: Device) -> None:
        self._crashes.pop(device, None)

    def failed_to_start(self, device: Device, cause: str) -> bool:
        """True if this was the last straw."""
        return self._count(self._failed_starts, device, cause)

    def failed_on_good_work(self, device: Device, cause: str) -> bool:
        """Work that failed on `device` has since succeeded on others. True if this was the last straw."""
        return self._count(self._crashes, device, cause)

    def _count(self, faults: Counter[Device], device: Device, cause: str) -> bool:
        faults[device] += 1
        # Actors that share a device fail together, as one try.
        return faults[device] >= self.tries * self.actors_on.get(device, 1) and self.quarantine(device, cause)

    def quarantine(self, device: Device, cause: str) -> bool:
        is_news = device not in self.quarantined
        self.quarantined.setdefault(device, cause)
        return is_news

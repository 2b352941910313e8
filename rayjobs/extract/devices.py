"""How many actors a node gets, and when a GPU is given up."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # `status` names devices too, and must not wait for NumPy
    from rayjobs.extract.request import Hardware

_MAX_CPU_ACTORS = 8  # a node: each holds its own copy of the networks
MAX_DECODING_THREADS = 16  # an actor: each holds a decoder's reference frames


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


def share_of(node: Node, nodes: Sequence[Node], hardware: "Hardware", on_gpu: bool) -> Share:
    if on_gpu:
        wanted = math.ceil((hardware.workers or 0) / max(1, sum(one.gpus for one in nodes)))
        per_gpu = max(hardware.workers_per_gpu, wanted)
        actors = node.gpus * per_gpu
        return Share(actors, max(1, node.cores // max(1, actors)), 0, _fraction(1 / per_gpu))
    if hardware.workers:
        actors = math.ceil(hardware.workers * node.cores / max(1, sum(one.cores for one in nodes)))
    else:  # processes scale better than one session's threads do
        actors = min(node.cores, _MAX_CPU_ACTORS)
    cores = node.cores / max(1, actors)
    return Share(actors, max(1, int(cores)), int(cores) or _fraction(cores), 0)


def _fraction(value: float) -> float:
    """Ray counts in ten-thousandths, and shares that round up would not all fit."""
    return math.floor(value * 10_000) / 10_000


@dataclass
class Health:
    """Counts faults that are a device's own, and quarantines it for the run after `tries` in a row.

    Each actor's are counted apart, so it makes no difference whether those that share it fail together.
    """

    tries: int
    quarantined: dict[Device, str] = field(default_factory=dict)
    _devices: dict[str, Device] = field(default_factory=dict)  # by actor
    _retired: set[tuple[str, Device]] = field(default_factory=set)
    _failed_starts: Counter[tuple[str, Device]] = field(default_factory=Counter)
    _crashes: dict[Device, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def place(self, actor: str, device: Device) -> None:
        self._devices[actor] = device

    def remove(self, actor: str) -> None:
        self._devices.pop(actor, None)

    def may_run(self, actor: str, device: Device) -> bool:
        return device not in self.quarantined and (actor, device) not in self._retired

    def started(self, actor: str, device: Device) -> None:
        self._failed_starts.pop((actor, device), None)

    def worked(self, device: Device) -> None:
        self._crashes.pop(device, None)

    def failed_to_start(self, actor: str, device: Device) -> bool:
        """True if this was that actor's last try."""
        self._failed_starts[actor, device] += 1
        return self._failed_starts[actor, device] >= self.tries

    def retire(self, actor: str, device: Device) -> bool:
        """Leave the device to its other actors, for whom it may well have room. False if there are none."""
        others = (name for name, own in self._devices.items() if own == device and name != actor)
        if not any(self.may_run(other, device) for other in others):
            return False
        self._retired.add((actor, device))
        return True

    def failed_on_good_work(self, actor: str, device: Device, cause: str) -> bool:
        """Work that failed on `device` has since succeeded on others. True if that quarantines it."""
        self._crashes[device][actor] += 1
        return self._crashes[device][actor] >= self.tries and self.quarantine(device, cause)

    def quarantine(self, device: Device, cause: str) -> bool:
        is_news = device not in self.quarantined
        self.quarantined.setdefault(device, cause)
        return is_news

"""Which task starts on which node: longest first, with backfilling.

The first task that has to wait reserves the node that will have room for it soonest. Others may use that
node meanwhile only if they leave it that room, so a wide task neither starves nor keeps GPUs idle.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from rayjobs.errors import UsageError
from rayjobs.ssim.discovery import Task

FIRST_GUESS_S = 600.0


@dataclass(frozen=True)
class Hold:
    """GPUs in use, and for how much longer that is expected."""

    remaining_s: float
    gpus: int


@dataclass
class GpuNode:
    id: str
    gpus: int
    holds: list[Hold] = field(default_factory=list)

    def free_gpus(self, after_s: float = -math.inf) -> int:
        return self.gpus - sum(hold.gpus for hold in self.holds if hold.remaining_s > after_s)

    def wait_s(self, gpus: int) -> float:
        """How long until this busy node has room for `gpus`."""
        ends_s = (hold.remaining_s for hold in self.holds)
        return min((end_s for end_s in ends_s if self.free_gpus(end_s) >= gpus), default=math.inf)


@dataclass(frozen=True)
class _Reservation:
    node: GpuNode
    start_s: float
    gpus: int

    def allows(self, node: GpuNode, hold: Hold) -> bool:
        ends_in_time = hold.remaining_s <= self.start_s
        return node is not self.node or ends_in_time or node.free_gpus(self.start_s) >= self.gpus + hold.gpus


def expected_durations(tasks: Sequence[Task], remembered_s: Mapping[str, float]) -> dict[Task, float]:
    """A new task is taken to be as long as the longest known one, so that it cannot end up as the tail."""
    guess_s = max((remembered_s[t.name] for t in tasks if t.name in remembered_s), default=FIRST_GUESS_S)
    return {task: remembered_s.get(task.name, guess_s) for task in tasks}


def longest_first(tasks: Iterable[Task], expected_s: Mapping[Task, float]) -> list[Task]:
    return sorted(tasks, key=lambda task: (-expected_s[task], -task.gpus))


def pack(
    waiting: Iterable[Task], nodes: Sequence[GpuNode], expected_s: Mapping[Task, float]
) -> list[tuple[Task, str]]:
    """The tasks to start now, each with its node's id."""
    nodes = [GpuNode(node.id, node.gpus, list(node.holds)) for node in nodes]
    starts = []
    reservation = None
    for task in longest_first(waiting, expected_s):
        hold = Hold(expected_s[task], task.gpus)
        with_room = [node for node in nodes if node.free_gpus() >= task.gpus]
        allowed = [node for node in with_room if reservation is None or reservation.allows(node, hold)]
        if allowed:
            tightest = min(allowed, key=GpuNode.free_gpus)  # Keeps whole nodes free for wide tasks.
            tightest.holds.append(hold)
            starts.append((task, tightest.id))
        elif reservation is None:
            reservation = _reserve(task.gpus, nodes)
    return starts


def _reserve(gpus: int, nodes: Sequence[GpuNode]) -> _Reservation | None:
    offers = [_Reservation(node, node.wait_s(gpus), gpus) for node in nodes]
    return min((o for o in offers if o.start_s < math.inf), key=lambda offer: offer.start_s, default=None)


def refuse_wider(tasks: Iterable[Task], most_gpus: int | None, limit: str) -> None:
    """`limit` ends the message, as in "--max-gpus is 2"."""
    widest = max(tasks, key=lambda task: task.gpus)
    if most_gpus is not None and widest.gpus > most_gpus:
        raise UsageError(f"{widest.file} needs {widest.gpus} GPU{'s' * (widest.gpus > 1)}, but {limit}")

"""The GPUs that the lane may use, node by node, on a cluster that it shares with other jobs."""

import math
import time
from collections.abc import Mapping, Sequence

import ray
from ray._private.state import available_resources_per_node

from rayjobs.ssim.packing import Hold, Node

# Ray's count of a node's free GPUs lags behind the start and end of our own actors.
SETTLING_S = 1.0


class Capacity:
    def __init__(self, most_gpus: int | None = None) -> None:
        self._most_gpus = most_gpus
        self._held_by_others: dict[str, int] = {}
        self._changed_at: dict[str, float] = {}

    def note_change(self, node_id: str) -> None:
        """An actor of ours is starting or has just ended there."""
        self._changed_at[node_id] = time.monotonic()

    def survey(self, ours: Mapping[str, Sequence[Hold]]) -> list[Node]:
        """The live nodes, with our holds and those of other jobs, whose end nobody knows."""
        alive = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        sizes = {node["NodeID"]: int(node["Resources"].get("GPU", 0)) for node in alive}
        available = available_resources_per_node()  # type: ignore[no-untyped-call]
        nodes = []
        for node_id, gpus in _allot(sizes, self._most_gpus).items():
            holds = ours.get(node_id, ())
            if time.monotonic() - self._changed_at.get(node_id, -math.inf) > SETTLING_S:
                usable = int(available.get(node_id, {}).get("GPU", 0)) + sum(hold.gpus for hold in holds)
                self._held_by_others[node_id] = max(0, gpus - usable)
            nodes.append(Node(node_id, gpus, [*holds, Hold(math.inf, self._held_by_others.get(node_id, 0))]))
        return nodes


def _allot(sizes: Mapping[str, int], most_gpus: int | None) -> dict[str, int]:
    """Up to `most_gpus` in all, from the largest nodes, which suit the widest tasks."""
    left = sum(sizes.values()) if most_gpus is None else most_gpus
    shares = {}
    for node_id in sorted(sizes, key=lambda node_id: (-sizes[node_id], node_id)):
        shares[node_id] = min(sizes[node_id], left)
        left -= shares[node_id]
    return shares

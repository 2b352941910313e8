"""Executors that are Ray actors, and the GPUs that they stand on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayActorError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rayjobs.cluster.command_actor import Place, new_command_actor
from rayjobs.cluster.session import living_nodes
from rayjobs.experiments.executors import ExecutorLost
from rayjobs.experiments.runs import Record
from rayjobs.process.supervised import Command


class RayExecutor:
    """Asks Ray for its GPUs when it is first needed, and again after a release, or the loss of its node."""

    def __init__(self, gpus: float, **ray_options: Any) -> None:
        self._gpus = gpus
        self._ray_options = ray_options
        self._actor: Any = None
        self._place: Any = None
        self._status: Any = None

    def ready(self) -> bool:
        if self._actor is None:
            self._actor = new_command_actor(self._gpus, **self._ray_options)
            self._place = self._actor.place.remote()
        return _is_done(self._place)

    def place(self) -> Place:
        place: Place = self._get(self._place)
        return place

    def reserve_port(self) -> int:
        return int(self._get(self._actor.reserve_port.remote()))

    def start(self, command: Command) -> None:
        self._get(self._actor.start.remote(command))
        self._status = self._actor.wait.remote()

    def poll(self) -> int | None:
        return int(self._get(self._status)) if _is_done(self._status) else None

    def stop(self, grace_s: float, first_signal: int) -> None:
        if self._actor is not None:
            self._actor.stop.remote(grace_s, first_signal)

    def release(self) -> None:
        if self._actor is not None:
            ray.kill(self._actor)
        self._actor = None

    def _get(self, reference: Any) -> Any:
        try:
            return ray.get(reference)
        except (RayActorError, OutOfMemoryError):
            self.release()
            raise ExecutorLost("its Ray actor or its node died") from None


@contextmanager
def gang(name: str, record: Record) -> Iterator[list[RayExecutor]]:
    """An executor on each of the run's nodes. They get all their GPUs at once, so runs can't deadlock."""
    record.require_room(node_resources().values())
    bundle = {"GPU": float(record.gpus), "CPU": float(record.cpus)}
    group = placement_group([bundle] * record.nodes, strategy="STRICT_SPREAD")
    try:
        yield [
            RayExecutor(
                record.gpus,
                name=f"{name} node {node}",
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, node),
            )
            for node in range(record.nodes)
        ]
    finally:
        remove_placement_group(group)


def node_resources() -> dict[str, dict[str, float]]:
    """By the id of each living node."""
    return {node_id: node["Resources"] for node_id, node in living_nodes().items()}


def _is_done(reference: Any) -> bool:
    return bool(ray.wait([reference], timeout=0)[0])

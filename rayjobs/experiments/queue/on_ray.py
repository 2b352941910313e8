"""`--gpus-per-run`: one runner, with as many Ray actors as the cluster's GPUs hold."""

import math

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayjobs.cluster.session import ray_session
from rayjobs.console import say
from rayjobs.errors import UsageError
from rayjobs.experiments.queue.config import SUBMITTERS_PATH
from rayjobs.experiments.queue.idle import Idleness, wait_until_idle
from rayjobs.experiments.queue.runner import QueueOptions, run_queue
from rayjobs.experiments.ray_executors import RayExecutor, node_resources
from rayjobs.process.environment import user_environment


def run_on_ray(options: QueueOptions, gpus_per_run: float, idleness: Idleness | None, local: bool) -> int:
    env = user_environment()
    env["PATH"] = ":".join(filter(None, (env.pop(SUBMITTERS_PATH, None), env.get("PATH"))))
    with ray_session(local=local):
        gpus = {node: int(resources.get("GPU", 0)) for node, resources in node_resources().items()}
        slots = sum(runs_per_node(count, gpus_per_run) for count in gpus.values())
        if not slots:
            raise UsageError(
                f"--gpus-per-run {gpus_per_run:g}: the largest node has {max(gpus.values())} GPU(s)"
            )
        if idleness:
            _wait_until_all_idle(gpus, idleness)
        say(f"Running up to {slots} at a time on {sum(gpus.values())} GPU(s)")
        # Each run sees just its own GPUs, which it therefore counts from 0.
        devices = ",".join(map(str, range(math.ceil(gpus_per_run))))
        executors = [RayExecutor(gpus_per_run) for _ in range(1 if options.single else slots)]
        return run_queue(options, executors, devices, env)


def runs_per_node(gpus: int, gpus_per_run: float) -> int:
    """A fraction never straddles two GPUs."""
    return gpus // int(gpus_per_run) if gpus_per_run >= 1 else gpus * math.floor(1 / gpus_per_run + 1e-9)


def _wait_until_all_idle(gpus: dict[str, int], idleness: Idleness) -> None:
    watch = ray.remote(_complaint_from_watching)
    watchers = [
        watch.options(
            num_cpus=0, num_gpus=count, scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)
        ).remote(idleness)
        for node, count in gpus.items()
        if count
    ]
    if complaint := next(filter(None, ray.get(watchers)), None):
        raise UsageError(complaint)


def _complaint_from_watching(idleness: Idleness) -> str | None:
    # Ray would add a traceback to the message of an error.
    try:
        wait_until_idle(idleness)
    except UsageError as error:
        return str(error)
    return None

"""Ray for one driver: the cluster that its job runs on, or else an embedded Ray of its own."""

import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

from rayjobs import hardware, signals
from rayjobs.cluster.node import NodeSpec, StartedNode, running_node
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.process.environment import (
    ADDRESS_VARIABLE,
    attaching_variables,
    in_cluster_job,
    node_environment,
    variables,
)
from rayjobs.process.overrides import environment_replaced


@contextmanager
def ray_session(
    *, local: bool = False, cpus: int | None = None, gpus: int | None = None
) -> Iterator[dict[str, str]]:
    """Connect this process to Ray, and give the variables that attach another to it.

    `cpus` and `gpus` size an embedded Ray, and the GPUs need not exist.
    """
    with ExitStack() as stack:
        if in_cluster_job() and not local:
            # Ray shows these in its dashboard, so the hub's token stays out.
            private = f"*TOKEN* {ADDRESS_VARIABLE}"
            ours = variables("*", but="RAYJOBS_* HF_*").items() & variables(private).items()
            target = dict(os.environ)
            stack.enter_context(connection(target, dict(ours)))
        else:
            target = stack.enter_context(embedded_ray(cpus, gpus))
            stack.enter_context(connection(target))
        yield attaching_variables(target[ADDRESS_VARIABLE], target["RAY_AUTH_TOKEN_PATH"])


@contextmanager
def embedded_ray(cpus: int | None = None, gpus: int | None = None) -> Iterator[dict[str, str]]:
    """Run a one-node Ray on loopback, and give the variables that attach a driver to it."""
    environment = node_environment() | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    visible = hardware.visible_gpus()
    if gpus and not visible:
        environment.pop(hardware.VISIBLE_GPUS, None)  # Ray allows no more slots than this names.
    elif gpus and gpus > len(visible) and hardware.named_gpus():
        raise UsageError(f"{gpus} GPUs were asked for, but {hardware.VISIBLE_GPUS} allows {len(visible)}")
    spec = NodeSpec("embedded", cpus or hardware.allowed_cpus(), len(visible) if gpus is None else gpus)
    with (
        tempfile.TemporaryFile(buffering=0) as log,
        running_node(spec, environment, stdout=log, stderr=log) as process,
    ):
        import_module("ray")  # Meanwhile: the driver needs it next.
        node = None
        while node is None:
            has_ended = process.wait(0.02) is not None
            said = os.pread(log.fileno(), 2**20, 0).decode(errors="replace")
            if has_ended:
                raise RayjobsError(f"the embedded Ray failed:\n{said.strip()}")
            node = StartedNode.in_log(said)
        yield {ADDRESS_VARIABLE: node.address, "RAY_AUTH_TOKEN_PATH": node.token_path}


@contextmanager
def connection(target: Mapping[str, str], actor_variables: dict[str, str] | None = None) -> Iterator[None]:
    """Be a driver of the Ray that the variables in `target` name."""
    import ray

    from rayjobs.cluster import ray_internals

    address = target[ADDRESS_VARIABLE]
    environment = node_environment() | {"RAY_AUTH_TOKEN_PATH": target["RAY_AUTH_TOKEN_PATH"]}
    if job := target.get("RAY_JOB_CONFIG_JSON_ENV_VAR"):
        environment["RAY_JOB_CONFIG_JSON_ENV_VAR"] = job  # Links the driver to its job in the dashboard.
    with ray_internals.silenced():
        try:
            with (
                environment_replaced(environment),
                ray_internals.settings_reread(on_loopback=address.startswith("127.")),
                ray_internals.own_imports(),
                signals.restoring(),
            ):
                runtime_env = {"env_vars": actor_variables} if actor_variables else None
                try:
                    ray.init(
                        address, logging_level=logging.ERROR, log_to_driver=False, runtime_env=runtime_env
                    )
                except ConnectionError as error:
                    raise RayjobsError(f"Ray does not answer at {address}") from error
            yield
        finally:
            with signals.restoring():
                ray.shutdown()


def living_nodes() -> dict[str, dict[str, Any]]:
    """Ray's record of each, by its id."""
    import ray

    return {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}  # type: ignore[no-untyped-call]

"""Ray for one driver: the cluster that its job runs on, or else an embedded Ray of its own."""

import logging
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from unittest.mock import patch

from rayjobs.cluster import resources
from rayjobs.cluster.keeper import NodeSpec, StartedNode, module_command
from rayjobs.errors import RayjobsError, UsageError

ADDRESS_VARIABLE = "RAYJOBS_RAY_ADDRESS"
"""Set in the jobs of a rayjobs cluster. RAY_ADDRESS won't do: it is often left over from other work."""

_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_RAY_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would upload the working folder.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # An actor that holds no GPU sees none.
    "RAY_JOB_STOP_WAIT_TIME_S": "45",  # A stopped driver first ends its own children.
    "DASHBOARD_METRIC_PORT": "0",
}
# These would lead Ray to another cluster, or to another cluster's token.
_STRAY_VARIABLES = (
    "RAY_ADDRESS",
    "RAY_API_SERVER_ADDRESS",
    "RAY_AUTH_TOKEN",
    "RAY_AUTH_TOKEN_PATH",
    "RAY_GCS_SERVER_PORT",
    "RAY_JOB_CONFIG_JSON_ENV_VAR",
    "RAY_REDIS_ADDRESS",
    ADDRESS_VARIABLE,
    *_LOOPBACK_ONLY,
)


def node_environment() -> dict[str, str]:
    """This process's environment, made fit for starting a new Ray."""
    return {name: value for name, value in os.environ.items() if name not in _STRAY_VARIABLES} | _RAY_SETTINGS


def _variables_for_actors() -> dict[str, str]:
    """Ray shows these in its dashboard, so the hub's token stays out."""
    names = (name for name in os.environ if name.startswith(("RAYJOBS_", "HF_")) and "TOKEN" not in name)
    return {name: os.environ[name] for name in names if name != ADDRESS_VARIABLE}


def in_cluster_job() -> bool:
    return bool(os.environ.get(ADDRESS_VARIABLE))


@contextmanager
def ray_session(*, local: bool = False, cpus: int | None = None, gpus: int | None = None) -> Iterator[None]:
    """Connect this process to Ray. `cpus` and `gpus` size an embedded Ray, and the GPUs need not exist."""
    with ExitStack() as stack:
        if in_cluster_job() and not local:
            stack.enter_context(connection(os.environ, _variables_for_actors()))
        else:
            stack.enter_context(connection(stack.enter_context(embedded_ray(cpus, gpus))))
        yield


@contextmanager
def embedded_ray(cpus: int | None = None, gpus: int | None = None) -> Iterator[dict[str, str]]:
    """Run a one-node Ray on loopback, and give the variables that attach a driver to it."""
    environment = node_environment() | _LOOPBACK_ONLY
    visible = resources.visible_gpus()
    if gpus and not visible:
        environment.pop("CUDA_VISIBLE_DEVICES", None)  # Ray allows no more slots than this names.
    elif gpus and gpus > len(visible) and "CUDA_VISIBLE_DEVICES" in environment:
        raise UsageError(f"{gpus} GPUs were asked for, but CUDA_VISIBLE_DEVICES allows {len(visible)}")
    spec = NodeSpec("embedded", cpus or resources.allowed_cpus(), len(visible) if gpus is None else gpus)
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile())
        # In a session of its own, the keeper is out of reach of Ctrl-C and of a kill of our process group.
        keeper = subprocess.Popen(
            module_command("rayjobs.cluster.keeper", spec.to_json()),
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
        stack.enter_context(keeper)  # Leaving closes its pipe, and waits until it has cleaned up.
        import_module("ray")  # Meanwhile: the driver needs it next.
        assert keeper.stdout
        node = next(filter(None, (StartedNode.in_line(os.fsdecode(line)) for line in keeper.stdout)), None)
        if node is None:
            log.seek(0)
            raise RayjobsError(f"the embedded Ray failed:\n{log.read().decode(errors='replace').strip()}")
        try:
            yield {ADDRESS_VARIABLE: node.address, "RAY_AUTH_TOKEN_PATH": node.token_path}
        finally:
            stack.close()
            shutil.rmtree(node.folder, ignore_errors=True)  # In case the keeper itself was killed.


@contextmanager
def connection(target: Mapping[str, str], actor_variables: dict[str, str] | None = None) -> Iterator[None]:
    """Be a driver of the Ray that the variables in `target` name."""
    import ray
    from ray._private import ray_constants

    native = import_module("ray._raylet")
    address = target[ADDRESS_VARIABLE]
    environment = node_environment() | {"RAY_AUTH_TOKEN_PATH": target["RAY_AUTH_TOKEN_PATH"]}
    if job := target.get("RAY_JOB_CONFIG_JSON_ENV_VAR"):
        environment["RAY_JOB_CONFIG_JSON_ENV_VAR"] = job  # Links the driver to its job in the dashboard.
    with ExitStack() as stack:
        # Ray reports dead workers and nodes on standard output, among the results. Our drivers do it better.
        stack.enter_context(patch("ray._private.worker.print_to_stdstream", lambda *_, **__: None))
        stack.callback(_shut_down)
        with (
            patch.dict(os.environ, environment, clear=True),
            # Ray read these from the environment when it was imported.
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", not address.startswith("127.")),
            patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
            _own_signal_handlers(),
        ):
            native.Config.initialize("")
            native.AuthenticationTokenLoader.instance().reset_cache()
            try:
                ray.init(
                    address,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    runtime_env={"env_vars": actor_variables} if actor_variables else None,
                )
            except ConnectionError as error:
                raise RayjobsError(f"Ray does not answer at {address}") from error
        yield


def _shut_down() -> None:
    import ray

    with _own_signal_handlers():
        ray.shutdown()


@contextmanager
def _own_signal_handlers() -> Iterator[None]:
    """Undo what Ray does to SIGTERM and SIGINT."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler)

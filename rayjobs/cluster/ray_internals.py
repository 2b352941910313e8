"""Every use of Ray's private names, which is why Ray is held to one minor release.

`ray start` can't be kept from calling out: its dashboard process always sends a usage report and probes for
cloud metadata. It also opens a Ray Client port that two clusters would fight over.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from ray._private import ray_constants, state, worker
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray.job_config import JobConfig

from rayjobs.process.overrides import attribute_replaced, environment_replaced
from rayjobs.settings import user_home

_CONFIG: dict[str, Any] = {
    # Actors start their own workers. One spare Python for each CPU would only slow the start.
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
    # The actors are the work. At Ray's default of 15 they starve beside any other process.
    "worker_niceness": 0,
    # Imports from a cold network file system can take minutes.
    "worker_register_timeout_seconds": 300,
    "agent_register_timeout_ms": 300_000,
}
_EMBEDDED_CONFIG: dict[str, Any] = {
    "enable_metrics_collection": False,
    # The only node can't be lost, but its machine can be overloaded or suspended.
    "health_check_failure_threshold": 10**6,
}
_CLUSTER_CONFIG: dict[str, Any] = {
    # A silent node is lost after four unanswered checks, about 25 s. A busy one need answer only one.
    "health_check_period_ms": 1500,
    "health_check_timeout_ms": 5000,
    "health_check_failure_threshold": 4,
    "gcs_rpc_server_reconnect_timeout_s": 30,
    # Ray watches the whole machine's memory, and would kill our actors for a neighbour's appetite.
    "memory_monitor_refresh_ms": 0,
}


class _SilentNode(Node):
    def start_api_server(self, *, include_dashboard: bool | None, **options: Any) -> None:
        if not include_dashboard:
            return
        # This file in its home stops the dashboard's probes. Jobs and actors keep the user's real home.
        home = str(self.temp_dir)
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        user_base = os.environ.get("PYTHONUSERBASE", str(user_home() / ".local"))
        with environment_replaced(os.environ | {"HOME": home, "TMPDIR": home, "PYTHONUSERBASE": user_base}):
            super().start_api_server(include_dashboard=True, **options)


def start_node(role: str, **parameters: Any) -> Any:
    """`parameters` are RayParams' fields."""
    is_head = role != "worker"
    config = _CONFIG | (_EMBEDDED_CONFIG if role == "embedded" else _CLUSTER_CONFIG) if is_head else {}
    return _SilentNode(
        RayParams(_system_config=config, **parameters),
        head=is_head,
        shutdown_at_exit=False,
        spawn_reaper=True,
        ray_init_cluster=is_head,  # Such a cluster sends no usage report.
    )


def drain_node(node: Any) -> None:
    """Ray starts nothing more on it, and ends it once it is idle."""
    reasons = import_module("ray.core.generated.autoscaler_pb2").DrainNodeReason
    node.get_gcs_client().drain_node(
        node.node_id, reasons.DRAIN_NODE_REASON_PREEMPTION, "its job is ending", 0
    )


def draining_node_ids() -> set[str]:
    return set(state.state.get_draining_nodes())


@contextmanager
def settings_reread(on_loopback: bool) -> Iterator[None]:
    """Ray read its settings and its token from the environment when it was imported."""
    native = import_module("ray._raylet")
    with (
        attribute_replaced(ray_constants, "ENABLE_RAY_CLUSTER", not on_loopback),
        attribute_replaced(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        native.Config.initialize("")
        native.AuthenticationTokenLoader.instance().reset_cache()
        yield


def own_imports() -> AbstractContextManager[object]:
    """Ray puts the working folder first on its workers' path, where a checkout would hide our own version."""
    is_on_our_path = Path.cwd() in map(Path.absolute, map(Path, sys.path))
    return attribute_replaced(JobConfig, "_runtime_env_has_working_dir", lambda _: not is_on_our_path)


def silenced() -> AbstractContextManager[object]:
    """Ray reports dead workers and nodes on standard output, among the results. Our drivers do it better."""
    return attribute_replaced(worker, "print_to_stdstream", lambda *_, **__: None)


def free_gpus_by_node() -> dict[str, int]:
    available = state.available_resources_per_node()  # type: ignore[no-untyped-call]
    return {node_id: int(resources.get("GPU", 0)) for node_id, resources in available.items()}


def restarts_of(actor: Any) -> int:
    return int(state.actors(actor._actor_id.hex()).get("NumRestarts", 0))

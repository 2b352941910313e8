"""One Ray node, as its keeper runs it.

It is built on Ray's Node class because `ray start` can't be kept from calling out: its dashboard process
always sends a usage report and probes for cloud metadata. It also opens a Ray Client port that two clusters
would fight over.
"""

import json
import os
import shutil
import socket
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
from ray._private.node import Node
from ray._private.parameter import RayParams

from rayjobs.cluster import resources
from rayjobs.cluster.keeper import NodeSpec, StartedNode, write_new_token
from rayjobs.cluster.logs import last_lines

# Ray opens its folder to all users, so that lies inside our private one. Sockets need the name short.
_RAY_FOLDER = "r"
# Pixels never cross the object store, so it can be small. Ray refuses less than 75 MiB.
_OBJECT_STORE_BYTES = range(80 * 2**20, 2 * 2**30)

_CONFIG = {
    # Actors start their own workers. One spare Python for each CPU would only slow the start.
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
    # The actors are the work. At Ray's default of 15 they starve beside any other process.
    "worker_niceness": 0,
    # Imports from a cold network file system can take minutes.
    "worker_register_timeout_seconds": 300,
    "agent_register_timeout_ms": 300_000,
}
_EMBEDDED_CONFIG = {
    "enable_metrics_collection": False,
    # The only node can't be lost, but its machine can be overloaded or suspended.
    "health_check_failure_threshold": 10**6,
}
_CLUSTER_CONFIG = {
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
        user_base = os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local"))
        with patch.dict(os.environ, HOME=home, TMPDIR=home, PYTHONUSERBASE=user_base):
            super().start_api_server(include_dashboard=True, **options)


def run(spec: NodeSpec, folder: Path) -> None:
    """Start the node, say where it is, and stay until one of its processes dies."""
    keeper_pid = os.getppid()
    if spec.role == "embedded":
        write_new_token(folder / "token")
        os.environ["RAY_AUTH_TOKEN_PATH"] = str(folder / "token")
    try:
        node: Any = _SilentNode(
            _parameters(spec, folder),
            head=spec.role != "worker",
            shutdown_at_exit=False,
            spawn_reaper=True,
            ray_init_cluster=spec.role != "worker",  # Such a cluster sends no usage report.
        )
    except Exception as error:
        _print_logs(folder)
        sys.exit(f"Ray did not start: {error}")
    token_path = os.environ["RAY_AUTH_TOKEN_PATH"]
    started = StartedNode(node.node_id, node.gcs_address, node.webui_url, str(folder), token_path)
    print(json.dumps(asdict(started)), flush=True)
    while not (dead := node.dead_processes()):
        if os.getppid() != keeper_pid:
            shutil.rmtree(folder, ignore_errors=True)
            sys.exit("the keeper was killed")  # Ray's processes share our fate.
        time.sleep(0.5)
    _print_logs(folder)
    sys.exit(f"Ray's {dead[0][0]} ended")


def _parameters(spec: NodeSpec, folder: Path) -> Any:
    embedded = spec.role == "embedded"
    address = "127.0.0.1" if embedded else _own_address(spec)
    memory_bytes = (
        None if embedded else resources.granted_memory_bytes()
    ) or resources.allowed_memory_bytes()
    store_bytes = _object_store_bytes(memory_bytes)
    config = {} if spec.role == "worker" else _CONFIG | (_EMBEDDED_CONFIG if embedded else _CLUSTER_CONFIG)
    parameters: Any = RayParams  # Several of its annotations are wrong.
    return parameters(
        gcs_address=spec.head_address,
        node_ip_address=address,
        node_name=spec.host,
        num_cpus=spec.cpus,
        num_gpus=len(resources.visible_gpus()) if spec.gpus is None else spec.gpus,
        memory=max(memory_bytes - store_bytes, store_bytes),
        object_store_memory=store_bytes,
        temp_dir=str(folder / _RAY_FOLDER),
        no_monitor=True,  # The autoscaler has nothing to scale.
        include_log_monitor=False,  # It would only echo actors' logs to the driver.
        include_dashboard=spec.role == "head",
        # The system picks every port, so that clusters can share a node.
        dashboard_host=address,
        dashboard_port=0,
        dashboard_agent_listen_port=0,
        min_worker_port=0,
        max_worker_port=0,
        _system_config=config,
    )


def _object_store_bytes(memory_bytes: int) -> int:
    room_bytes = shutil.disk_usage("/dev/shm").free // 2 if Path("/dev/shm").is_dir() else memory_bytes
    wanted = min(memory_bytes // 10, psutil.virtual_memory().available // 4, room_bytes)
    return max(_OBJECT_STORE_BYTES.start, min(wanted, _OBJECT_STORE_BYTES.stop))


def _own_address(spec: NodeSpec) -> str:
    """The address of this node's name. Debian maps that to loopback, and then a real interface serves."""
    address = socket.gethostbyname(spec.host)
    if not address.startswith("127."):
        return address
    if spec.head_address:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
            route.connect((spec.head_address.rpartition(":")[0], 1))  # Picks a route, and sends nothing.
            return str(route.getsockname()[0])
    interfaces = (entry for entries in psutil.net_if_addrs().values() for entry in entries)
    real = (e.address for e in interfaces if e.family == socket.AF_INET and not e.address.startswith("127."))
    return next(real, address)


def _print_logs(folder: Path) -> None:
    """Ray's own account of a failure, before the keeper removes it."""
    for log in sorted((folder / _RAY_FOLDER).glob("session_latest/logs/*.err")):
        if tail := last_lines(log, 5):
            print(f"{log.name}:\n{tail}", file=sys.stderr)


if __name__ == "__main__":
    run(NodeSpec.from_json(sys.argv[1]), Path(sys.argv[2]))

"""Seeing a run through where Slurm does not: on this machine, or as the driver of a Ray job."""

import math
import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rayjobs import signals
from rayjobs.cluster.session import ray_session
from rayjobs.console import say
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.experiments.dependencies import wait_for
from rayjobs.experiments.executors import POLL_INTERVAL_S, Executor, LocalExecutor
from rayjobs.experiments.runs import Backend, Record, Run, read_status
from rayjobs.process.environment import user_environment
from rayjobs.process.logs import LogFollower
from rayjobs.process.ports import ReservedPort
from rayjobs.process.supervised import GRACE_S, Command, shell_status
from rayjobs.storage.caches import announce, refresh_from_root
from rayjobs.storage.leases import Leases
from rayjobs.storage.writing import write_text_atomically

_TIMED_OUT = 124  # as timeout(1) has it


@dataclass(frozen=True)
class _Node:
    executor: Executor
    address: str


def drive(run: Run) -> int:
    """Wait for the run's parents, run it, and record and return its exit status."""
    refresh_from_root(run.folder)
    record = run.record()
    if record is None:
        raise UsageError(f"{run.folder}: not a run's folder")
    status = 1
    with Leases(run.state):  # tells --after that the run is alive
        try:
            status = _on_ray(run, record) if record.backend == Backend.RAY else _locally(run, record)
        except RayjobsError as error:
            with run.log().open("a", errors="surrogateescape") as log:
                print(f"rayjobs: {error}", file=log)
            raise
        finally:
            write_text_atomically(run.status_file, f"{status}\n")
            announce(run.state)
    return status


def _locally(run: Run, record: Record) -> int:
    wait_for(record.after, run.folder.parent)
    port = ReservedPort()
    return _supervise(run, record, [_Node(LocalExecutor(), "localhost")], os.environ, port.number)


def _on_ray(run: Run, record: Record) -> int:
    from rayjobs.experiments.ray_executors import gang

    wait_for(record.after, run.folder.parent)
    env = user_environment()
    with ray_session() as attaching, gang(run.name, record) as executors:
        env |= attaching if record.attach else {}
        say(f"{run.name}: reserving {record.nodes} node(s) with {record.gpus} GPU(s) each")
        while [executor for executor in executors if not executor.ready()]:
            time.sleep(POLL_INTERVAL_S)
        nodes = [_Node(executor, executor.place().address) for executor in executors]
        return _supervise(run, record, nodes, env, executors[0].reserve_port())


def _supervise(run: Run, record: Record, nodes: Sequence[_Node], env: Mapping[str, str], port: int) -> int:
    """Run job.sh on every node. The first failure, a signal or the time limit ends them all."""
    logs = LogFollower({run.log(rank): sys.stdout for rank in range(len(nodes))})
    deadline = time.monotonic() + (record.time_limit_s or math.inf)
    running = [node.executor for node in nodes]
    status = 0
    with signals.restoring():
        received = signals.collect(*signals.ENDING)
        for rank, node in enumerate(nodes):
            variables = {"MASTER_PORT": str(port), **env, **_rendezvous(nodes, rank)}
            node.executor.start(Command(["bash", str(run.script)], variables, run.folder, run.log(rank)))
        while running:
            time.sleep(POLL_INTERVAL_S)
            ended = {executor: code for executor in running if (code := executor.poll()) is not None}
            running = [executor for executor in running if executor not in ended]
            logs.show_new_or_discard(to_the_end=not running)
            if not status and (status := _reason_to_end(run, list(ended.values()), received, deadline)):
                for executor in running:
                    executor.stop(GRACE_S, received[0] if received else signal.SIGTERM)
    return status


def _reason_to_end(run: Run, statuses: Sequence[int], received: Sequence[int], deadline: float) -> int:
    if received:
        return 130
    if failure := next(filter(None, statuses), None):
        return read_status(run.first_failure_file) or shell_status(failure)
    if time.monotonic() > deadline:
        say(f"{run.name}: reached its time limit")
        return _TIMED_OUT
    return 0


def _rendezvous(nodes: Sequence[_Node], rank: int) -> dict[str, str]:
    return {
        "MASTER_ADDR": nodes[0].address,
        "NNODES": str(len(nodes)),
        "NODE_RANK": str(rank),
        # torchrun would guess these two from the host's name, which need not lead to Ray's address.
        "PET_LOCAL_ADDR": nodes[rank].address,
        "PET_RDZV_CONF": f"is_host={int(rank == 0)}",
    }

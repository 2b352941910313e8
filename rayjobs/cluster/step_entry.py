"""The first process of a node's Slurm step. It runs the node, and on a worker it watches the head.

With --no-kill, Slurm leaves a job running even when the node with its batch script is lost. The workers are
then the only ones left to requeue it, or to give the allocation back.
"""

import os
import select
import socket
import sys
import threading
import time
from contextlib import suppress
from signal import SIGUSR1

from rayjobs import signals
from rayjobs.cluster.jobs import resumable_jobs
from rayjobs.cluster.node import NodeSpec, running_node
from rayjobs.cluster.registry import ClusterFolder
from rayjobs.slurm import queries
from rayjobs.slurm.allocation import Allocation

# Ray would take minutes to notice. The head's kernel answers these probes, however busy the head is.
_PROBES, _PROBE_TIMEOUT_S, _PAUSE_S = 5, 3, 2


def run(spec: NodeSpec, max_requeues: int) -> int:
    head, lost = spec.head_address, threading.Event()
    if head:
        threading.Thread(target=_watch, args=(head, lost), daemon=True).start()
    status = _run_node(spec, until=lost)
    if head is None:
        return status
    # The node may have died of the head's loss. A batch script that still lives will close our input.
    while status and not lost.is_set() and not _answers(head):
        if select.select([sys.stdin], [], [], _PAUSE_S)[0]:
            return status
    if lost.is_set():
        _replace_head(head, Allocation.current(), max_requeues)
    return status


def _run_node(spec: NodeSpec, until: threading.Event) -> int:
    """Gives 0 after a signal or the end of our input, and 1 if the node ended by itself."""
    received = signals.collect(*signals.ENDING, SIGUSR1)
    with running_node(spec, dict(os.environ)) as process:
        while not received and not until.is_set():
            if select.select([0], [], [], 0.2)[0] and not os.read(0, 4096):
                break
            if process.wait(0) is not None:
                return 0 if received else 1
    return 0


def _watch(head: str, lost: threading.Event) -> None:
    unanswered = 0
    while unanswered < _PROBES:
        time.sleep(_PAUSE_S)
        unanswered = 0 if _answers(head) else unanswered + 1
    lost.set()


def _answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host, int(port)), _PROBE_TIMEOUT_S).close()
    except OSError:
        return False
    return True


def _replace_head(head: str, allocation: Allocation, max_requeues: int) -> None:
    # Another worker may have been quicker, or it was this node's own network that failed.
    if not allocation.is_running() or _answers(head):
        return
    folder = ClusterFolder.of(allocation.site, allocation.id)
    folder.withdraw()
    with suppress(queries.SlurmError):
        if resumable_jobs(folder):
            allocation.requeue(max_requeues)
    if allocation.is_running():
        folder.remove()
        queries.ask("scancel", allocation.id)


if __name__ == "__main__":
    sys.exit(run(NodeSpec.from_json(sys.argv[1]), int(sys.argv[2])))

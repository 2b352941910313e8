"""The first process of a node. It reads the node's description from its input, and runs until that closes.

With --no-kill, Slurm leaves a job running even when the node with its batch script is lost. The other nodes
are then the only ones left to requeue it, or to give the allocation back.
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
from rayjobs.cluster.batch.requeues import Requeues
from rayjobs.cluster.folder import ClusterFolder
from rayjobs.cluster.jobs import resumable_jobs
from rayjobs.cluster.node import NodeSpec, running_node
from rayjobs.slurm import queries
from rayjobs.slurm.allocation import Allocation
from rayjobs.slurm.network import answers

_PROBES, _PAUSE_S = 5, 2


def answer_probes(ip: str) -> str:
    """Gives an IP:PORT that takes connections for as long as this process lives."""
    listener = socket.create_server((ip, 0))

    def accept() -> None:
        while True:
            with suppress(OSError):
                listener.accept()[0].close()

    threading.Thread(target=accept, daemon=True).start()
    return f"{ip}:{listener.getsockname()[1]}"


def watch_for_loss(address: str) -> threading.Event:
    """Set once `address`, which has answered, no longer does. Ray would take minutes to notice."""
    lost, has_answered = threading.Event(), answers(address)

    def probe(has_answered: bool) -> None:
        unanswered = 0
        while unanswered < _PROBES:
            time.sleep(_PAUSE_S)
            if answers(address):
                unanswered, has_answered = 0, True
            else:
                unanswered += has_answered
        lost.set()

    threading.Thread(target=probe, args=(has_answered,), daemon=True).start()
    return lost


def run(batch_address: str | None = None, max_requeues: str = "0") -> int:
    """`batch_address` is given to a node that is not the batch script's own."""
    lost = watch_for_loss(batch_address) if batch_address else threading.Event()
    status = _run_node(until=lost)
    if batch_address is None:
        return status
    # The node may have died of the head's loss. A batch script that still lives will close our input.
    while status and not lost.is_set() and not answers(batch_address):
        if select.select([sys.stdin], [], [], _PAUSE_S)[0]:
            return status
    if lost.is_set():
        _replace_head(batch_address, Allocation.current(), int(max_requeues))
    return status


def _run_node(until: threading.Event) -> int:
    """Gives 0 after a signal or the end of our input, and 1 if the node ended by itself."""
    received = signals.collect(*signals.ENDING, SIGUSR1)
    while not select.select([0], [], [], 0.2)[0]:
        if received or until.is_set():
            return 0
    if not (description := sys.stdin.readline()):
        return 0
    with running_node(NodeSpec.from_json(description), dict(os.environ)) as process:
        while not received and not until.is_set():
            if select.select([0], [], [], 0.2)[0] and not os.read(0, 4096):
                break
            if process.wait(0) is not None:
                return 0 if received else 1
    return 0


def _replace_head(batch_address: str, allocation: Allocation, max_requeues: int) -> None:
    # Another node may have been quicker, or it was this node's own network that failed.
    if not allocation.is_running() or answers(batch_address):
        return
    folder = ClusterFolder.of(allocation.site, allocation.id)
    was_starting = folder.address() is None
    folder.withdraw()
    with suppress(queries.SlurmError):
        if was_starting or resumable_jobs(folder):
            Requeues(allocation, folder, max_requeues).requeue()
    if allocation.is_running():
        folder.remove()
        queries.cancel_named(folder.worker_name)
        queries.ask("scancel", allocation.id)


if __name__ == "__main__":
    sys.exit(run(*sys.argv[1:]))

"""The first process of a node's Slurm step: the node's keeper, and on a worker the head's watchman.

With --no-kill, Slurm leaves a job running even when the node with its batch script is lost. The workers are
then the only ones left to requeue it, or to give the allocation back.
"""

import select
import socket
import sys
import threading
import time
from contextlib import suppress

from rayjobs.cluster import slurm
from rayjobs.cluster.allocation import Allocation
from rayjobs.cluster.jobs import resumable_jobs
from rayjobs.cluster.keeper import NodeSpec, keep

# Ray would take minutes to notice. The head's kernel answers these probes, however busy the head is.
_PROBES, _PROBE_TIMEOUT_S, _PAUSE_S = 5, 3, 2


def run(spec: NodeSpec, max_requeues: int) -> int:
    head = spec.head_address
    if head is None:
        return keep(spec)
    lost = threading.Event()
    threading.Thread(target=_watch, args=(head, lost), daemon=True).start()
    status = keep(spec, until=lost)
    # The node may have died of the head's loss. A batch script that still lives will close our input.
    while status and not lost.is_set() and not _answers(head):
        if select.select([sys.stdin], [], [], _PAUSE_S)[0]:
            return status
    if lost.is_set():
        _replace_head(head, Allocation.current(), max_requeues)
    return status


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
    allocation.folder.withdraw()
    with suppress(slurm.SlurmError):
        if resumable_jobs(allocation.folder):
            allocation.requeue(max_requeues)
    if allocation.is_running():
        allocation.folder.remove()
        slurm.ask("scancel", allocation.id)


if __name__ == "__main__":
    sys.exit(run(NodeSpec.from_json(sys.argv[1]), int(sys.argv[2])))

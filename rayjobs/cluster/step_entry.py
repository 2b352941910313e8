"""The first process of a node's Slurm step: the node's keeper, and on a worker the head's watchman.

With --no-kill, Slurm leaves a job running even when the node with its batch script is lost. The workers are
then the only ones left to requeue it, or to give the allocation back.
"""

import select
import socket
import sys
from contextlib import suppress

from rayjobs.cluster import slurm
from rayjobs.cluster.allocation import Allocation
from rayjobs.cluster.jobs import resumable_jobs
from rayjobs.cluster.keeper import NodeSpec, keep

_PATIENCE_S = 5


def run(spec: NodeSpec, max_requeues: int) -> int:
    status = keep(spec)
    if status and spec.head_address and _is_head_lost(spec.head_address):
        _replace_head(Allocation.current(), max_requeues)
    return status


def _is_head_lost(address: str) -> bool:
    host, _, port = address.rpartition(":")
    for _attempt in range(2):
        try:
            socket.create_connection((host, int(port)), _PATIENCE_S).close()
        except OSError:
            # A batch script that is still alive deals with the loss itself, and closes our input.
            if select.select([sys.stdin], [], [], _PATIENCE_S)[0]:
                return False
        else:
            return False
    return True


def _replace_head(allocation: Allocation, max_requeues: int) -> None:
    if not allocation.is_running():
        return  # Another worker was quicker.
    allocation.folder.withdraw()
    with suppress(slurm.SlurmError):
        if resumable_jobs(allocation.folder):
            allocation.requeue(max_requeues)
    if allocation.is_running():
        allocation.folder.remove()
        slurm.ask("scancel", allocation.id)


if __name__ == "__main__":
    sys.exit(run(NodeSpec.from_json(sys.argv[1]), int(sys.argv[2])))

"""A site's settings that change how a cluster behaves, for `rayjobs doctor`."""

import os
import re
import socket
from collections.abc import Iterator

from rayjobs.slurm import queries
from rayjobs.slurm.network import INTERFACE_VARIABLE


def site_notes() -> Iterator[tuple[str, str, str]]:
    """Each is a subject, what was seen, and what to do about it."""
    if os.environ.get("SBATCH_EXPORT", "ALL").upper().split(",")[0] != "ALL":
        remedy = "Give the scripts in slurm/ `--export=ALL`. `cluster up`, `grow` and `submit` need nothing."
        yield "variables", "SBATCH_EXPORT keeps yours from batch jobs", remedy
    yield from _preemption()
    yield from _addresses()


def _preemption() -> Iterator[tuple[str, str, str]]:
    if queries.site_setting("PreemptType") in ("", "(null)", "preempt/none"):
        return
    for fields in _records("partition"):
        mode, grace_s = fields.get("PreemptMode", "OFF"), fields.get("GraceTime", "0")
        subject = f"partition {fields['PartitionName']}"
        if not re.search("REQUEUE|CANCEL", mode):
            continue
        if grace_s != "0":
            yield subject, f"is preempted with {grace_s} s of grace", "Jobs there drain and requeue."
        elif "REQUEUE" in mode:
            yield subject, "is preempted without grace", "Jobs there are requeued, and redo the work in hand."
        else:
            remedy = (
                "Unless your QOS has a grace time, keep the cluster elsewhere and use `cluster grow` there."
            )
            yield subject, "cancels preempted jobs without grace", remedy


def _addresses() -> Iterator[tuple[str, str, str]]:
    """Of the first node only, since each failed look-up can take seconds."""
    node = next(_records("node"), None)
    if node is None or os.environ.get(INTERFACE_VARIABLE):
        return
    name = node.get("NodeAddr", node["NodeName"])
    try:
        problem = "is a loopback address" if socket.gethostbyname(name).startswith("127.") else None
    except OSError:
        problem = "does not resolve"
    if problem:
        remedy = f"A head takes the interface that leads to the controller, or that in {INTERFACE_VARIABLE}."
        yield "node addresses", f"{name} {problem} here", remedy


def _records(kind: str) -> Iterator[dict[str, str]]:
    for line in queries.ask("scontrol", "--oneliner", "show", kind).splitlines():
        if fields := dict(reversed(re.findall(r"(\S+?)=(\S*)", line))):
            yield fields

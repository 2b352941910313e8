"""The Slurm job that a cluster runs in: its nodes, its deadline, and requeueing it."""

import os
import re
import signal
import time
from contextlib import suppress
from dataclasses import dataclass

from rayjobs import signals
from rayjobs.errors import UsageError
from rayjobs.slurm import queries


@dataclass(frozen=True)
class Allocation:
    id: str
    restarts: int
    site: str

    @staticmethod
    def current() -> "Allocation":
        if "SLURMD_NODENAME" not in os.environ:
            raise UsageError("a cluster runs inside a Slurm job: start one with `rayjobs cluster up`")
        restarts = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        return Allocation(os.environ["SLURM_JOB_ID"], restarts, os.environ["SLURM_CLUSTER_NAME"])

    def is_running(self) -> bool:
        """False from the moment that Slurm decides to end or requeue it, which is before any signal."""
        details = queries.job_details(self.id)
        return details["JobState"] == "RUNNING" and int(details["Restarts"]) == self.restarts

    def was_requeued(self) -> bool:
        return int(queries.job_details(self.id)["Restarts"]) > self.restarts

    def hosts(self) -> list[str]:
        """Slurm takes a node out of the job for good once it has given that node up."""
        return queries.ask("scontrol", "show", "hostnames", queries.job_details(self.id)["NodeList"]).split()

    def clock(self) -> tuple[float, float]:
        """The time limit and the time left, in seconds."""
        details = queries.job_details(self.id)
        limit_s = queries.duration_s(details["TimeLimit"])
        return limit_s, limit_s - queries.duration_s(details["RunTime"])

    def requeue(self, max_requeues: int) -> None:
        """Raises SlurmError with the reason if it is not requeued."""
        # Slurm would also requeue a job that its owner has just cancelled.
        if not self.is_running():
            raise queries.SlurmError("Slurm has ended the job")
        if self.restarts >= max_requeues:
            raise queries.SlurmError(
                f"it has reached its limit of {max_requeues} requeues (RAYJOBS_MAX_REQUEUES)"
            )
        queries.ask("scontrol", "requeue", self.id)

    def requeue_for_gpus(self, count: int) -> None:
        """Go back to the queue, asking for `count` GPUs on each node."""
        queries.ask("scontrol", "requeuehold", self.id)
        try:
            queries.ask("scontrol", "update", f"job={self.id}", f"Gres=gpu:{count}")
        finally:
            queries.ask("scontrol", "release", self.id)
        with suppress(queries.SlurmError):  # Where this is refused, the job waits two minutes.
            queries.ask("scontrol", "update", f"job={self.id}", "StartTime=now+3")


def granted_cpus() -> dict[str, int]:
    """The CPUs on each node. This node comes first."""
    hosts = queries.ask("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    granted = dict(zip(hosts, expand_counts(os.environ["SLURM_JOB_CPUS_PER_NODE"]), strict=True))
    here = os.environ["SLURMD_NODENAME"]
    return {here: granted[here], **granted}


def expand_counts(text: str) -> list[int]:
    """Slurm's "8(x2),4" is [8, 8, 4]."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
    return [int(count) for count, times in groups for _ in range(int(times or 1))]


def overridden_gpus_per_node() -> int | None:
    """What `sbatch --gpus-per-node` asked for, if Slurm silently let the script's own --gres win."""
    asked = os.environ.get("SLURM_GPUS_PER_NODE", "")
    granted = int(os.environ.get("SLURM_GPUS_ON_NODE", 0))
    return int(asked) if asked.isdecimal() and 0 < granted < int(asked) else None


WARNING_S = 120
"""How long before the time limit the batch script asks for SIGUSR1."""
_LAST_MOMENT_S = 20


class Deadline:
    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._warnings = signals.collect(signal.SIGUSR1)
        self._read_clock()

    def is_near(self) -> bool:
        # A job as short as the warning is warned as it starts, and would be requeued with nothing done.
        if self._warnings and self._limit_s > WARNING_S:
            return True
        return self._is_within(min(WARNING_S, self._limit_s / 2))

    def is_last_moment(self) -> bool:
        """Only a job that still runs can requeue itself, so a slow driver can't be waited for any longer."""
        return self._is_within(_LAST_MOMENT_S)

    def _is_within(self, margin_s: float) -> bool:
        if self._ends_at - time.monotonic() <= margin_s:
            with suppress(queries.SlurmError):
                self._read_clock()  # The limit may have been raised, or the job suspended.
        return self._ends_at - time.monotonic() <= margin_s

    def _read_clock(self) -> None:
        self._limit_s, left_s = self._allocation.clock()
        self._ends_at = time.monotonic() + left_s

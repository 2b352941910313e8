"""The Slurm job that a cluster runs in: its nodes, its clock, and requeueing it."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass

from rayjobs.cluster import slurm
from rayjobs.cluster.registry import HOW_TO_START, ClusterFolder
from rayjobs.errors import UsageError


@dataclass(frozen=True)
class Allocation:
    id: str
    restarts: int
    folder: ClusterFolder

    @staticmethod
    def current() -> "Allocation":
        if "SLURMD_NODENAME" not in os.environ:
            raise UsageError(f"a cluster runs inside a Slurm job: {HOW_TO_START}")
        job_id = os.environ["SLURM_JOB_ID"]
        folder = ClusterFolder.of(os.environ["SLURM_CLUSTER_NAME"], job_id)
        return Allocation(job_id, int(os.environ.get("SLURM_RESTART_COUNT", 0)), folder)

    def is_running(self) -> bool:
        """False from the moment that Slurm decides to end or requeue it, which is before any signal."""
        details = slurm.job_details(self.id)
        return details["JobState"] == "RUNNING" and int(details["Restarts"]) == self.restarts

    def was_requeued(self) -> bool:
        return int(slurm.job_details(self.id)["Restarts"]) > self.restarts

    def hosts(self) -> list[str]:
        """Slurm takes a node out of the job for good once it has given that node up."""
        return slurm.ask("scontrol", "show", "hostnames", slurm.job_details(self.id)["NodeList"]).split()

    def clock(self) -> tuple[float, float]:
        """The time limit and the time left, in seconds."""
        details = slurm.job_details(self.id)
        limit_s = slurm.duration_s(details["TimeLimit"])
        return limit_s, limit_s - slurm.duration_s(details["RunTime"])

    def requeue(self, max_requeues: int) -> None:
        """Raises SlurmError with the reason if it is not requeued."""
        # Slurm would also requeue a job that its owner has just cancelled.
        if not self.is_running():
            raise slurm.SlurmError("Slurm has ended the job")
        if self.restarts >= max_requeues:
            raise slurm.SlurmError(
                f"it has reached its limit of {max_requeues} requeues (RAYJOBS_MAX_REQUEUES)"
            )
        slurm.ask("scontrol", "requeue", self.id)

    def requeue_for_gpus(self, count: int) -> None:
        """Go back to the queue, asking for `count` GPUs on each node."""
        slurm.ask("scontrol", "requeuehold", self.id)
        try:
            slurm.ask("scontrol", "update", f"job={self.id}", f"Gres=gpu:{count}")
        finally:
            slurm.ask("scontrol", "release", self.id)
        with suppress(slurm.SlurmError):  # Where this is refused, the job waits two minutes.
            slurm.ask("scontrol", "update", f"job={self.id}", "StartTime=now+3")


def granted_cpus() -> dict[str, int]:
    """The CPUs on each node. This node comes first."""
    hosts = slurm.ask("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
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

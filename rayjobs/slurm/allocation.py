"""The Slurm job that a cluster runs in: its nodes, its steps, and requeueing it."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from rayjobs import hardware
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

    def details(self) -> dict[str, str]:
        return queries.job_details(self.id)

    def is_running(self) -> bool:
        """False from the moment that Slurm decides to end or requeue it, which is before any signal."""
        return self._is_running_by(self.details())

    def _is_running_by(self, details: dict[str, str]) -> bool:
        return details["JobState"] == "RUNNING" and int(details["Restarts"]) == self.restarts

    def was_requeued(self) -> bool:
        return int(self.details()["Restarts"]) > self.restarts

    def hosts(self) -> list[str]:
        """Slurm takes a node out of the job for good once it has given that node up."""
        return queries.host_names(self.details()["NodeList"])

    def requeue(self, max_requeues: int) -> None:
        """Raises SlurmError with the reason if it is not requeued."""
        self._require_running()
        if self.restarts >= max_requeues:
            raise queries.SlurmError(
                f"it has reached its limit of {max_requeues} requeues (RAYJOBS_MAX_REQUEUES)"
            )
        queries.ask("scontrol", "requeue", self.id)

    def is_requeued_on_exit(self) -> bool:
        """For a job in its grace time. Slurm 24.05 sees to it, and after our requeue would add its own."""
        version = tuple(map(int, re.findall(r"\d+", queries.site_setting("SLURM_VERSION"))[:2]))
        if version < (24, 5):
            return False
        details = self.details()
        if details["Requeue"] != "1" or not self._is_running_by(details):
            return False
        try:
            if queries.site_setting("PreemptType") == "preempt/qos":
                mode = queries.ask("sacctmgr", "-nP", "show", "qos", details["QOS"], "format=PreemptMode")
                mode = queries.site_setting("PreemptMode") if mode.strip() == "cluster" else mode
            else:
                shown = queries.ask("scontrol", "show", "partition", details["Partition"])
                mode = "".join(re.findall(r"PreemptMode=(\S+)", shown))
        except queries.SlurmError:
            return False
        return "REQUEUE" in mode.upper()

    def requeue_for_gpus(self, count: int) -> None:
        """Go back to the queue, asking for `count` GPUs on each node."""
        self._requeue_with(f"Gres=gpu:{count}")
        with suppress(queries.SlurmError):  # Where this is refused, the job waits two minutes.
            queries.ask("scontrol", "update", f"job={self.id}", "StartTime=now+3")

    def requeue_after(self, job_id: str) -> None:
        """Go back to the queue, and stay there until that job has started or is cancelled."""
        self._require_running()
        self._requeue_with(f"Dependency=after:{job_id}")

    def _require_running(self) -> None:
        # Slurm would also requeue a job that its owner has just cancelled.
        if not self.is_running():
            raise queries.SlurmError("Slurm has ended the job")

    def _requeue_with(self, change: str) -> None:
        queries.ask("scontrol", "requeuehold", self.id)
        try:
            queries.ask("scontrol", "update", f"job={self.id}", change)
        finally:
            queries.ask("scontrol", "release", self.id)


class Grant(NamedTuple):
    """A job's share of one node. Under --exclusive it has more GPUs than were asked for."""

    gpus: int = 0
    memory_bytes: int = 0  # 0 where the site does not count memory


def step_command(host: str, name: str, gpus: int = 0) -> list[str]:
    """srun for one task, beside the job's other steps."""
    place = ["--nodes=1", "--ntasks=1", f"--nodelist={host}", f"--gres={f'gpu:{gpus}' if gpus else 'none'}"]
    # --mem=0 may use all of the job's memory, and holds none that a lost step would keep from the next.
    shared = ["--overlap", "--mem=0"]
    return ["srun", *place, *shared, f"--job-name={name}", "--mpi=none", "--export=ALL", "--quiet"]


def grants(job_id: str) -> dict[str, Grant]:
    shown = queries.ask("scontrol", "--details", "show", "job", job_id)
    found: dict[str, Grant] = {}
    for nodes, mebibytes, gres in re.findall(r"(?m)^ +Nodes=(\S+) CPU_IDs=.* Mem=(\d+) GRES=(\S*)", shown):
        gpus = sum(map(int, re.findall(r"\bgpu:(?:[^:,(]+:)?(\d+)(?=[(,]|$)", gres)))
        found |= dict.fromkeys(queries.host_names(nodes), Grant(gpus, int(mebibytes) * 2**20))
    return found


def granted_cpus() -> dict[str, int]:
    """The CPUs on each node. This node comes first."""
    hosts = queries.host_names(os.environ["SLURM_JOB_NODELIST"])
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
    granted = len(hardware.named_gpus() or ())
    return int(asked) if asked.isdecimal() and 0 < granted < int(asked) else None

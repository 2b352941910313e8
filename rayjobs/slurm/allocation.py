"""The Slurm job that we run in: its state, its nodes and its steps."""

import os
import re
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
    array_task: str | None = None  # such as 40_3

    @staticmethod
    def current() -> "Allocation":
        if "SLURMD_NODENAME" not in os.environ:
            raise UsageError("a cluster runs inside a Slurm job: start one with `rayjobs cluster up`")
        restarts = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        array_id = os.environ.get("SLURM_ARRAY_JOB_ID")
        array_task = array_id and f"{array_id}_{os.environ['SLURM_ARRAY_TASK_ID']}"
        return Allocation(os.environ["SLURM_JOB_ID"], restarts, os.environ["SLURM_CLUSTER_NAME"], array_task)

    @property
    def own_id(self) -> str:
        """For scontrol, to which the `id` of an array's last task means the whole array."""
        return self.array_task or self.id

    def details(self) -> dict[str, str]:
        return queries.job_details(self.own_id)

    def is_running(self) -> bool:
        """False from the moment that Slurm decides to end or requeue it, which is before any signal."""
        details = self.details()
        return details["JobState"] == "RUNNING" and int(details["Restarts"]) == self.restarts

    def was_requeued(self) -> bool:
        return int(self.details()["Restarts"]) > self.restarts

    def hosts(self) -> list[str]:
        """Slurm takes a node out of the job for good once it has given that node up."""
        return queries.host_names(self.details()["NodeList"])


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

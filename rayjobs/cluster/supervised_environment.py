"""Which of a driver's variables a supervised command sees."""

import os

from rayjobs.cluster.session import ADDRESS_VARIABLE, in_cluster_job

# A command that starts a Ray of its own, or runs rayjobs, must not find itself in ours.
_NEVER = ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_AUTH_", "RAY_JOB_", "RAY_REDIS_", ADDRESS_VARIABLE)
# In a job, all of Ray's variables are the cluster's. Slurm's describe the step that runs Ray's head, and
# would convince a framework such as Lightning that srun had started it as the only task.
_NOT_IN_A_JOB = (
    "RAY_",
    "SLURM_GTIDS",
    "SLURM_LOCALID",
    "SLURM_NPROCS",
    "SLURM_NTASKS",
    "SLURM_PROCID",
    "SLURM_STEP",
    "SLURM_TASK",
)
_ALWAYS = ("RAY_USAGE_STATS_",)  # So that a Ray of the command's own stays as silent as ours.


def user_environment() -> dict[str, str]:
    hidden = (*_NEVER, *_NOT_IN_A_JOB) if in_cluster_job() else _NEVER
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_ALWAYS) or not name.startswith(hidden)
    }

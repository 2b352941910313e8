"""Which of this process's variables each kind of child gets."""

import os
from fnmatch import fnmatchcase

from rayjobs.hardware import VISIBLE_GPUS

ADDRESS_VARIABLE = "RAYJOBS_RAY_ADDRESS"
"""Set in the jobs of a rayjobs cluster. RAY_ADDRESS won't do: it is often left over from other work."""
FOLDER_VARIABLE = "RAYJOBS_JOB_FOLDER"
"""Set there too: the job's own folder."""

_RAY_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would upload the working folder.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # An actor that holds no GPU sees none.
    "RAY_JOB_STOP_WAIT_TIME_S": "45",  # A stopped driver first ends its own children.
    "DASHBOARD_METRIC_PORT": "0",
}
# These lead Ray to a running cluster, or to its token.
_RUNNING_RAY = f"{ADDRESS_VARIABLE} RAY_ADDRESS RAY_API_SERVER_ADDRESS RAY_AUTH_TOKEN* RAY_REDIS_*"
# These describe this host, this shell or this allocation.
_THIS_HOST = (
    "SLURM* SRUN_* RAY_* CUDA_VISIBLE_* GPU_DEVICE_ORDINAL XDG_RUNTIME_* XDG_SESSION_* SSH_* DBUS_* "
    "HOSTNAME HOST TMPDIR TMP TEMP DISPLAY LD_PRELOAD PYTHONHOME"
)
# These would convince a framework such as Lightning that srun had started it as the only task.
_THIS_STEP = "SLURM_GTIDS* SLURM_LOCALID* SLURM_NPROCS* SLURM_NTASKS* SLURM_PROCID* SLURM_STEP* SLURM_TASK*"
# srun reads these as its own options.
_WHOLE_JOB = (
    "SLURM_GPUS* SLURM_NTASKS* SLURM_NPROCS* SLURM_CPUS_PER_* SLURM_CPU_BIND* SLURM_TRES_PER_* SRUN_* "
    # A job that was submitted from inside another inherits that one's too.
    "SLURM_EXACT SLURM_EXCLUSIVE SLURM_LABELIO SLURM_DISTRIBUTION SLURM_HINT SLURM_MEM_* SLURM_GRES* "
    "SLURM_THREADS* SLURM_STDINMODE SLURM_STDOUTMODE SLURM_STDERRMODE SLURM_CLUSTERS"
)
# The cluster's modules and environment come first in these, and the submitter's follow.
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")


def variables(without: str = "", but: str = "") -> dict[str, str]:
    """The environment, filtered by two lists of shell patterns."""

    def matches(name: str, patterns: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in patterns.split())

    return {name: os.environ[name] for name in os.environ if matches(name, but) or not matches(name, without)}


def in_cluster_job() -> bool:
    return bool(os.environ.get(ADDRESS_VARIABLE))


def node_environment(as_step: bool = False) -> dict[str, str]:
    """For starting a new Ray."""
    of_this_ray = "RAY_GCS_SERVER_PORT RAY_JOB_CONFIG_JSON_ENV_VAR RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
    of_the_job = _WHOLE_JOB if as_step else ""
    return variables(f"{_RUNNING_RAY} {of_this_ray} {of_the_job}") | _RAY_SETTINGS


def user_environment() -> dict[str, str]:
    """For a user's command. If it starts a Ray of its own, that must not be ours, and must stay silent."""
    of_the_cluster = f"RAY_* {_THIS_STEP}" if in_cluster_job() else ""
    return variables(f"{_RUNNING_RAY} RAY_AUTH_* RAY_JOB_* {of_the_cluster}", but="RAY_USAGE_STATS_*")


def attaching_variables(address: str, token_path: str) -> dict[str, str]:
    """With these, `ray.init()` and rayjobs itself use the Ray at `address`."""
    on_loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"} if address.startswith("127.") else {}
    target = {ADDRESS_VARIABLE: address, "RAY_ADDRESS": address, "RAY_AUTH_TOKEN_PATH": token_path}
    return _RAY_SETTINGS | on_loopback | target


def portable_variables() -> dict[str, str]:
    """Those that are also true on another host."""
    return variables(f"{_THIS_HOST} {ADDRESS_VARIABLE}")


def with_submitters(inherited: dict[str, str], submitted: dict[str, str]) -> dict[str, str]:
    """For the child of a Ray worker: `inherited` without what Ray set for the worker, then `submitted`."""

    def is_rays(name: str, value: str) -> bool:
        hides_devices = not value and name != VISIBLE_GPUS and ("VISIBLE" in name or "AFFINITY" in name)
        # OMP_NUM_THREADS=1 would cripple a training run.
        return hides_devices or name in ("OMP_NUM_THREADS", "PYTHONBREAKPOINT", "SPT_NOENV")

    merged = {name: value for name, value in inherited.items() if not is_rays(name, value)} | submitted
    for name in _SEARCH_PATHS:
        if inherited.get(name) and submitted.get(name):
            merged[name] = ":".join(dict.fromkeys(f"{inherited[name]}:{submitted[name]}".split(":")))
    return merged

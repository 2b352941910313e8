"""A cluster in the allocation of a `salloc` shell, which itself runs on the login node."""

import os
import subprocess
import time
from functools import partial
from pathlib import Path

from rayjobs.cluster.folder import ClusterFolder
from rayjobs.cluster.registry import folder_of
from rayjobs.console import say
from rayjobs.errors import RayjobsError
from rayjobs.process.environment import node_environment
from rayjobs.process.logs import last_lines
from rayjobs.process.supervised import module_command
from rayjobs.slurm import queries
from rayjobs.slurm.allocation import Grant, grants, step_command

# Long enough for the next command. Older Slurms make a plain srun wait for the cluster's end.
_IDLE_MINUTES = 1
_END_LIMIT_S = 20


def salloc_job_id() -> str | None:
    is_on_login_node = "SLURMD_NODENAME" not in os.environ and queries.is_set_up()
    return os.environ.get("SLURM_JOB_ID") if is_on_login_node else None


def start_cluster_in(job_id: str) -> None:
    """Returns once it is ready. It outlives this process, and ends when it is idle."""
    find_folder = partial(folder_of, queries.site_name(), job_id, queries.working_folder(job_id))
    if _is_ready(find_folder()):
        return
    host, grant = next(iter(grants(job_id).items()), (None, Grant()))
    if host is None:
        raise RayjobsError(f"this shell's allocation, job {job_id}, has ended: leave the shell with `exit`")
    say(f"Starting a cluster in this shell's allocation, job {job_id}.")
    log_path = Path(f"slurm-{job_id}.out")
    serve = module_command("rayjobs", "cluster", "serve", f"--idle-minutes={_IDLE_MINUTES}")
    with log_path.open("ab") as log:
        step = subprocess.Popen(
            [*step_command(host, "rayjobs-cluster", grant.gpus), "--whole", *serve],
            env=node_environment(as_step=True),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    old_address = find_folder().address()
    while find_folder().address() in (None, old_address):
        if step.poll() is not None:
            raise RayjobsError(f"the cluster did not start. {log_path} ends:\n{last_lines(log_path, 20)}")
        time.sleep(0.2)


def _is_ready(folder: ClusterFolder) -> bool:
    """Waits for a cluster that is starting or ending."""
    give_up_at = time.monotonic() + _END_LIMIT_S
    while folder.exists() and not folder.is_silent():
        if folder.address():
            return True
        if not folder.has_heartbeat() and time.monotonic() > give_up_at:
            break
        time.sleep(0.5)
    return False

"""Deciding where a command runs: here, or as a job on the user's cluster."""

import os
import re
from collections.abc import Callable

from rayjobs.cluster import slurm
from rayjobs.cluster.following import follow
from rayjobs.cluster.jobs import Job, JobRequest
from rayjobs.cluster.jobs_api import ApiError
from rayjobs.cluster.logs import say
from rayjobs.cluster.registry import HOW_TO_START, choose_cluster, cluster_folders, wait_until_ready
from rayjobs.cluster.session import in_cluster_job
from rayjobs.errors import UsageError

_ON_A_LOGIN_NODE = (
    f"this is a Slurm login node, and you have no cluster: {HOW_TO_START}. To compute here, pass --local."
)
_OWN_PIPE = re.compile(r"/dev/stdin|/(dev|proc/self)/fd/\d\d+")  # the latter from a shell's <(...)


def goes_to_cluster(cluster: str | None = None) -> bool:
    """Whether this is a login node, from which work is submitted, or a cluster was named."""
    if in_cluster_job():
        return False
    if cluster:
        return True
    if "SLURM_JOB_ID" in os.environ or not slurm.is_set_up():
        return False
    # For someone who has a cluster, a controller that is slow just now is no reason to compute here.
    return bool(cluster_folders()) or slurm.controller_answers()


def hand_off(
    arguments: list[str],
    *,
    name: str,
    local: bool,
    cluster: str | None,
    detach: bool,
    resume: bool = False,
    before_submit: Callable[[], object] | None = None,
) -> int | None:
    """Run `rayjobs *arguments` as a Ray job and give its exit status, or give None for "run it here"."""
    if in_cluster_job():
        return None
    # A flag beats a setting, so RAYJOBS_CLUSTER is no contradiction.
    names_cluster = cluster and any(word.startswith("--cluster") for word in arguments)
    if local and (names_cluster or detach):
        raise UsageError(f"--local can't be combined with {'--detach' if detach else '--cluster'}")
    if local or not goes_to_cluster(cluster):
        if detach:
            raise UsageError("--detach needs a cluster, and works from a Slurm login node")
        return None
    job = submit(arguments, name=name, cluster=cluster, resume=resume, before_submit=before_submit)
    if detach:
        say(f"Follow it with: rayjobs jobs logs --follow {job.id}")
        print(job.id)
        return 0
    return follow(job)


def submit(
    arguments: list[str],
    *,
    name: str,
    cluster: str | None = None,
    resume: bool = False,
    before_submit: Callable[[], object] | None = None,
) -> Job:
    """Start `rayjobs *arguments` on the user's cluster, with this working folder and these variables.

    `before_submit` runs here, once it is known that there is a cluster.
    """
    if pipe := next(filter(_OWN_PIPE.fullmatch, arguments), None):
        raise UsageError(f"{pipe}: a cluster can't read this shell's pipes; save the input in a shared file")
    chosen = choose_cluster(cluster or None, _ON_A_LOGIN_NODE)
    if before_submit:
        before_submit()
        chosen = choose_cluster(chosen.id)  # A download can outlast the cluster.
    chosen = wait_until_ready(chosen)
    assert chosen.address
    job = Job.named(chosen.folder, name)
    job.create(JobRequest.from_here(["rayjobs", *arguments], resume))
    try:
        job.start(chosen.address)
    except (ApiError, KeyboardInterrupt):
        job.stop(chosen)
        raise
    say(f"Submitted job {job.id} to cluster {chosen.id}.")
    return job

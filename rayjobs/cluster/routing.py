"""Deciding where a command runs: here, or as a job on the user's cluster."""

import os

from rayjobs.cluster import slurm
from rayjobs.cluster.session import in_cluster_job
from rayjobs.errors import UsageError


def hand_off(
    arguments: list[str], *, name: str, local: bool, cluster: str | None, detach: bool, resume: bool = False
) -> int | None:
    """Run `rayjobs *arguments` as a Ray job and give its exit status, or give None for "run it here"."""
    if in_cluster_job():
        return None
    if local and (cluster or detach):
        raise UsageError(f"--local can't be combined with {'--cluster' if cluster else '--detach'}")
    if local or (not cluster and ("SLURM_JOB_ID" in os.environ or not slurm.controller_answers())):
        if detach:
            raise UsageError("--detach needs a cluster; start one with `rayjobs cluster up`")
        return None
    raise UsageError("this is a Slurm login node: start a cluster with `rayjobs cluster up`, or pass --local")

"""The login node's side of a job: deciding whether it goes to a cluster, submitting it, and following it."""

import os
import re
import signal
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from rayjobs import signals
from rayjobs.cluster.folder import cluster_folders
from rayjobs.cluster.interactive import salloc_job_id, start_cluster_in
from rayjobs.cluster.jobs import Job, JobRequest
from rayjobs.cluster.jobs_api import ApiError, Unreachable
from rayjobs.cluster.registry import (
    CLUSTER_VARIABLE,
    HOW_TO_START,
    Cluster,
    choose_cluster,
    find_cluster,
    require_start,
    wait_until_ready,
)
from rayjobs.console import say
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.process.environment import in_cluster_job
from rayjobs.process.logs import LogFollower
from rayjobs.settings import CACHE_VARIABLE
from rayjobs.slurm import queries

_ON_A_LOGIN_NODE = (
    f"this is a Slurm login node, and you have no cluster: {HOW_TO_START}. To compute here, pass --local."
)
_OWN_PIPE = re.compile(r"/dev/stdin|/(dev|proc/self)/fd/\d\d+")  # the latter from a shell's <(...)


def goes_to_cluster(cluster: str | None = None) -> bool:
    """Whether this is a login node, from which work is submitted, or a cluster was named."""
    if in_cluster_job():
        return False
    if cluster or os.environ.get(CLUSTER_VARIABLE) or salloc_job_id():
        return True
    if "SLURM_JOB_ID" in os.environ or not queries.is_set_up():
        return False
    # For someone who has a cluster, a controller that is slow just now is no reason to compute here.
    return bool(cluster_folders()) or queries.controller_answers()


def cluster_for_work(wanted: str | None) -> Cluster:
    """As `choose_cluster`, but a `salloc` shell's own allocation comes before an unnamed cluster."""
    wanted = wanted or os.environ.get(CLUSTER_VARIABLE) or salloc_job_id()
    if wanted and wanted == salloc_job_id():
        start_cluster_in(wanted)
    return choose_cluster(wanted, _ON_A_LOGIN_NODE)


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
    files: Mapping[str, bytes] | None = None,
) -> Job:
    """Start `rayjobs *arguments` on the user's cluster, with this working folder and these variables.

    `before_submit` fetches the job's models here, once it is known that there is a cluster.
    `files` go into the job's folder.
    """
    if pipe := next(filter(_OWN_PIPE.fullmatch, arguments), None):
        raise UsageError(f"{pipe}: a cluster can't read this shell's pipes; save the input in a shared file")
    chosen = cluster_for_work(cluster)
    if before_submit:
        before_submit()
        chosen = cluster_for_work(chosen.id)  # A download can outlast the cluster.
    chosen = wait_until_ready(chosen)
    assert chosen.address
    job = Job.named(chosen.folder, name)
    request = JobRequest.from_here(["rayjobs", *arguments], resume)
    if chosen.folder.spare_home and not os.environ.get(CACHE_VARIABLE):
        # Its nodes can't write to our cache in the home folder, and may not even see it.
        request.variables[CACHE_VARIABLE] = str(chosen.folder.spare_home / "cache")
        if before_submit:
            from rayjobs.models.catalogue import copy_models

            copy_models(chosen.folder.spare_home / "cache")
    job.create(request, files)
    try:
        with suppress(Unreachable):  # The cluster starts any job that it finds in its folder.
            job.start(chosen.address)
    except (ApiError, KeyboardInterrupt):
        job.stop(chosen)
        raise
    say(f"Submitted job {job.id} to cluster {chosen.id}.")
    return job


_SLURM_PERIOD_S = 15


def follow(job: Job) -> int:
    """Give the job's exit status. Ctrl-C ends only the following."""
    output = LogFollower({job.stderr: sys.stderr, job.stdout: sys.stdout})
    try:
        return _follow(job, output)
    except KeyboardInterrupt:
        output.erase_progress()
        say(
            f"\nThe job keeps running.\n  Reattach: rayjobs jobs logs --follow {job.id}\n"
            f"  Stop it:  rayjobs jobs stop {job.id}"
        )
        return 130


def _follow(job: Job, output: LogFollower) -> int:
    resume = job.request().resume
    waiting_as = None
    asked_at = time.monotonic()
    while (status := job.exit_status()) is None:
        output.show_new()
        if not job.exists():
            output.show_new(to_the_end=True)
            ended = (
                f"cluster {job.cluster.id} ended before job {job.id} did{queries.log_hint(job.cluster.id)}"
            )
            raise RayjobsError(ended + ("\nRerun the same command to resume." if resume else ""))
        if time.monotonic() - asked_at > _SLURM_PERIOD_S:
            asked_at = time.monotonic()
            with suppress(queries.SlurmError):
                waiting_as = _notice_requeue(job, output, waiting_as)
        time.sleep(0.1)
    output.show_new(to_the_end=True)
    return status


def _notice_requeue(job: Job, output: LogFollower, last_told: str | None) -> str | None:
    """Gives "queued" or "held" if the cluster is back in Slurm's queue.

    Looking also clears away a cluster that died unseen.
    """
    cluster = find_cluster(job.cluster.id)
    if cluster is None or not cluster.job.is_waiting:
        return None
    waiting_as = "held" if cluster.job.is_held else "queued"
    if not job.request().resume:
        job.finish(1, f"cluster {cluster.id} was requeued before the job had ended")
    elif waiting_as != last_told or not cluster.job.will_start:
        output.erase_progress()
        require_start(cluster)
        say(f"Cluster {cluster.id} is {cluster.state}. The job resumes when it starts.")
    return waiting_as


def run_attached(arguments: list[str], name: str, cluster_id: str | None) -> int:
    """The exit status of a job that, unlike an extraction, ends on Ctrl-C and with a cancelled CI step."""
    job = submit(arguments, name=name, cluster=cluster_id)

    def stop(number: int) -> None:
        if cluster := find_cluster(job.cluster.id):
            job.stop(cluster)
        signals.handle(signals.interrupt, number)  # A second one does not wait for the summary.

    signals.handle(stop, signal.SIGINT, signal.SIGTERM)
    return follow(job)

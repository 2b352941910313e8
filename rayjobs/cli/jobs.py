"""`rayjobs jobs`: list, follow and stop the jobs on your clusters."""

import shutil
import sys
import time
from typing import Annotated

from typer import Argument, Exit, Option

from rayjobs.cli import group
from rayjobs.cli.options import ClusterId, print_table
from rayjobs.cluster import client
from rayjobs.cluster.jobs import STOPPED, Job, jobs_of
from rayjobs.cluster.registry import Cluster, choose_cluster, find_clusters
from rayjobs.console import say
from rayjobs.errors import UsageError
from rayjobs.settings import suggestion
from rayjobs.storage.reading import open_to_read

app = group("jobs", "List, follow and stop a cluster's jobs.")

JobId = Annotated[str, Argument(metavar="JOB", help="As `rayjobs jobs list` shows it.")]


@app.command("list")
def list_jobs(cluster: ClusterId = None) -> None:
    """Show the jobs of your clusters, oldest first."""
    rows = []
    for job, home in _jobs(cluster).items():
        request = job.request()
        submitted = time.strftime("%b %d %H:%M", time.localtime(request.submitted_at))
        rows.append((job.id, home.id, _state(job, home), submitted, request.command_line()))
    print_table(("JOB", "CLUSTER", "STATE", "SUBMITTED", "COMMAND"), rows, if_empty="There is no job.")


@app.command()
def logs(
    job_id: JobId,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Stay until it ends, and exit with its status.")
    ] = False,
    cluster: ClusterId = None,
) -> None:
    """Print a job's messages, and then its results."""
    job, _ = _find(job_id, cluster)
    if follow:
        raise Exit(client.follow(job))
    for path in (job.stderr, job.stdout):
        with open_to_read(path) as file:
            shutil.copyfileobj(file, sys.stdout.buffer)


@app.command()
def stop(job_id: JobId, cluster: ClusterId = None) -> None:
    """Stop a job, and wait until it has ended. The cluster keeps running."""
    job, home = _find(job_id, cluster)
    if job.exit_status() is None:
        job.stop(home)
    while job.exit_status() is None and job.exists():
        time.sleep(0.1)
    say(f"Job {job.id}: {_state(job, home)}.")


def _jobs(cluster_id: str | None) -> dict[Job, Cluster]:
    clusters = [choose_cluster(cluster_id)] if cluster_id else find_clusters()
    found = ((job, cluster) for cluster in clusters for job in jobs_of(cluster.folder))
    return dict(sorted(found, key=lambda pair: pair[0].request().submitted_at))


def _find(job_id: str, cluster_id: str | None) -> tuple[Job, Cluster]:
    known = {job.id: (job, cluster) for job, cluster in _jobs(cluster_id).items()}
    if job_id not in known:
        hint = (
            suggestion(job_id, known)
            if known
            else ". The output of an ended cluster's jobs is in its Slurm log."
        )
        raise UsageError(f"your clusters have no job '{job_id}'{hint}")
    return known[job_id]


def _state(job: Job, cluster: Cluster) -> str:
    status = job.exit_status()
    if status is None:
        return "running" if cluster.address else "waiting"
    return {0: "succeeded", STOPPED: "stopped"}.get(status, f"failed ({status})")

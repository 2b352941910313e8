"""`--after NAME`: what is left to wait for."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rayjobs.cluster.jobs import find_job
from rayjobs.console import say
from rayjobs.errors import UsageError
from rayjobs.experiments.runs import Backend, Run, is_run_name
from rayjobs.slurm.batch_jobs import FAILURES, SUCCESS, SlurmJob, jobs_named, past_jobs_named
from rayjobs.slurm.queries import Pace, controller_answers
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.leases import living_holders

_LOOK_INTERVAL_S = 0.5


@dataclass(frozen=True)
class Parent:
    name: str
    slurm_jobs: tuple[str, ...] = ()  # queued or running
    runs_elsewhere: bool = False  # on Ray or locally, where Slurm cannot wait for it

    def succeeded(self) -> bool:
        return not self.slurm_jobs and not self.runs_elsewhere


def find_parent(name: str, runs_dir: Path) -> Parent:
    """Raises for a name that is unknown or has failed."""
    run = Run(runs_dir / name)
    refresh_from_root(run.folder)
    record = run.record() if is_run_name(name) else None
    if record and (record.backend != Backend.SLURM or record.job_id is None):
        # The driver writes the status before it leaves, so look in the other order.
        alive = _is_live_ray_job(record.job_id) or bool(
            living_holders(run.state, for_sure=run.exit_status() is None)
        )
        return Parent(name, runs_elsewhere=True) if alive and run.exit_status() is None else _recorded(run)
    # A silent controller must not pass for one that has dropped the job.
    on_slurm = controller_answers() or (record is not None and run.exit_status() is None)
    jobs = jobs_named(name) if on_slurm else []
    if record and record.job_id not in {job.id for job in jobs}:
        _recorded(run)
    elif not jobs and not (on_slurm and (jobs := past_jobs_named(name))):
        raise UsageError(f"--after: no job of yours, and no run in {runs_dir}, is named '{name}'")
    return _from_slurm(name, jobs)


def wait_for(names: Iterable[str], runs_dir: Path) -> None:
    for name in names:
        if find_parent(name, runs_dir).succeeded():
            continue
        say(f"Waiting for '{name}' to succeed")
        pace, run = Pace(requests=2), Run(runs_dir / name)
        while not (pace.is_due(run.exit_status()) and find_parent(name, runs_dir).succeeded()):
            time.sleep(_LOOK_INTERVAL_S)


def _is_live_ray_job(job_id: str | None) -> bool:
    job = find_job(job_id) if job_id else None
    return job is not None and job.exit_status() is None


def _recorded(run: Run) -> Parent:
    status = run.exit_status()
    if status != 0:
        how = "was cancelled or killed" if status is None else f"failed with exit status {status}"
        raise UsageError(f"--after: the run '{run.name}' {how}; see {run.log()}")
    return Parent(run.name)


def _from_slurm(name: str, jobs: Sequence[SlurmJob]) -> Parent:
    for job in jobs:
        # A job that was submitted after this one had ended is another try, and counts in its place.
        ended_s = job.ended_s or job.submitted_s
        retried = any(int(other.id) > int(job.id) and other.submitted_s >= ended_s for other in jobs)
        if job.state in FAILURES and not retried:
            raise UsageError(f"--after: '{name}' has failed: job {job.id} ended as {job.state}")
    active = (job.id for job in jobs if job.state != SUCCESS and job.state not in FAILURES)
    return Parent(name, tuple(dict.fromkeys(active)))

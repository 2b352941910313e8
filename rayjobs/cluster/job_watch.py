"""The batch script's view of its cluster's jobs: it resumes them, settles them and logs their output."""

import signal
import sys

from rayjobs.cluster.allocation import Allocation
from rayjobs.cluster.jobs import STOPPED, UNFINISHED, Job, jobs_of
from rayjobs.cluster.jobs_api import JobsApi, RayJob
from rayjobs.cluster.logs import PROGRESS, GrowingLog, say
from rayjobs.cluster.registry import Address

# A driver that is warned before it has set its handler dies of the signal.
_DRAINED = (UNFINISHED, 128 + signal.SIGUSR1)


class _Echo:
    """Copies a job's output to the Slurm log, which is where it stays once the cluster has ended."""

    def __init__(self, job: Job, is_command: bool, skip_old: bool) -> None:
        self._label = b"" if is_command else f"[{job.id}] ".encode()
        self._logs = [
            (GrowingLog(path, path.stat().st_size if skip_old else 0), stream.buffer)
            for path, stream in ((job.stderr, sys.stderr), (job.stdout, sys.stdout))
        ]

    def copy(self, *, to_the_end: bool) -> None:
        for log, stream in self._logs:
            lines = log.new_lines(to_the_end=to_the_end)
            stream.writelines(self._label + x for x in lines if not (self._label and x.startswith(PROGRESS)))
            stream.flush()


class JobWatch:
    def __init__(self, allocation: Allocation, command: Job | None) -> None:
        self._allocation, self._command = allocation, command
        self._settled: set[Job] = set()
        self._open: dict[Job, _Echo] = {}
        for job in jobs_of(allocation.folder):
            self._take_over(job)

    def _take_over(self, job: Job) -> None:
        """A job from before a requeue."""
        if job.exit_status() is not None:
            self._settled.add(job)
            return
        self._open[job] = _Echo(job, job == self._command, skip_old=True)
        if job == self._command or job.request().resume:
            job.tell(f"Resuming job {job.id} after requeue {self._allocation.restarts}.")
        else:
            job.settle(1, f"cluster {self._allocation.id} was requeued before the job had ended")

    def has_open_jobs(self) -> bool:
        for job in jobs_of(self._allocation.folder):
            if job not in self._settled and job not in self._open:
                self._open[job] = _Echo(job, job == self._command, skip_old=False)
        return bool(self._open)

    def tend(self, address: Address, is_draining: bool) -> bool:
        """Bring every open job up to date, and say whether anything at all runs on the cluster."""
        self.has_open_jobs()
        api = JobsApi(address.dashboard, self._allocation.folder.token_path)
        ray_jobs = api.jobs()
        by_id = {ray_job.id: ray_job for ray_job in ray_jobs}
        is_busy = any(ray_job.is_active for ray_job in ray_jobs)
        for job in self._settled:
            if job.id in by_id and by_id[job.id].is_active:
                api.stop(job.id)  # It was stopped from a login node that could not reach the head.
        for job, echo in list(self._open.items()):
            if job.exit_status() is None and job.id not in by_id:
                job.start(address)
                is_busy = True
            elif job.exit_status() is None and not by_id[job.id].is_active:
                self._settle(job, by_id[job.id], is_draining)
            status = job.exit_status()
            echo.copy(to_the_end=status is not None)
            if status is not None:
                say(f"Job {job.id} ended with status {status}.")
                del self._open[job]
                self._settled.add(job)
                is_busy = True
        return is_busy

    def copy_last_output(self) -> None:
        for echo in self._open.values():
            echo.copy(to_the_end=True)

    def _settle(self, job: Job, ended: RayJob, is_draining: bool) -> None:
        if ended.status == "STOPPED":
            job.settle(STOPPED, "the job was stopped")
        elif ended.exit_code == 0:
            job.settle(0)
        elif job.request().resume and (
            (is_draining and ended.exit_code in _DRAINED) or not self._allocation.is_running()
        ):
            return  # It did not fail: Slurm cut it short.
        elif ended.exit_code is None or ended.exit_code < 0:
            job.settle(1, f"Ray lost the job: {ended.message.partition(chr(10))[0]}")
        else:
            job.settle(ended.exit_code)

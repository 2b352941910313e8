"""The batch script's view of its cluster's jobs: it resumes them, records their ends and logs them."""

import signal
import sys

from rayjobs.cluster.folder import Address, ClusterFolder
from rayjobs.cluster.jobs import STOPPED, UNFINISHED, Job, jobs_of
from rayjobs.cluster.jobs_api import ApiError, JobsApi, RayJob
from rayjobs.console import say
from rayjobs.process.logs import LogFollower
from rayjobs.slurm.allocation import Allocation

# A driver that is warned before it has set its handler dies of the signal.
_DRAINED = (UNFINISHED, 128 + signal.SIGUSR1)
_LOG_LINES = 20


class JobWatch:
    def __init__(self, allocation: Allocation, folder: ClusterFolder, command: Job | None) -> None:
        self.ray_logs = ""
        """The head's folder of Ray's logs, as HOST:PATH."""
        self._allocation, self._folder, self._command = allocation, folder, command
        self._finished: set[Job] = set()
        self._open: dict[Job, LogFollower] = {}
        for job in jobs_of(folder):
            self._take_over(job)

    def _take_over(self, job: Job) -> None:
        """A job from before a requeue."""
        if job.exit_status() is not None:
            self._finished.add(job)
            return
        job.take_explained_mark()
        self._open[job] = self._follower(job, skip_old=True)
        if job == self._command or job.request().resume:
            job.tell(f"Resuming job {job.id} after requeue {self._allocation.restarts}.")
        else:
            job.finish(1, f"cluster {self._allocation.id} was requeued before the job had ended")

    def _follower(self, job: Job, skip_old: bool) -> LogFollower:
        """Copies a job's output to the Slurm log, which is where it stays once the cluster has ended."""
        label = "" if job == self._command else f"[{job.id}] "
        return LogFollower({job.stderr: sys.stderr, job.stdout: sys.stdout}, label, skip_old)

    def has_open_jobs(self) -> bool:
        for job in jobs_of(self._folder):
            if job not in self._finished and job not in self._open:
                self._open[job] = self._follower(job, skip_old=False)
        return bool(self._open)

    def update(self, address: Address, is_draining: bool) -> bool:
        """Bring every open job up to date, and say whether anything at all runs on the cluster."""
        self.has_open_jobs()
        api = JobsApi(address.dashboard, self._folder.token_path)
        ray_jobs = api.jobs()
        by_id = {ray_job.id: ray_job for ray_job in ray_jobs}
        is_busy = any(ray_job.is_active for ray_job in ray_jobs)
        for job in self._finished:
            if job.id in by_id and by_id[job.id].is_active:
                api.stop(job.id)  # It was stopped from a login node that could not reach the head.
        for job, follower in list(self._open.items()):
            if job.exit_status() is None and job.id not in by_id:
                job.start(address)
                is_busy = True
            elif job.exit_status() is None and not by_id[job.id].is_active:
                self._finish(job, by_id[job.id], api, is_draining)
            status = job.exit_status()
            follower.show_new(to_the_end=status is not None)
            if status is not None:
                say(f"Job {job.id} ended with status {status}.")
                del self._open[job]
                self._finished.add(job)
                is_busy = True
        return is_busy

    def copy_last_output(self) -> None:
        for follower in self._open.values():
            follower.show_new(to_the_end=True)

    def _finish(self, job: Job, ended: RayJob, api: JobsApi, is_draining: bool) -> None:
        if ended.status == "STOPPED":
            job.finish(STOPPED, "the job was stopped")
        elif ended.exit_code == 0:
            job.finish(0)
        elif job.request().resume and (
            (is_draining and ended.exit_code in _DRAINED) or not self._allocation.is_running()
        ):
            return  # It did not fail: Slurm cut it short.
        elif ended.exit_code is not None and ended.exit_code > 0 and job.take_explained_mark():
            job.finish(ended.exit_code)
        else:
            job.finish(1, self._cause_from_ray(job, ended, api))

    def _cause_from_ray(self, job: Job, ended: RayJob, api: JobsApi) -> str:
        """For a job that died before or outside its command, whose own output therefore says nothing."""
        try:
            log = api.log(job.id)
        except ApiError:
            log = ""
        # Ray's message is one line about the exit code and then the log, or else its own traceback.
        summary, _, rest = ended.message.partition("\n")
        end = (log if ended.exit_code is not None else rest or log).splitlines()[-_LOG_LINES:]
        lines = [
            f"job {job.id} died outside its command. Ray says: {summary.partition(', last available')[0]}",
            *(f"    {line}" for line in end),
            f"Ray's log is {self.ray_logs}/job-driver-{job.id}.log, until the cluster ends.",
        ]
        return "\n".join(lines)

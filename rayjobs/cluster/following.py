"""Showing a job's output on the login node until the job has ended, across requeues of its cluster."""

import os
import shutil
import sys
import time
from contextlib import suppress

from rayjobs.cluster import slurm
from rayjobs.cluster.jobs import Job
from rayjobs.cluster.logs import PROGRESS, GrowingLog
from rayjobs.cluster.registry import find_cluster
from rayjobs.errors import RayjobsError

_SLURM_PERIOD_S = 10


class _Output:
    """Copies a job's two streams to ours. On a terminal, each line of progress replaces the last."""

    def __init__(self, job: Job) -> None:
        self._stdout, self._stderr = GrowingLog(job.stdout), GrowingLog(job.stderr)
        self._redraws = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._shows_progress = False

    def show_new(self, *, to_the_end: bool = False) -> None:
        for line in self._stderr.new_lines(to_the_end=to_the_end):
            self._erase_progress()
            if self._redraws and line.startswith(PROGRESS):
                line = line.removeprefix(PROGRESS).rstrip()[: shutil.get_terminal_size().columns - 1]
                self._shows_progress = True
            sys.stderr.buffer.write(line)
        results = self._stdout.new_lines(to_the_end=to_the_end)
        if results or to_the_end:
            self._erase_progress()
        sys.stderr.buffer.flush()
        sys.stdout.buffer.writelines(results)
        sys.stdout.buffer.flush()

    def say(self, message: str) -> None:
        self._erase_progress()
        print(message, file=sys.stderr, flush=True)

    def _erase_progress(self) -> None:
        if self._shows_progress:
            sys.stderr.buffer.write(b"\r\x1b[K")
            self._shows_progress = False


def follow(job: Job) -> int:
    """Give the job's exit status. Ctrl-C ends only the following."""
    output = _Output(job)
    try:
        return _follow(job, output)
    except KeyboardInterrupt:
        output.say(
            f"\nThe job goes on.\n  Reattach: rayjobs jobs logs --follow {job.id}\n"
            f"  Stop it:  rayjobs jobs stop {job.id}"
        )
        return 130


def _follow(job: Job, output: _Output) -> int:
    resume, is_waiting, asked_at = job.request().resume, False, time.monotonic()
    while (status := job.exit_status()) is None:
        output.show_new()
        if not job.path.exists():
            output.show_new(to_the_end=True)
            ended = f"cluster {job.cluster.id} ended before job {job.id} did{slurm.log_hint(job.cluster.id)}"
            raise RayjobsError(ended + ("\nThe same command goes on where it stopped." if resume else ""))
        if time.monotonic() - asked_at > _SLURM_PERIOD_S:
            asked_at = time.monotonic()
            with suppress(slurm.SlurmError):
                is_waiting = _notice_requeue(job, output, is_waiting)
        time.sleep(0.1)
    output.show_new(to_the_end=True)
    return status


def _notice_requeue(job: Job, output: _Output, was_waiting: bool) -> bool:
    """Whether the cluster is back in Slurm's queue. Looking also clears away a cluster that died unseen."""
    cluster = find_cluster(job.cluster.id)
    if cluster is None or cluster.job.state != "PENDING":
        return False
    if not job.request().resume:
        job.settle(1, f"cluster {cluster.id} was requeued before the job had ended")
    elif not was_waiting:
        output.say(f"Cluster {cluster.id} is {cluster.state} again. The job resumes when it starts.")
    return True

"""What became of batch jobs, with or without Slurm's accounting."""

import os
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rayjobs.console import say
from rayjobs.process.logs import LogFollower
from rayjobs.slurm.queries import Pace, SlurmError, ask
from rayjobs.storage.reading import exists
from rayjobs.storage.records import note_once

SUCCESS = "COMPLETED"
FAILURES = {
    "BOOT_FAIL",
    "CANCELLED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
_LOG_INTERVAL_S = 0.25


@dataclass(frozen=True)
class SlurmJob:
    id: str  # of the whole array or heterogeneous job, for one of its parts
    state: str
    submitted_s: int
    ended_s: int | None


def jobs_named(name: str) -> list[SlurmJob]:
    """The user's jobs that the controller still knows, which includes those of the last few minutes."""
    # Filtered here, since --name would split a name at its commas.
    return _list_jobs(name, "squeue", "--noheader", "--all", "--states=all", "--format=%F|%T|%V|%e|%j")


def past_jobs_named(name: str) -> list[SlurmJob]:
    """The user's jobs of the last month, where the site keeps accounts."""
    try:
        return _list_jobs(name, "sacct", "-XnP", "-Snow-30days", "--format=JobID,State,Submit,End,JobName")
    except SlurmError:
        return []


def follow_job(job_id: str, name: str, log: Path, recorded_status: Callable[[], int | None]) -> int:
    """Show the log until the job ends, and return its exit status. Its script records that too."""
    follower = LogFollower({log: sys.stdout})
    pace, status = Pace(), None
    while status is None:
        time.sleep(_LOG_INTERVAL_S)
        if pace.is_due((exists(log), recorded_status())):
            status = _exit_status(job_id, name, recorded_status)
        follower.show_new_or_discard(to_the_end=status is not None)
    return status


def _exit_status(job_id: str, name: str, recorded_status: Callable[[], int | None]) -> int | None:
    try:
        shown = ask("scontrol", "show", "job", job_id)
    except SlurmError as error:
        if "Invalid job id" not in str(error):
            return None  # a controller that is restarting, which its jobs outlive
        return 1 if (recorded := recorded_status()) is None else recorded
    if held := re.search(
        r"^ +Priority=0 .*\n +JobState=(?:PENDING|REQUEUE_HOLD) Reason=(\S+)", shown, re.MULTILINE
    ):
        note_once(f"{name}: job {job_id} is held ({held[1]}), and waits until someone releases it")
    tasks = re.findall(r"^ +JobState=(\w+).*\n +Requeue=.* ExitCode=(\d+):(\d+)", shown, re.MULTILINE)
    if not tasks or any(state != SUCCESS and state not in FAILURES for state, _, _ in tasks):
        return None
    for state, code, signal in tasks:
        if state != SUCCESS:
            say(f"{name}: job {job_id} ended as {state}")
            return int(code) or (128 + int(signal) if 0 < int(signal) < 128 else 1)
    return 0


def _list_jobs(name: str, *command: str) -> list[SlurmJob]:
    table = ask("env", "SLURM_TIME_FORMAT=%s", *command, f"--user={os.getuid()}")
    rows = (line.split("|", 4) for line in table.split("\n"))
    return [
        SlurmJob(
            re.split("[_+]", row[0])[0],
            row[1].split()[0],
            int(row[2]),
            int(row[3]) if row[3].isdigit() else None,
        )
        for row in rows
        if row[4:] == [name]
    ]

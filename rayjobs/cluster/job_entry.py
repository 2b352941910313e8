"""The first process of every Ray job. It runs the requested command and keeps its output."""

import math
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rayjobs import signals
from rayjobs.cluster.jobs import Job, JobRequest, append
from rayjobs.process.environment import ADDRESS_VARIABLE, FOLDER_VARIABLE, with_submitters
from rayjobs.process.supervised import describe_status, module_command, shell_status
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.retries import StorageError, briefly

_LOOK_EVERY_S = 0.5


def run(job: Job) -> int:
    refresh_from_root(job.path)
    request = job.request()
    refresh_from_root(request.working_folder)
    # Ray signals the command too when it stops a job, and its last words must still be kept.
    signals.handle(lambda _: None, signal.SIGTERM)
    program, *arguments = request.command
    try:
        process = subprocess.Popen(
            module_command("rayjobs", *arguments) if program == "rayjobs" else request.command,
            cwd=request.working_folder,
            env=_environment(job, request),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except OSError as error:
        message = f"rayjobs: {error.filename}: {error.strerror} on {os.uname().nodename}\n"
        _keep(job.stderr, os.fsencode(message))
        _mark_explained(job)
        return 2
    assert process.stdout and process.stderr
    logs = {process.stdout.fileno(): job.stdout, process.stderr.fileno(): job.stderr}
    incomplete: set[Path] = set()
    look_at = 0.0 if request.resume else math.inf  # for the cluster's request to drain
    # A child that it left behind may hold the pipes open, so the command's own end is what counts.
    while process.poll() is None:
        incomplete |= _copy_output(logs, timeout_s=0.1)
        if time.monotonic() >= look_at:
            look_at = time.monotonic() + _LOOK_EVERY_S
            if _is_draining(job):
                process.send_signal(signal.SIGUSR1)
                look_at = math.inf
    incomplete |= _copy_output(logs, timeout_s=0)
    # These two are the cluster's own, and it says what they mean.
    if process.returncode < 0 and -process.returncode not in (signal.SIGTERM, signal.SIGUSR1):
        how = describe_status(process.returncode)
        hint = "; it may have run out of memory" if process.returncode == -signal.SIGKILL else ""
        _keep(job.stderr, f"rayjobs: the command was {how} on {os.uname().nodename}{hint}\n".encode())
    # A run that resumes keeps its results in a folder. Another's output may be its result, such as a table.
    if job.stdout in incomplete and not request.resume and not process.returncode:
        _keep(job.stderr, os.fsencode(f"rayjobs: {job.stdout}: a part of the output could not be written\n"))
        _mark_explained(job)
        return 1
    _mark_explained(job)
    return shell_status(process.returncode)


def _is_draining(job: Job) -> bool:
    """An error of the storage must not end the command, which has its own way of waiting for that."""
    with suppress(OSError, StorageError), briefly():
        return job.cluster.is_draining()
    return False


def _mark_explained(job: Job) -> None:
    with suppress(OSError):
        job.mark_explained()


def _environment(job: Job, request: JobRequest) -> Mapping[str, str]:
    address = job.cluster.address()
    assert address, "a cluster publishes itself before it takes jobs"
    # Ray's own RAY_ADDRESS is a guess, and can be a neighbouring cluster's.
    ours = {ADDRESS_VARIABLE: address.ray, "RAY_ADDRESS": address.ray}
    ours |= {"PWD": request.working_folder, FOLDER_VARIABLE: str(job.path)}
    return with_submitters(dict(os.environ), request.variables) | ours


def _copy_output(logs: dict[int, Path], timeout_s: float) -> set[Path]:
    """Returns the logs that have lost some of it."""
    incomplete = set()
    for pipe in select.select(list(logs), [], [], timeout_s)[0]:
        data = os.read(pipe, 2**20)  # as much as a pipe can hold
        if not data:
            del logs[pipe]
        elif not _keep(logs[pipe], data):
            incomplete.add(logs[pipe])
    return incomplete


def _keep(log: Path, data: bytes) -> bool:
    """In the job's folder, and in Ray's log for the dashboard. A full disk must not end the command."""
    with suppress(OSError):
        os.write(sys.stdout.fileno(), data)
    try:
        append(log, data)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    sys.exit(run(Job(Path(sys.argv[1]))))

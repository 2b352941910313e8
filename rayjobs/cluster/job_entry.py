"""The first process of every Ray job. It runs the requested command and keeps its output."""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rayjobs.cluster.jobs import Job, JobRequest, append
from rayjobs.cluster.keeper import module_command
from rayjobs.cluster.session import ADDRESS_VARIABLE

# The cluster's modules and environment come first in these, and the submitter's follow.
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")


def run(job: Job) -> int:
    request = job.request()
    # Ray starts its processes with SIGINT blocked, and they would all inherit that.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # Ray signals the command too when it stops a job, and its last words must still be kept.
    signal.signal(signal.SIGTERM, lambda *_: None)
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
        return 2
    assert process.stdout and process.stderr
    logs = {process.stdout.fileno(): job.stdout, process.stderr.fileno(): job.stderr}
    must_warn = request.resume
    # A child that it left behind may hold the pipes open, so the command's own end is what counts.
    while process.poll() is None:
        _copy_output(logs, timeout_s=0.1)
        if must_warn and job.cluster.draining_path.exists():
            process.send_signal(signal.SIGUSR1)
            must_warn = False
    _copy_output(logs, timeout_s=0)
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _environment(job: Job, request: JobRequest) -> Mapping[str, str]:
    address = job.cluster.address()
    assert address, "a cluster publishes itself before it takes jobs"
    inherited = {n: v for n, v in os.environ.items() if not _is_for_ray_workers(n, v)}
    merged = inherited | request.variables
    for name in _SEARCH_PATHS:
        if os.environ.get(name) and request.variables.get(name):
            folders = f"{os.environ[name]}:{request.variables[name]}".split(":")
            merged[name] = ":".join(dict.fromkeys(folders))
    # Ray's own RAY_ADDRESS is a guess, and can be a neighbouring cluster's.
    return {
        **merged,
        "PWD": request.working_folder,
        ADDRESS_VARIABLE: address.ray,
        "RAY_ADDRESS": address.ray,
    }


def _is_for_ray_workers(name: str, value: str) -> bool:
    """Ray gave these to the actor that started us. OMP_NUM_THREADS=1 would cripple a training run."""
    hides_devices = not value and name != "CUDA_VISIBLE_DEVICES" and ("VISIBLE" in name or "AFFINITY" in name)
    return hides_devices or name in ("OMP_NUM_THREADS", "PYTHONBREAKPOINT", "SPT_NOENV")


def _copy_output(logs: dict[int, Path], timeout_s: float) -> None:
    for pipe in select.select(list(logs), [], [], timeout_s)[0]:
        if data := os.read(pipe, 2**20):  # as much as a pipe can hold
            _keep(logs[pipe], data)
        else:
            del logs[pipe]


def _keep(log: Path, data: bytes) -> None:
    """In the job's folder, and in Ray's log for the dashboard. A full disk must not end the command."""
    with suppress(OSError):
        append(log, data)
    with suppress(OSError):
        os.write(sys.stdout.fileno(), data)


if __name__ == "__main__":
    sys.exit(run(Job(Path(sys.argv[1]))))

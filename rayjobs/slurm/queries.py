"""Asking the Slurm controller."""

import math
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rayjobs.errors import RayjobsError
from rayjobs.process.environment import variables

SITE_VARIABLE = "SLURM_CLUSTERS"
"""Sends Slurm's commands to another controller."""

_PING_TIMEOUT_S = 5
_TIMEOUT_S = 60
_BUSY = re.compile("Socket timed out|Zero Bytes were transmitted")
_BUSY_PAUSES_S = (1, 2, 5, 10, 20, 30, 30, 30, 30, 30)
_FIRST_PAUSES_S, _LONGEST_PAUSE_S = (0.5, 1, 2, 4), 15.0
_SIGNS_OF_A_SITE = (
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/run/slurm",
    "/run/munge/munge.socket.2",
)
_GPU_FIELDS = ("tres-per-node", "tres-per-job", "tres-per-task", "tres-per-socket")
_QUEUE_FIELDS = (
    *("JobID", "State", "NumNodes", "TimeLeft", "RestartCnt", "Reason", "NodeList", "BatchHost"),
    *("PriorityLong", *_GPU_FIELDS, "WorkDir", "Name", "Comment"),
)
# The reasons that Slurm gives for `scontrol hold`, `uhold` and `requeuehold`, and for `sbatch --hold`.
_HELD_BY_A_PERSON = re.compile("JobHeld|job.requeued.in")
_AT_REQUEUE_LIMIT = re.compile("JobHoldMaxRequeue|limit.exceeded")


class SlurmError(RayjobsError):
    """A Slurm command that failed, or got no answer."""


@dataclass(frozen=True)
class QueuedJob:
    id: str
    state: str
    node_count: str
    time_left: str
    restarts: int
    reason: str
    node_list: str
    batch_host: str
    wants_gpus: bool
    name: str
    comment: str
    working_folder: Path
    is_held: bool

    @property
    def is_waiting(self) -> bool:
        return self.state == "PENDING" or self.is_held

    @property
    def will_start(self) -> bool:
        """False if Slurm itself has held it. A person who holds a job will also release it, or cancel it."""
        return not self.is_held or bool(_HELD_BY_A_PERSON.match(self.reason))

    def describe_hold(self) -> str:
        needs_admin = self.reason == "JobHeldAdmin" or _AT_REQUEUE_LIMIT.search(self.reason)
        remedy = (
            "only an administrator can release it"
            if needs_admin
            else f"`scontrol release {self.id}` frees it"
        )
        return f"Slurm job {self.id} is held ({self.reason}); {remedy}"


def is_busy(said: object) -> bool:
    """Whether a command gave up on a controller that may yet carry it out."""
    return bool(_BUSY.search(str(said)))


def busy_pauses() -> Iterator[None]:
    """One turn for each try at a busy controller."""
    yield
    for pause_s in _BUSY_PAUSES_S:
        time.sleep(pause_s)
        yield


def ask(*command: str, timeout_s: float = _TIMEOUT_S) -> str:
    """A busy controller is asked again for some minutes, so the command must do no harm twice."""
    for _ in busy_pauses():
        try:
            return _ask_once(*command, timeout_s=timeout_s)
        except SlurmError as error:
            if not is_busy(failure := error):
                raise
    raise failure


def _ask_once(*command: str, timeout_s: float) -> str:
    # A user's SQUEUE_* defaults could filter out the very job that we look for.
    environment = variables(without="SQUEUE_* SCANCEL_* SLURM_TIME_FORMAT")
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=timeout_s
        )
    except FileNotFoundError:
        raise SlurmError(f"{command[0]} is not on PATH: run this on a Slurm login node") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} got no answer from Slurm in {timeout_s:g} s") from None
    if done.returncode:
        raise SlurmError(
            f"{command[0]} failed: {(done.stderr or done.stdout).decode(errors='replace').strip()}"
        )
    return done.stdout.decode(errors="replace")


class Pace:
    """When a waiting command may ask the controller, which is everyone's: soon at first, then seldom."""

    def __init__(self, requests: int = 1) -> None:
        """`requests` is how many the command makes each time."""
        self._requests = requests
        self._pauses_s, self._due_at = iter(_FIRST_PAUSES_S), 0.0
        self._sign: object = None

    def is_due(self, sign: object = None) -> bool:
        """`sign` is what the shared folder shows. When that changes, there is news."""
        if sign != self._sign:
            self._sign, self._pauses_s, self._due_at = sign, iter(_FIRST_PAUSES_S), 0.0
        if time.monotonic() < self._due_at:
            return False
        self._due_at = time.monotonic() + next(self._pauses_s, _LONGEST_PAUSE_S * self._requests)
        return True


def is_set_up() -> bool:
    """False without Slurm, and for a distribution's package that nobody configured, which would query DNS."""
    program = shutil.which("scontrol")
    if program is None or Path(program).resolve().parent != Path("/usr/bin"):
        return program is not None
    named = os.environ.get("SLURM_CONF") or os.environ.get("SLURM_CONF_SERVER")
    return bool(named) or any(map(os.path.exists, _SIGNS_OF_A_SITE))


def controller_answers() -> bool:
    try:
        return is_set_up() and " UP" in _ask_once("scontrol", "ping", timeout_s=_PING_TIMEOUT_S)
    except SlurmError as error:
        return " UP" in str(error)  # It can fail because a backup controller is down.


def own_jobs(at_a_glance: bool = False) -> list[QueuedJob]:
    """The user's jobs that have not ended. `at_a_glance` gives up on a slow controller after seconds."""
    fields = ",".join(f"{name}:\t" for name in _QUEUE_FIELDS).removesuffix("\t")
    command = ("squeue", "--noheader", "--all", "--array", f"--user={os.getuid()}", f"--Format={fields}")
    text = _ask_once(*command, timeout_s=_PING_TIMEOUT_S) if at_a_glance else ask(*command)
    rows = (line.split("\t", len(_QUEUE_FIELDS) - 1) for line in text.splitlines())
    return [
        _queued_job(dict(zip(_QUEUE_FIELDS, row, strict=True)))
        for row in rows
        if len(row) == len(_QUEUE_FIELDS)
    ]


def _queued_job(fields: dict[str, str]) -> QueuedJob:
    return QueuedJob(
        id=fields["JobID"],
        state=fields["State"],
        node_count=fields["NumNodes"],
        time_left=fields["TimeLeft"],
        restarts=int(fields["RestartCnt"]),
        reason=fields["Reason"],
        node_list=fields["NodeList"],
        batch_host=fields["BatchHost"],
        wants_gpus=any("gpu" in fields[name] for name in _GPU_FIELDS),
        name=fields["Name"],
        comment=fields["Comment"],
        working_folder=Path(fields["WorkDir"]),
        is_held=fields["State"] in ("PENDING", "REQUEUE_HOLD") and fields["PriorityLong"] == "0",
    )


def working_folder(job_id: str) -> Path:
    """Where the job was submitted. For one that has ended, ours."""
    return next((job.working_folder for job in own_jobs() if job.id == job_id), Path.cwd())


def cancel_named(name: str) -> None:
    ask("scancel", f"--user={os.getuid()}", f"--name={name}")


def host_names(node_list: str) -> list[str]:
    """Slurm's "n[1-2]" is n1 and n2. This asks no controller."""
    return ask("scontrol", "show", "hostnames", node_list).split()


def job_details(job_id: str) -> dict[str, str]:
    """The fields of `scontrol show job`. A value is cut at its first space."""
    # The first line holds the job's name, which could pose as a field; so could the paths further down.
    lines = ask("scontrol", "show", "job", job_id).splitlines()[1:]
    return dict(reversed(re.findall(r"(\S+?)=(\S*)", "\n".join(lines))))


def log_hint(job_id: str) -> str:
    """The end of a message that points to a job's log, for as long as Slurm remembers the job."""
    try:
        found = re.search(r"^ +StdOut=(.+)", ask("scontrol", "show", "job", job_id), re.MULTILINE)
    except SlurmError:
        found = None
    return f"; see {found[1].replace('%j', job_id) if found else 'its Slurm log'}"


def site_name() -> str:
    """Several Slurm installations can share one home folder."""
    return site_setting("ClusterName")


def site_setting(name: str) -> str:
    found = re.search(rf"^{re.escape(name)} *= (\S+)", _config(os.environ.get(SITE_VARIABLE)), re.MULTILINE)
    return found[1] if found else ""


@cache
def _config(_site: str | None) -> str:
    return ask("scontrol", "show", "config")


def duration_s(text: str) -> float:
    """Of a time as Slurm takes or prints it: MINUTES, MM:SS, HH:MM:SS or DAYS-HH[:MM[:SS]].

    A word, such as UNLIMITED, is infinite.
    """
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", text):
        return math.inf
    parts = [int(part) for part in re.split("[-:]", text)]
    units_s = (86400, 3600, 60, 1) if "-" in text else (3600, 60, 1) if len(parts) == 3 else (60, 1)
    return sum(part * unit_s for part, unit_s in zip(parts, units_s, strict=False))

"""Writing batch scripts in which users' text stays text, and handing them to sbatch."""

import os
import re
import secrets
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path

from rayjobs.console import say
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.process.environment import variables
from rayjobs.slurm import queries

_TIME = re.compile(r"(\d+-)?\d+(:\d+){0,2}|unlimited|infinite", re.IGNORECASE | re.ASCII)
_MEMORY = re.compile(r"\d+([KMGT]B?)?", re.IGNORECASE | re.ASCII)
_NEWEST_JOBS = 20
_OTHER_GPU_OPTIONS = {"-G", "--gpus", "--gpus-per-node", "--gpus-per-socket", "--gpus-per-task"}
_TOTALS = {"-G", "--gpus", "-n", "--ntasks", "--ntasks-per-gpu"}
_SIZING_OPTIONS = {*_TOTALS, "-w", "--nodelist"}  # These imply a number of nodes.
# These say how to reach the controller. Slurm's other variables describe the job that we are in.
_CONTROLLER_VARIABLES = "SLURM_CONF SLURM_CONF_SERVER SLURM_CLUSTERS SLURM_JWT"


@dataclass(frozen=True)
class Resources:
    """What a job asks for, with GPUs, CPUs and memory for each node. None leaves the choice open."""

    nodes: int | None = None
    gpus: int | None = None
    gpu_type: str | None = None
    cpus: int | None = None
    mem: str | None = None
    time: str | None = None
    qos: str | None = None
    account: str | None = None
    partition: str | None = None
    sbatch: tuple[str, ...] = ()  # raw options, as they were typed

    def __post_init__(self) -> None:
        for name, least in (("nodes", 1), ("gpus", 0), ("cpus", 1)):
            if (count := getattr(self, name)) is not None and count < least:
                raise UsageError(f"{name} must be at least {least}, not {count}")
        if self.time is not None and not _TIME.fullmatch(self.time):
            raise UsageError(f"time {self.time!r} is not minutes, HH:MM:SS or DAYS-HH:MM:SS")
        if self.mem is not None and not _MEMORY.fullmatch(self.mem):
            raise UsageError(f"mem {self.mem!r} is not a whole size such as 32G or 500M")
        for text in (self.gpu_type, self.qos, self.account, self.partition):
            _require_one_line(text or "")
        _raw_options(self.sbatch)

    def over(self, defaults: "Resources") -> "Resources":
        """These choices, with `defaults` where they are open. Raw options add up."""
        chosen = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) is not None}
        if self._raw_names() & _SIZING_OPTIONS:
            defaults = replace(defaults, nodes=None)
        return replace(defaults, **{**chosen, "sbatch": (*defaults.sbatch, *self.sbatch)})

    def _raw_names(self) -> set[str]:
        return {word.partition("=")[0] if word[1] == "-" else word[:2] for word in _raw_options(self.sbatch)}

    def time_s(self) -> int | None:
        """The time limit, where there is one."""
        if self.time is None or self.time.isalpha():
            return None
        return int(queries.duration_s(self.time)) or None

    def options(self, gpu_constraint: str | None = None) -> list[str]:
        """As sbatch options. A `gpu_constraint` such as "gpu={type}" takes the GPU's type out of the gres."""
        raw = _raw_options(self.sbatch)
        gpus = 1 if self.gpus is None and self.gpu_type else self.gpus
        gres, constraint = f"gpu:{gpus}", None
        if self.gpu_type and gpu_constraint:
            constraint = gpu_constraint.replace("{type}", self.gpu_type)
        elif self.gpu_type:
            gres = f"gpu:{self.gpu_type}:{gpus}"
        # sbatch refuses two ways of asking for one thing, so ours gives way to a raw one.
        typed = self._raw_names()
        own_gpus = gpus and not typed & _OTHER_GPU_OPTIONS
        own_memory = not typed & {"--mem-per-cpu", "--mem-per-gpu"}
        must_count_tasks = "--gpus-per-task" in typed and not typed & _SIZING_OPTIONS
        values = {
            "nodes": self.nodes or int(must_count_tasks),
            # Beside these, some versions find no node that fits.
            "ntasks-per-node": None if typed & {*_TOTALS, "--cpus-per-gpu"} else 1,
            "cpus-per-task": None if "--cpus-per-gpu" in typed else self.cpus,
            "gres": gres if own_gpus else None,
            "constraint": constraint if gpus != 0 else None,
            "mem": self.mem if own_memory else None,
            "time": self.time,
            "qos": self.qos,
            "account": self.account,
            "partition": self.partition,
        }
        return [f"--{name}={value}" for name, value in values.items() if value] + raw


@dataclass(frozen=True)
class BatchScript:
    options: Sequence[str]  # one word each, such as "--time=60"; of two alike, the later counts
    body: Sequence[str]  # lines of bash; put users' text in them with `quote` or `command_line`

    def text(self) -> str:
        directives = [f"#SBATCH {_directive(option)}" for option in self.options]
        return "\n".join(["#!/bin/bash", *directives, "", *self.body, ""])

    def submit(self) -> str:
        """Queue the script once, and return the job's id."""
        # A busy controller may queue a job and not answer. This line tells that job from any other.
        mark = f"# rayjobs submission {secrets.token_hex(8)}"
        is_in_doubt = False
        for _ in queries.busy_pauses():
            if is_in_doubt and (found := _jobs_marked(mark)):
                break
            job_id, said = self._sbatch(f"{self.text()}{mark}\n")
            if job_id:
                if said:
                    print(said, file=sys.stderr)
                found = (_jobs_marked(mark) if is_in_doubt else []) or [job_id]
                break
            if not queries.is_busy(said):
                raise RayjobsError(f"sbatch did not queue the job:\n{said}")
            is_in_doubt = True
        else:
            raise RayjobsError(f"sbatch got no answer, and may have queued the job; see squeue:\n{said}")
        if found[1:]:  # An earlier try got through after all.
            queries.ask("scancel", *found[1:])
        return found[0]

    def _sbatch(self, text: str) -> tuple[str | None, str]:
        """The job's id, if there is one, and sbatch's messages."""
        environment = variables(without="SLURM_*", but=_CONTROLLER_VARIABLES)
        # SBATCH_* variables beat a script's directives, so the options go on the command line too.
        command = ["sbatch", "--parsable", *self.options]
        try:
            done = subprocess.run(command, input=os.fsencode(text), capture_output=True, env=environment)
        except FileNotFoundError:
            raise UsageError("sbatch is not on PATH: run this on a Slurm login node") from None
        job = re.search(rb"^(\d+)(?:;(.*))?$", done.stdout, re.MULTILINE)
        if job and job[2]:
            _follow_to_site(os.fsdecode(job[2]))
        job_id = job[1].decode() if job and not done.returncode else None
        return job_id, done.stderr.decode(errors="replace").strip()


def _follow_to_site(site: str) -> None:
    """Under --clusters, the job's id means something only to the controller that took it."""
    if site not in (os.environ.get(queries.SITE_VARIABLE), queries.site_name()):
        os.environ[queries.SITE_VARIABLE] = site
        say(f"The job went to {site}. Later commands find it with {queries.SITE_VARIABLE}={site}.")


def _jobs_marked(mark: str) -> list[str]:
    """Among the user's newest jobs, oldest first. A comment would be quicker to find, but sites use those."""
    listed = queries.ask(
        "squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%F"
    )
    found = []
    for job_id in sorted(set(filter(str.isdecimal, listed.split())), key=int)[-_NEWEST_JOBS:]:
        with suppress(queries.SlurmError):  # It is no batch job, or is forgotten.
            found += [job_id] if mark in queries.ask("scontrol", "write", "batch_script", job_id, "-") else []
    return found


def output_option(folder: Path, pattern: str) -> str:
    """`--output` for a file in `folder`. Only `pattern` may hold Slurm's fields, such as %j."""
    if "\\" in str(folder):
        raise UsageError(f"{folder}: Slurm cannot write a log in a folder whose path holds a backslash")
    return f"--output={str(folder).replace('%', '%%')}/{pattern}"


def quote(word: str | Path) -> str:
    """`word` for bash, byte for byte and on one line: sbatch refuses a script that holds a CRLF."""
    if str(word).isprintable():
        return shlex.quote(str(word))
    escaped = (chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\x{b:02x}" for b in os.fsencode(word))
    return f"$'{''.join(escaped)}'"


def command_line(words: Iterable[str | Path]) -> str:
    return " ".join(map(quote, words))


def _directive(option: str) -> str:
    # sbatch reads these lines itself, and a backslash escapes inside any kind of quotes.
    _require_one_line(option)
    if re.fullmatch(r"[\w@%+=:,./-]+", option):
        return option
    return '"' + re.sub(r'["\\]', r"\\\g<0>", option) + '"'


def _require_one_line(text: str) -> None:
    if re.search(r"[\x00-\x1f\x7f\x85\u2028\u2029]", text):
        raise UsageError(f"{text!r}: a Slurm option cannot hold a line break or a control character")


def _raw_options(typed: Iterable[str]) -> list[str]:
    """Each option as one word, so that no value can be taken for the script's name."""
    options: list[str] = []
    for text in typed:
        _require_one_line(text)
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise UsageError(f"sbatch option {text!r}: {str(error).lower()}") from None
        if not words or not re.match(r"--?[A-Za-z]", words[0]):
            raise UsageError(f"sbatch option {text!r} must look like --exclusive or --mail-type=END")
        for word in words:
            if re.match(r"--?[A-Za-z]", word):
                options.append(word)
            elif re.fullmatch(r"--[\w-]+", options[-1]):
                options[-1] += f"={word}"
            else:
                options[-1] += word if len(options[-1]) == 2 else f" {word}"
    return options

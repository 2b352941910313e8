"""The pytest command of a task: its arguments and its variables."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rayjobs.errors import UsageError
from rayjobs.process.supervised import Command
from rayjobs.ssim.discovery import Task
from rayjobs.ssim.logs import Logs

MODEL_VARIABLE = "FASTVIDEO_SSIM_MODEL_ID"
PORT_COUNT = 100
LAST_PORT = 65535
_SELECTING_OPTION = re.compile(r"-[qsvx]*[km]|--deselect")
_REPORT_OPTION = re.compile(r"--junit-?xml")


@dataclass(frozen=True)
class Invocation:
    """What all the tasks of a lane have in common."""

    pytest_arguments: Sequence[str]
    env: Mapping[str, str]
    cwd: Path
    model_variable: str = MODEL_VARIABLE

    def __post_init__(self) -> None:
        if not (self.model_variable.isidentifier() and self.model_variable.isascii()):
            raise UsageError(f"--model-variable {self.model_variable!r} is not a name for a variable")
        if any(map(_REPORT_OPTION.match, self.pytest_arguments)):
            raise UsageError(
                "give --junit-xml before the `--`; after it, the tasks would overwrite each other"
            )
        self.ports(0)

    @property
    def is_filtered(self) -> bool:
        """Whether the user chose among the tests, so that a task may rightly have none."""
        words = [*self.pytest_arguments, *self.env.get("PYTEST_ADDOPTS", "").split()]
        return any(map(_SELECTING_OPTION.match, words))

    def ports(self, turn: int) -> list[int]:
        """The candidates for MASTER_PORT, or none if any will do. Each turn begins at the next one."""
        inherited = self.env.get("MASTER_PORT", "").strip()
        if not inherited:
            return []
        if not (inherited.isdecimal() and 1 <= int(inherited) <= LAST_PORT):
            raise UsageError(f"MASTER_PORT is {inherited!r}, not a port from 1 to {LAST_PORT}")
        ports = range(int(inherited), min(int(inherited) + PORT_COUNT, LAST_PORT + 1))
        first = turn % len(ports)
        return [*ports[first:], *ports[:first]]

    def command(self, task: Task, port: int, logs: Logs) -> Command:
        env = {
            "PYTHONUNBUFFERED": "1",  # Or a terminated task's last lines would be missing from its log.
            **self.env,
            "MASTER_ADDR": self.env.get("MASTER_ADDR") or "127.0.0.1",
            "MASTER_PORT": str(port),
            "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:False",
            "RAYJOBS_SSIM_MODEL_VARIABLE": self.model_variable,
        }
        env.pop(self.model_variable, None)
        if task.model is not None:
            env[self.model_variable] = task.model
        report = str(logs.report(task))
        if "$" in report:  # pytest expands the variables in this path, but only once.
            env["RAYJOBS_SSIM_REPORT"], report = report, "$RAYJOBS_SSIM_REPORT"
        arguments = [_file_argument(task.file), "-vs", f"--junitxml={report}", *self.pytest_arguments]
        return Command([sys.executable, "-m", "pytest", *arguments], env, self.cwd, logs.log(task))


def _file_argument(file: Path) -> str:
    # pytest takes a leading - for an option, and a leading @ for a file of arguments.
    return f"./{file}" if str(file).startswith(("-", "@")) else str(file)


def suite_arguments(
    *,
    keyword: str | None = None,
    full_quality: bool = False,
    reference_repo: str | None = None,
    skip_reference_download: bool = False,
    bootstrap_mode: bool = False,
) -> list[str]:
    """The lane's options as pytest and the suite spell them."""
    flags = {
        "--ssim-full-quality": full_quality,
        "--skip-ssim-reference-download": skip_reference_download,
        "--ssim-bootstrap-mode": bootstrap_mode,
    }
    arguments = [flag for flag, given in flags.items() if given]
    if reference_repo:
        option = ["--ssim-reference-repo", reference_repo]
        # Before it knows the option, pytest would take a folder on its own for a place with tests.
        arguments += ["=".join(option)] if Path(reference_repo).exists() else option
    return [*arguments, "-k", keyword] if keyword else arguments

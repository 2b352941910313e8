"""A run's folder: its name, its files, and how the run ended."""

import re
import secrets
import time
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path

from rayjobs.errors import UsageError
from rayjobs.storage.reading import exists_now, open_to_read
from rayjobs.storage.records import read_record, write_record

MAX_NAME_BYTES = 200


class Backend(StrEnum):
    SLURM = "slurm"
    RAY = "ray"
    LOCAL = "local"


@dataclass(frozen=True)
class Record:
    """What must be known of a run apart from its script."""

    backend: str
    nodes: int = 1
    gpus: int = 0
    cpus: int = 1
    time_limit_s: int | None = None
    after: tuple[str, ...] = ()
    job_id: str | None = None  # Slurm's or Ray's
    attach: bool = False  # whether its own `ray.init()` gets the cluster that it runs on

    def require_room(self, nodes: Collection[Mapping[str, float]]) -> None:
        """Ray would wait for ever for more than the resources of its `nodes`."""
        sizes = [(node.get("GPU", 0), node.get("CPU", 0)) for node in nodes]
        if sum(gpus >= self.gpus and cpus >= self.cpus for gpus, cpus in sizes) < self.nodes:
            present = ", ".join(f"{gpus:g} GPUs and {cpus:g} CPUs" for gpus, cpus in sizes)
            raise UsageError(
                f"the run needs {self.nodes} node(s) with {self.gpus} GPUs and {self.cpus} CPUs, "
                f"and the cluster's nodes have {present}"
            )


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def script(self) -> Path:
        return self.folder / "job.sh"

    @property
    def state(self) -> Path:
        """Our own files, apart from what the run writes to {output_dir}."""
        return self.folder / ".rayjobs"

    @property
    def status_file(self) -> Path:
        return self.state / "exit_status"

    @property
    def first_failure_file(self) -> Path:
        return self.state / "first_failure"

    def log(self, node: int = 0) -> Path:
        return self.folder / (f"log-node{node}.out" if node else "log.out")

    def exit_status(self) -> int | None:
        return read_status(self.status_file)

    def save(self, record: Record) -> None:
        write_record(self.state / "run.json", asdict(record))

    def record(self) -> Record | None:
        """None for a folder that holds no run. Nothing else tells what a run was, so damage is an error."""
        return read_record(self.state / "run.json", Record, None)

    def create(self) -> None:
        """Take the name. Of two who try at once, one is refused."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            self.folder.mkdir()
        except FileExistsError:
            raise _in_use(self) from None
        self.state.mkdir()
        # Keeps the run out of `git status`, and out of snapshots that use another runs folder.
        (self.folder / ".gitignore").write_text("*\n")


def name_run(runs_dir: Path, name: str | None, script: str) -> Run:
    """A run whose name is free. Nothing is created yet."""
    if name is None:
        stem = re.sub(r"[^\w.-]+", "_", Path(script).stem)[:40].lstrip(".-") or "run"
        name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"
    if not is_run_name(name):
        raise UsageError(
            f"{name!r} cannot name a run: give one line of at most {MAX_NAME_BYTES} bytes "
            "that has no slash and does not start with a dot"
        )
    run = Run(runs_dir / name)
    if exists_now(run.folder, follow_links=False):
        raise _in_use(run)
    return run


def is_run_name(name: str) -> bool:
    plain = name.isprintable() and "/" not in name and not name.startswith(".")
    return plain and bool(name.strip()) and len(name.encode()) <= MAX_NAME_BYTES


def read_status(path: Path) -> int | None:
    try:
        with open_to_read(path) as file:
            return int(file.read())
    except (FileNotFoundError, ValueError):  # the shell writes it in place
        return None


def _in_use(run: Run) -> UsageError:
    return UsageError(f"the name '{run.name}' is in use: choose another, or remove {run.folder}")

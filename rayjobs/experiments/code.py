"""Which code a run executes, and in which folder: the snapshot's, or the user's own."""

import os
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path

from rayjobs.errors import UsageError
from rayjobs.experiments.runs import Run
from rayjobs.experiments.snapshot import Snapshot, plan_snapshot, project_root


@dataclass(frozen=True)
class Code:
    roots: tuple[Path, ...]  # of the working folder's project, and of the script's if that is another
    here: Path
    program: str  # as it was typed
    script: Path | None  # None for a program on PATH
    snapshots: tuple[Snapshot, ...]

    def place_of(self, path: Path) -> Path:
        """Where the run finds what the user has at `path`."""
        for snapshot in self.snapshots:
            if path.is_relative_to(snapshot.root) and (path == self.here or snapshot.holds(path)):
                return snapshot.place_of(path)
        return path

    def is_python(self) -> bool:
        return self.program.endswith(".py")

    def words(self) -> list[str]:
        """What starts the script, but for the environment's Python."""
        if self.script is None:
            return [self.program]
        # Not os.access, to which a FUSE mount may say yes for any file.
        runs_itself = self.is_python() or self.script.stat().st_mode & stat.S_IXUSR
        return [*([] if runs_itself else _interpreter(self.script)), str(self.place_of(self.script))]

    def import_folders(self) -> list[Path]:
        """These go before the environment's packages, where an editable install leads to the live code."""
        inherited = [self.here / entry for entry in os.environ.get("PYTHONPATH", "").split(":") if entry]
        sources = (root / "src" for root in self.roots)
        own = [folder for folder in sources if folder.is_dir() and not (folder / "__init__.py").exists()]
        return list(dict.fromkeys(map(self.place_of, [*inherited, self.here, *self.roots, *own])))

    def left_behind(self, argument: str) -> bool:
        """Whether `argument` is a relative path that works here, and will not in the snapshot."""
        path = Path(os.path.normpath(self.here / argument))
        relative = bool(argument) and not argument.startswith("/") and os.path.lexists(path)
        in_run = Path(os.path.normpath(self.place_of(self.here) / argument))
        return relative and in_run != self.place_of(path)

    def copy(self) -> None:
        for snapshot in self.snapshots:
            snapshot.copy()
        self.place_of(self.here).mkdir(parents=True, exist_ok=True)


def find_code(program: str, run: Run, snapshot_limit_mib: float | None, other_environment: bool) -> Code:
    """No limit means no snapshot. A program of an `other_environment` cannot be looked for here."""
    here = Path.cwd()
    root = project_root(here)
    script = _find_script(program, other_environment)
    roots = {"code": root}
    if script and not script.is_relative_to(root) and not _is_installed(script):
        other = project_root(script.parent)
        roots["code" if root.is_relative_to(other) else "script"] = other
    snapshots = tuple(
        plan_snapshot(
            folder, run.folder / name, runs_dir=run.folder.parent, script=script, limit_mib=snapshot_limit_mib
        )
        for name, folder in roots.items()
        if snapshot_limit_mib is not None
    )
    return Code(tuple(dict.fromkeys([root, *roots.values()])), here, program, script, snapshots)


def _find_script(program: str, other_environment: bool) -> Path | None:
    path = Path(program)
    if path.is_file():
        return path.parent.resolve() / path.name
    may_be_program = program and "/" not in program and not program.endswith(".py")
    if may_be_program and (other_environment or program == "python" or shutil.which(program)):
        return None
    raise UsageError(f"{program}: {'a folder, not a script' if path.is_dir() else 'no such file or program'}")


def _is_installed(script: Path) -> bool:
    on_path = script.parent in (Path(folder).resolve() for folder in os.get_exec_path())
    return on_path or b"\0" in _first_line(script)


def _interpreter(script: Path) -> list[str]:
    """For a script that lacks the execute bit, which sbatch does not ask for either."""
    line = _first_line(script)
    if line.startswith(b"#!"):
        return os.fsdecode(line[2:]).strip().split(maxsplit=1)
    if script.suffix in (".sh", ".bash"):
        return ["bash"]
    raise UsageError(f"{script}: not executable, and neither a .py nor a .sh file")


def _first_line(script: Path) -> bytes:
    with script.open("rb") as file:
        return file.readline(256)

"""The lines of bash that give a job its modules, its Python environment and its variables."""

import os
import shutil
import sys
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from rayjobs.process.environment import ADDRESS_VARIABLE, variables
from rayjobs.slurm.profiles import VARIABLE_NAME, Profile
from rayjobs.slurm.sbatch import command_line, quote


@dataclass(frozen=True)
class Environment:
    name: str
    activation: tuple[str, ...]  # commands, which end the job if they fail
    python: str  # a word of bash, which is right after the activation


def find_environment(name: str | None = None) -> Environment:
    """The conda environment or the folder of that name; else the active one; else rayjobs' own."""
    if name is None:
        active = _active_prefix()
        return _at(active) if active else own_environment()
    folder = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises for an unknown user)
    if "/" in name or (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").is_dir():
        return _at(folder.absolute())
    # A site's conda may appear only once its module is loaded.
    return _conda(name, _conda_program())


def own_environment() -> Environment:
    """The one that rayjobs runs in."""
    prefix = Path(sys.prefix)
    if (prefix / "bin/activate").exists() or (prefix / "conda-meta").is_dir():
        return _at(prefix)
    return _on_path(Path(sys.executable))


def setup_lines(profile: Profile, environment: Environment) -> list[str]:
    """A step that fails ends the job, which would otherwise run on with some other Python."""
    lines = shell_functions().splitlines()
    if profile.module_purge:
        lines.append("run_module purge")
    lines += [f"run_module load {quote(module)}" for module in profile.modules]
    lines += environment.activation
    # Under SBATCH_EXPORT=NONE, a job has only the variables that its script sets.
    ours = variables(without="*", but="RAYJOBS_* XDG_CACHE_HOME")
    own = {name: ours[name] for name in ours if VARIABLE_NAME.fullmatch(name) and name != ADDRESS_VARIABLE}
    return lines + [f"export {name}={quote(value)}" for name, value in (own | profile.variables).items()]


def shell_functions() -> str:
    """Slurm runs a copy of a script, which can count on no file beside it. So each script holds these."""
    return files(__package__).joinpath("activate.sh").read_text().partition("\n")[2]


def _or_fail(command: str, name: Path) -> str:
    return f"{command} || fail {quote(f'could not activate the environment {name}')}"


def _active_prefix() -> Path | None:
    """Of a venv and a conda environment that are both active, the one whose `python` the user gets."""
    active = [Path(prefix) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if (prefix := os.environ.get(name))]
    on_path = (Path(folder).parent for folder in os.get_exec_path() if Path(folder).parent in active)
    return next(on_path, active[0] if active else None)


def _at(prefix: Path) -> Environment:
    python = prefix / "bin/python"
    if not (prefix / "conda-meta").is_dir():
        command = _or_fail(f"source {quote(prefix / 'bin/activate')}", prefix)
        return Environment(str(prefix), (command,), quote(python))
    program = _conda_program()
    return _conda(str(prefix), program) if program else _on_path(python)


def _on_path(python: Path) -> Environment:
    commands = (
        _or_fail(f"test -x {quote(python)}", python.parent.parent),
        f'export PATH={quote(python.parent)}:"$PATH"',
    )
    return Environment(str(python.parent.parent), commands, quote(python))


def _conda(name: str, program: str | None) -> Environment:
    command = command_line(["activate_conda", name, *([program] if program else [])])
    return Environment(name, (command,), '"$CONDA_PREFIX/bin/python"')


def _conda_program() -> str | None:
    candidates = (os.environ.get("CONDA_EXE"), os.environ.get("MAMBA_EXE"), "conda", "mamba", "micromamba")
    return next((found for name in candidates if name and (found := shutil.which(name))), None)

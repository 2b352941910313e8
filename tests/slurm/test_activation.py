import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from rayjobs.slurm.activation import find_environment, setup_lines, shell_functions
from rayjobs.slurm.profiles import Profile
from tests.support.commands import require

# Like conda, it prints the shell function that does the activating.
CONDA = """#!/bin/bash
[[ $* == "shell.bash hook" ]] || exit 2
echo 'conda() { cd "$ENVS" && cd "$2" && export CONDA_PREFIX=$PWD; }'
"""


@pytest.fixture(autouse=True)
def _nothing_active(monkeypatch):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_EXE", "MAMBA_EXE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def conda_prefix(tmp_path, monkeypatch):
    prefix = tmp_path / "envs/vision"
    venv.create(prefix, symlinks=True)
    (prefix / "conda-meta").mkdir()
    (tmp_path / "conda").write_text(CONDA)
    (tmp_path / "conda").chmod(0o755)
    monkeypatch.setenv("CONDA_EXE", str(tmp_path / "conda"))
    monkeypatch.setenv("ENVS", str(prefix.parent))
    return prefix


def run_job(name=None, profile=None, before=(), expression="sys.prefix"):
    environment = find_environment(name)
    report = f"{environment.python} -c 'import os, sys; print({expression})'"
    script = "\n".join([*before, *setup_lines(profile or Profile(), environment), report])
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True)


def test_with_nothing_active_the_job_has_our_own_environment():
    assert run_job().stdout == f"{sys.prefix}\n"


def test_the_active_venv_or_a_named_folder_is_used(tmp_path, monkeypatch):
    folder = tmp_path / "my env"
    venv.create(folder, symlinks=True)
    assert run_job(str(folder)).stdout == f"{folder}\n"
    monkeypatch.setenv("VIRTUAL_ENV", str(folder))
    assert run_job().stdout == f"{folder}\n"


def test_conda_is_activated_by_name(conda_prefix):
    assert run_job("vision").stdout == f"{conda_prefix}\n"


def test_of_two_active_environments_the_first_on_path_counts(conda_prefix, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    monkeypatch.setenv("CONDA_PREFIX", str(conda_prefix))
    monkeypatch.setenv("PATH", f"{conda_prefix}/bin:{sys.prefix}/bin:{os.environ['PATH']}")
    assert run_job().stdout == f"{conda_prefix}\n"


@pytest.mark.parametrize("name", ["missing", "/missing/$(echo folder)"])
def test_a_failed_activation_fails_the_job(conda_prefix, name):
    job = run_job(name)
    assert (job.returncode, job.stdout) == (1, "")
    assert f"could not activate the environment {name}" in job.stderr


def test_modules_are_purged_then_loaded_and_variables_stay_text():
    profile = Profile(module_purge=True, modules=("gcc", "cuda/12"), variables={"NOTE": "$(id) 'a'"})
    job = run_job(profile=profile, before=['module() { echo "$*"; }'], expression='os.environ["NOTE"]')
    assert job.stdout.splitlines() == ["purge", "load gcc", "load cuda/12", "$(id) 'a'"]


def test_a_missing_module_fails_the_job():
    job = run_job(profile=Profile(modules=("cuda",)), before=["module() { false; }"])
    assert (job.returncode, job.stderr) == (1, "rayjobs: could not load the module cuda\n")


@pytest.mark.parametrize("name", ["ray_cluster", "extract_array"])
def test_the_shipped_scripts_activate_as_the_generated_ones_do(name):
    assert shell_functions() in (Path(__file__).parents[2] / f"slurm/{name}.slurm").read_text()


def test_a_real_micromamba_is_activated(tmp_path, monkeypatch):
    program = shutil.which("micromamba")
    require(program, "micromamba is not installed")
    prefix = tmp_path / "env"
    venv.create(prefix, symlinks=True)
    (prefix / "conda-meta").mkdir()
    (prefix / "conda-meta/history").touch()
    monkeypatch.setenv("MAMBA_EXE", program)
    assert run_job(str(prefix), expression='os.environ["CONDA_PREFIX"]').stdout == f"{prefix}\n"

"""`rayjobs submit` without Slurm. tests/lab/test_submit.py has the rest."""

import importlib.util
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from rayjobs.experiments.runs import name_run
from tests.support import training
from tests.support.commands import rayjobs, require, start_rayjobs, wait_until
from tests.support.training import read_json

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(training.make_project(tmp_path / "project"))
    monkeypatch.setenv("REPORT", str(tmp_path / "report.json"))
    monkeypatch.setenv("RAYJOBS_SUBMIT_ON", "local")
    for name in ("VL_EXP_DIR", "VIRTUAL_ENV", "CONDA_PREFIX", "SLURM_JOB_ID"):
        monkeypatch.delenv(name, raising=False)
    return Path.cwd()


def commit_all(folder):
    git = "git -c user.name=a -c user.email=a@example.org -c commit.gpgsign=false"
    subprocess.run(f"git init -q && git add . && {git} commit -qm first", shell=True, cwd=folder, check=True)


def test_a_run_gets_its_arguments_its_folder_and_a_record(project, tmp_path):
    commit_all(project)
    (project / "gated.py").write_text("edited = True\n")
    typed = ["submit", "--name", "it's $(a) b", "report.py", *training.AWKWARD_ARGUMENTS, "o={output_dir}/x"]
    done = rayjobs(*typed, env={"VL_EXP_DIR": tmp_path / "exp"})
    assert (done.returncode, done.stdout) == (0, "reported\n"), done.stderr
    run, seen = tmp_path / "exp/it's $(a) b", read_json(tmp_path / "report.json")
    assert seen["argv"] == [*training.AWKWARD_ARGUMENTS, f"o={run}/x"]
    assert (seen["cwd"], seen["prefix"]) == (str(run / "code"), sys.prefix)
    assert "TRAIN_ON_CLUSTER" not in seen["env"]
    assert shlex.split((run / "cmd.txt").read_bytes().decode(errors="surrogateescape")) == ["rayjobs", *typed]
    assert (run / "log.out").read_text() == "reported\n"
    assert (run / "git_commit.txt").read_bytes() == subprocess.check_output(["git", "rev-parse", "HEAD"])
    assert "+edited = True" in (run / "git_diff.patch").read_text()


def test_imports_come_from_the_snapshot_and_not_from_the_live_code(project):
    (project / "tasks").mkdir()
    (project / "tasks/train.py").write_text("import model; print(model.__file__)")
    (project / "model.py").touch()
    done = rayjobs("submit", "--name", "a:1", project / "tasks/train.py", env={"PYTHONPATH": project})
    assert done.stdout == f"{project}/runs/a:1/code/model.py\n"
    done = rayjobs("submit", "--name", "b", "--no-snapshot", "tasks/train.py")
    assert done.stdout == f"{project}/model.py\n"
    assert not (project / "runs/b/code").exists()


def test_a_script_from_elsewhere_is_copied_too_and_its_status_is_ours(project, tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/go.sh").write_text('echo "$0"; echo "$PYTHONPATH"; exit 7')
    commit_all(tmp_path / "tools")
    done = rayjobs("submit", "--name", "a", "../tools/go.sh", "../tools")
    script, import_folders = done.stdout.splitlines()
    assert (done.returncode, script) == (7, f"{project}/runs/a/script/go.sh")
    assert f"{project}/runs/a/script" in import_folders.split(":")
    assert (project / "runs/a/git_commit.txt").exists()
    assert "../tools is not in the snapshot" in done.stderr


def test_a_name_in_use_is_refused_and_generated_names_differ(project):
    assert rayjobs("submit", "--name", "a", "true").returncode == 0
    done = rayjobs("submit", "--name", "a", "report.py")
    assert done.returncode == 2
    assert "'a' is in use" in done.stderr
    assert (project / "runs/a/cmd.txt").read_text() == "rayjobs submit --name a true\n"
    assert len({name_run(project / "runs", None, "train.py").name for _ in range(100)}) == 100


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["missing.py"], "missing.py: no such file"),
        (["--name", "../up", "report.py"], "cannot name a run"),
        (["--name", "a\n#SBATCH -x", "report.py"], "cannot name a run"),
        (["-n", "2", "report.py"], "a local run has one node"),
        (["--after", "nobody", "report.py"], "is named 'nobody'"),
        (["--snapshot-limit", "0", "report.py"], "larger than the limit"),
    ],
)
def test_mistakes_are_refused_and_leave_nothing(project, words, cause):
    done = rayjobs("submit", *words)
    assert done.returncode == 2
    assert cause in done.stderr
    assert not (project / "runs").exists()


def test_a_dry_run_prints_the_script_of_the_profile(project, tmp_path):
    settings = tmp_path / "rayjobs.toml"
    settings.write_text('[profiles.a]\nhosts = "*"\nqos = "low"\ngpu-constraint = "gpu={type}"')
    words = ["--on", "slurm", "--dry-run", "-g", "4", "--gpu-type", "V100", "--time", "90", "report.py"]
    lines = rayjobs("submit", *words, env={"RAYJOBS_CONFIG": settings}).stdout.splitlines()
    wanted = ("--gres=gpu:4", "--constraint=gpu=V100", "--qos=low", "--time=90")
    assert {f"#SBATCH {option}" for option in wanted} <= set(lines)
    assert not (project / "runs").exists()


@pytest.mark.parametrize("status", [0, 3])
def test_after_waits_for_a_local_parent(tmp_path, status):
    with start_rayjobs("submit", "--name", "parent", "gated.py", tmp_path, status):
        wait_until((tmp_path / "started").exists, "the parent")
        with start_rayjobs("submit", "--after", "parent", "report.py", stderr=subprocess.PIPE) as child:
            waited = any("Waiting for 'parent'" in line for line in child.stderr)
            started_early = (tmp_path / "report.json").exists()
            (tmp_path / "go").touch()
            child.communicate()
    assert waited
    assert not started_early
    assert (tmp_path / "report.json").exists() == (status == 0)
    assert (
        child.returncode == rayjobs("submit", "--after", "parent", "true").returncode == (2 if status else 0)
    )


def test_ctrl_c_ends_the_script_and_is_no_success(tmp_path):
    with start_rayjobs("submit", "--name", "a", "gated.py", tmp_path, 0) as run:
        pid = wait_until(lambda: (tmp_path / "started").exists() and (tmp_path / "started").read_text(), "it")
        run.send_signal(signal.SIGINT)
    assert run.returncode == 130
    assert not psutil.pid_exists(int(pid))
    assert "failed with exit status 130" in rayjobs("submit", "--after", "a", "true").stderr


def test_the_time_limit_holds_without_slurm(tmp_path):
    assert rayjobs("submit", "--time", "0:01", "gated.py", tmp_path, 0).returncode == 124


def test_under_torchrun_the_status_is_still_the_scripts(project):
    require(importlib.util.find_spec("torch"), "PyTorch is not installed")
    (project / "fail.py").write_text("import os, sys; print(os.environ['WORLD_SIZE']); sys.exit(9)")
    done = rayjobs("submit", "-g", "2", "--torchrun", "fail.py")
    assert done.returncode == 9
    assert "2" in done.stdout.splitlines()


def test_a_ray_run_sees_just_its_gpus_and_one_too_large_is_refused(shared_ray, tmp_path):
    done = rayjobs("submit", "--on", "ray", "-g", "3", "--wait", "report.py", env=shared_ray.env)
    assert done.returncode == 0, done.stderr
    assert len(read_json(tmp_path / "report.json")["env"]["CUDA_VISIBLE_DEVICES"].split(",")) == 3
    done = rayjobs("submit", "--on", "ray", "-g", "5", "--wait", "report.py", env=shared_ray.env)
    assert done.returncode == 2
    assert "nodes have 4 GPUs" in done.stderr

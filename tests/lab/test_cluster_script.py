"""The batch script and `rayjobs cluster up`: commands, environments, idle time and nodes that don't join."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.clusters import Corpus, assert_nothing_is_left
from tests.support.slurm_lab import CLUSTER_SCRIPT, SYSTEM_PATH

WITHOUT_RAYJOBS = {"PATH": SYSTEM_PATH}
UNKNOWN_COMMAND = "'extrct' is no command of rayjobs, and no program; did you mean 'extract'?"
BREAK_JOBS = """
import os, sys
if "rayjobs.cluster.job_entry" in sys.orig_argv and "Early" in sys.orig_argv[-1]:
    sys.exit("no libfoo here")
if "mine.py:Killed" in sys.orig_argv:
    os.kill(os.getpid(), 9)
"""


def run_script(lab, *arguments, **options):
    """The job's exit status and its log."""
    job_id = lab.sbatch(*arguments, **options)
    return int(lab.wait_for_job(job_id)["ExitCode"].partition(":")[0]), lab.job_log(job_id)


def test_a_failing_command_fails_the_job_and_gpus_per_node_is_honoured(slurm_lab):
    job_id = slurm_lab.sbatch(
        "--gpus-per-node=2", CLUSTER_SCRIPT, "sh", "-c", 'echo "$0$OMP_NUM_THREADS"; exit 7', "a  $(b)"
    )
    job, log = slurm_lab.wait_for_job(job_id), slurm_lab.job_log(job_id)

    assert (job["JobState"], job["ExitCode"]) == ("FAILED", "7:0"), log
    assert "1 of 1 nodes, 8 CPUs, 2 GPUs" in log and "\na  $(b)\n" in log
    assert_nothing_is_left(slurm_lab)


def test_a_node_that_fails_to_join_is_named_and_an_idle_cluster_ends(slurm_lab, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nif os.uname().nodename == 'n2':\n    os.write(2, b'old libc\\n')\n    os._exit(3)\n"
    )
    (tmp_path / "rayjobs.toml").write_text('[profiles.lab]\nhosts = "login"\ncpus = 3\ngpus = 0\n')
    environment = {"PYTHONPATH": tmp_path, "RAYJOBS_CONFIG": None, "RAYJOBS_IDLE_MINUTES": "0.05"}
    job_id = slurm_lab.output("rayjobs", "cluster", "up", "--nodes=2", cwd=tmp_path, env=environment)
    job, log = slurm_lab.wait_for_job(job_id), slurm_lab.job_log(job_id)

    assert job["JobState"] == "COMPLETED", log
    # srun reports the exit before or after it passes on the node's output.
    assert re.search(r"Node n2 failed to join.*\n.*end of its log:\n( +srun: .*\n)* +old libc\n", log), log
    assert "1 of 2 nodes, 3 CPUs, 0 GPUs" in log and "Idle for 0.05 min" in log
    assert_nothing_is_left(slurm_lab)


def test_a_job_that_dies_outside_its_command_or_of_a_signal_says_why(slurm_lab, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(BREAK_JOBS)
    Corpus(tmp_path, None, frame_count=3).list_videos(["a"])
    (tmp_path / "mine.py").touch()
    job_id = slurm_lab.sbatch("--gres=gpu:0", CLUSTER_SCRIPT, cwd=tmp_path, env={"PYTHONPATH": tmp_path})

    def run_map(name):
        return slurm_lab.run("rayjobs", "map", f"mine.py:{name}", "manifest.txt", "--out=out", cwd=tmp_path)

    early = run_map("Early")
    assert early.returncode == 1 and "    SystemExit: no libfoo here\n" in early.stderr, early.stderr
    host, log = re.search(r"Ray's log is (\w+):(\S+),", early.stderr).groups()
    assert "no libfoo here" in slurm_lab.output("cat", log, host=host)
    killed = run_map("Killed")
    assert killed.returncode == 137 and "Ray's log" not in killed.stderr
    assert f"the command was killed by signal 9 (Killed) on {host}" in killed.stderr
    slurm_lab.wait_for_log(job_id, "no libfoo here")


def test_cluster_up_asks_for_what_the_script_does(slurm_lab):
    scripts = CLUSTER_SCRIPT.read_text(), slurm_lab.output("rayjobs", "cluster", "up", "--dry-run")
    by_hand, generated = (set(re.findall(r"^#SBATCH (.*)", text, re.MULTILINE)) for text in scripts)

    assert generated - {"--ntasks-per-node=1"} == by_hand


def test_the_script_finds_the_checkouts_venv_from_any_folder(slurm_lab, tmp_path):
    script = tmp_path / "my checkout/slurm/ray_cluster.slurm"
    script.parent.mkdir(parents=True)
    shutil.copy(CLUSTER_SCRIPT, script)

    status, log = run_script(slurm_lab, script, "extrct", "a/b", env=WITHOUT_RAYJOBS)
    assert status == 1 and "no rayjobs on PATH or in the checkout's .venv" in log

    (script.parents[1] / ".venv").symlink_to(sys.prefix)
    (link := tmp_path / "link.slurm").symlink_to(script)
    status, log = run_script(slurm_lab, link, "extrct", "a/b", env=WITHOUT_RAYJOBS)
    assert (status, log) == (2, f"rayjobs: {UNKNOWN_COMMAND}\n")


@pytest.mark.parametrize(
    ("modules", "conda_env", "expected"),
    [
        ("cuda/12 gcc", "poses", f"loaded cuda/12\nloaded gcc\nrayjobs: {UNKNOWN_COMMAND}\n"),
        ("absent", "poses", "rayjobs: could not load the module absent\n"),
        ("", "absent", "rayjobs: could not activate the environment absent\n"),
    ],
)
def test_the_script_loads_modules_and_a_conda_environment(slurm_lab, tmp_path, modules, conda_env, expected):
    (tmp_path / "init").mkdir()
    (tmp_path / "init/bash").write_text('module() { [[ $2 != absent ]] && echo "loaded $2"; }')
    prefix = Path(sys.executable).parents[1]
    (tmp_path / "conda.sh").write_text(f"conda() {{ [[ $2 == poses ]] && CONDA_PREFIX='{prefix}'; }}")
    site = {"MODULESHOME": tmp_path, "CONDA_SH": tmp_path / "conda.sh", **WITHOUT_RAYJOBS}
    chosen = {"RAYJOBS_MODULES": modules, "CONDA_ENV": conda_env}
    status, log = run_script(slurm_lab, CLUSTER_SCRIPT, "extrct", env=site | chosen)

    assert status != 0 and log == expected


def test_a_login_node_without_a_cluster_computes_nothing(slurm_lab, tmp_path, marker_model):
    corpus = Corpus(tmp_path, marker_model, frame_count=2)
    corpus.list_videos(["one"])
    done = slurm_lab.run("rayjobs", *corpus.extract(), cwd=tmp_path)

    assert done.returncode == 2 and not corpus.dataset.exists()
    assert all(
        way in done.stderr for way in ("sbatch slurm/ray_cluster.slurm", "rayjobs cluster up", "--local")
    )


def test_what_a_dead_cluster_published_is_cleared_away_but_not_another_sites(slurm_lab, tmp_path):
    for name in ("rayjobs-lab-9999", "elsewhere-9999"):
        (tmp_path / "clusters" / name).mkdir(parents=True)
    done = slurm_lab.run("rayjobs", "cluster", "list", env={"RAYJOBS_HOME": tmp_path})

    assert (done.returncode, done.stdout) == (0, "")
    assert [path.name for path in (tmp_path / "clusters").iterdir()] == ["elsewhere-9999"]


@pytest.mark.parametrize(
    "command",
    ["cluster down", "cluster down 9999", "cluster serve", "dashboard", "jobs logs x", "jobs stop x"],
)
def test_a_command_with_nothing_to_act_on_says_so(slurm_lab, command):
    done = slurm_lab.run("rayjobs", *command.split())

    assert done.returncode == 2 and done.stderr.startswith("rayjobs: ") and done.stderr.count("\n") == 1


def test_cluster_down_spares_a_job_that_is_no_cluster(slurm_lab):
    other = slurm_lab.sbatch("--hold", "--wrap=true")
    slurm_lab.sbatch("--hold", CLUSTER_SCRIPT)

    assert slurm_lab.run("rayjobs", "cluster", "down", other).returncode == 2
    slurm_lab.output("rayjobs", "cluster", "down", "--all")
    assert slurm_lab.queued_jobs() == [other]

"""`rayjobs submit` on the real Slurm, and on a Ray cluster inside it."""

import importlib.util
import re
import venv

import pytest
from hypothesis import example, given, settings

from rayjobs.experiments.runs import Run
from tests.support import training
from tests.support.commands import RAYJOBS, require
from tests.support.slurm_lab import SYSTEM_PATH
from tests.support.training import read_json


@pytest.fixture
def project(tmp_path):
    return training.make_project(tmp_path / "project")


@pytest.fixture
def submit(slurm_lab, project, tmp_path):
    def run(*words, env=None):
        unset = dict.fromkeys(("VL_EXP_DIR", "VIRTUAL_ENV", "CONDA_PREFIX"))
        variables = {**unset, "REPORT": tmp_path / "report.json", **(env or {})}
        return slurm_lab.run(RAYJOBS, "submit", *words, cwd=project, env=variables)

    return run


def job_id(done):
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def all_reduce_on_two_nodes(submit, project, *options, env=None):
    require(importlib.util.find_spec("torch"), "PyTorch is not installed")
    words = ["--name", "sum", "-n", "2", "--torchrun", "--wait", "all_reduce.py", "{output_dir}"]
    done = submit(*options, *words, *training.AWKWARD_ARGUMENTS, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    ranks = [read_json(path) for path in (project / "runs/sum").glob("rank*.json")]
    assert len({rank["host"] for rank in ranks}) == 2
    assert all(rank["argv"] == training.AWKWARD_ARGUMENTS for rank in ranks)
    assert all(rank["env"]["TRAIN_ON_CLUSTER"] == "1" for rank in ranks)
    return ranks


def test_torchrun_all_reduces_across_two_nodes_whose_names_mislead(slurm_lab, submit, project):
    hosts = slurm_lab.folder / "hosts"
    true_names = hosts.read_text()
    hosts.write_text(re.sub(r"\S+ (n\d)", r"127.0.1.1 \1", true_names))  # as Debian has a host's own
    try:
        ranks = all_reduce_on_two_nodes(submit, project, "-g", "2", env={"GLOO_SOCKET_IFNAME": "eth0"})
    finally:
        hosts.write_text(true_names)
    assert all(rank["env"]["MASTER_ADDR"].startswith("10.88.0.") for rank in ranks)
    assert [rank["total"] for rank in ranks] == [1 + 2 + 3 + 4] * 4


def test_on_ray_torchrun_all_reduces_and_runs_wait_for_each_other(slurm_lab, submit, project, tmp_path):
    assert "cluster up" in submit("--on", "ray", "--name", "sum", "report.py").stderr
    slurm_lab.start_cluster("-N2", "--gres=gpu:2", cwd=tmp_path)
    too_large = submit("--on", "ray", "--name", "sum", "-g", "3", "report.py")
    assert (too_large.returncode, "nodes have 2 GPUs" in too_large.stderr) == (2, True)
    ranks = all_reduce_on_two_nodes(submit, project, "--on", "ray", "-g", "1", env={"OWN": "variable"})
    assert [(rank["total"], rank["env"]["OWN"]) for rank in ranks] == [(1 + 2, "variable")] * 2
    assert all(rank["env"]["CUDA_VISIBLE_DEVICES"] in ("0", "1") for rank in ranks)

    job_id(submit("--on", "ray", "--name", "parent", "gated.py", tmp_path, 5))
    job_id(submit("--on", "ray", "--name", "child", "--after", "parent", "report.py"))
    (tmp_path / "go").touch()
    assert slurm_lab.wait_until(Run(project / "runs/child").exit_status, "the child's end") == 1
    assert Run(project / "runs/parent").exit_status() == 5
    assert not (tmp_path / "report.json").exists()

    # A queue's `python` is the submitter's, and not the cluster's.
    venv.create(tmp_path / "own", symlinks=True)
    (project / "a.yaml").write_text("a: 1")
    queue = ["queue", "run", ".", "--gpus-per-run=1", "--settle-seconds=0", "--command=python report.py"]
    env = {"PATH": f"{tmp_path}/own/bin:{SYSTEM_PATH}", "REPORT": tmp_path / "report.json"}
    slurm_lab.output(RAYJOBS, *queue, cwd=project, env=env)
    assert read_json(tmp_path / "report.json")["prefix"] == str(tmp_path / "own")


def test_arbitrary_arguments_reach_the_script(submit, tmp_path):
    @settings(max_examples=6)
    @given(training.arguments)
    @example(training.AWKWARD_ARGUMENTS)
    def check(arguments):
        done = submit("--wait", "report.py", *arguments)
        assert (done.returncode, done.stdout) == (0, "reported\n"), done.stderr
        assert read_json(tmp_path / "report.json")["argv"] == arguments

    check()


def test_a_child_waits_for_its_parent_and_runs_the_code_as_submitted(slurm_lab, submit, project, tmp_path):
    job_id(submit("--name", "parent", "gated.py", tmp_path, 0))
    child = job_id(submit("--after", "parent", "report.py"))
    (project / "report.py").write_text("raise SystemExit('edited')")
    slurm_lab.wait_until((tmp_path / "started").exists, "the parent")
    slurm_lab.wait_until(lambda: slurm_lab.job(child)["Reason"] == "Dependency", "the child to be held")
    assert not (tmp_path / "report.json").exists()
    (tmp_path / "go").touch()
    assert slurm_lab.wait_for_job(child)["JobState"] == "COMPLETED"
    assert read_json(tmp_path / "report.json")["env"]["TRAIN_ON_CLUSTER"] == "1"
    assert "--dependency" not in job_id(submit("--dry-run", "--after", "parent", "true"))


@pytest.mark.parametrize("ending", ["fails", "cancelled"])
def test_the_child_of_a_failed_run_never_starts(slurm_lab, submit, project, tmp_path, ending):
    parent = job_id(submit("--name", ending, "gated.py", tmp_path, 3))
    child = job_id(submit("--after", ending, "report.py"))
    slurm_lab.wait_until((tmp_path / "started").exists, "the parent")
    if ending == "fails":
        (tmp_path / "go").touch()
    else:
        slurm_lab.cancel(parent)
    assert slurm_lab.wait_for_job(child)["JobState"] == "CANCELLED"
    assert not (tmp_path / "report.json").exists()
    assert Run(project / "runs" / ending).exit_status() == (3 if ending == "fails" else 143)
    refused = submit("--after", ending, "report.py")
    assert (refused.returncode, "has failed" in refused.stderr) == (2, True)


def test_after_knows_plain_jobs_and_runs_that_slurm_has_forgotten(slurm_lab, submit, project, tmp_path):
    plain = [slurm_lab.sbatch("--hold", "-J", "a,b", "--wrap", "true", cwd=tmp_path) for _ in range(2)]
    line = next(
        line for line in submit("--dry-run", "--after", "a,b", "true").stdout.split() if "afterok" in line
    )
    assert set(line.split(":")[1:]) == set(plain)
    assert submit("--after", "a", "true").returncode == 2

    assert submit("--name", "recent", "--wait", "true").returncode == 0
    (project / "runs/recent").rename(project / "runs/forgotten")
    assert submit("--dry-run", "--after", "forgotten", "true").returncode == 0


@pytest.mark.parametrize("nodes", [1, 2])
def test_the_scripts_status_is_the_jobs(slurm_lab, submit, project, nodes):
    (project / "fail.sh").write_text("[[ ${SLURM_PROCID:-0} == 0 ]] && echo failing && exit 7\nsleep 600")
    done = submit("-n", nodes, "--name", "a", "--wait", "fail.sh")
    assert (done.returncode, "failing\n" in done.stdout) == (7, True)
    assert slurm_lab.job(Run(project / "runs/a").record().job_id)["ExitCode"] == "7:0"


def test_a_failed_activation_fails_the_job(submit, tmp_path):
    done = submit("--env", tmp_path / "nowhere", "--wait", "report.py")
    assert (done.returncode, "could not activate" in done.stdout) == (1, True)
    assert not (tmp_path / "report.json").exists()


def test_a_refusal_is_shown_and_frees_the_name(submit, project):
    done = submit("--name", "a", "--partition", "nowhere", "report.py")
    assert (done.returncode, "nvalid partition" in done.stderr) == (1, True)
    assert not (project / "runs/a").exists()


def test_slurm_gets_names_and_resources_as_they_were_given(slurm_lab, submit, project, tmp_path):
    (tmp_path / "site.toml").write_text(
        '[profiles.lab]\nhosts = "login"\ngpu-constraint = "{type}"\nmem = "3G"'
    )
    name = "a \"b\" 'c' #d 100%j $(e)"
    words = [
        "--name",
        name,
        "-g",
        "2",
        "--gpu-type",
        "h100",
        "--cpus",
        "3",
        "--time",
        "90",
        "--sbatch=--nice=5",
    ]
    env = {"RAYJOBS_CONFIG": tmp_path / "site.toml", "SBATCH_TIMELIMIT": "1"}
    job = slurm_lab.wait_for_job(job_id(submit(*words, "report.py", env=env)))
    wanted = {
        "BatchHost": "n3",
        "CPUs/Task": "3",
        "TimeLimit": "01:30:00",
        "MinMemoryNode": "3G",
        "Nice": "5",
    }
    assert wanted.items() <= job.items()
    seen = read_json(tmp_path / "report.json")["env"]
    assert (seen["SLURM_JOB_NAME"], seen["CUDA_VISIBLE_DEVICES"]) == (name, "0,1")
    assert (project / "runs" / name / "log.out").read_text() == "reported\n"

    # The kept script says the same to sbatch by its directives alone.
    again = slurm_lab.sbatch("--hold", project / "runs" / name / "job.sh", cwd=tmp_path)
    assert slurm_lab.output("squeue", "-h", "-j", again, "-o", "%j") == name

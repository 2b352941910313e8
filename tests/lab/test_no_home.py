"""Nodes on which the home folder is missing or read-only, and no variable names another place."""

import shutil
from contextlib import contextmanager

import pytest

from rayjobs.models import catalogue
from tests.support.clusters import Corpus
from tests.support.simulated_gpu import ON_A_SIMULATED_GPU
from tests.support.slurm_lab import CLUSTER_SCRIPT, NODES

UNSET = dict.fromkeys(
    ("RAYJOBS_HOME", "RAYJOBS_CACHE", "XDG_CACHE_HOME", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")
)


@contextmanager
def homes_on_nodes(lab, homes, how):
    mount = lab.folder / "mount"
    options = ("-t", "tmpfs", "-o", "ro", "empty") if how == "missing" else ("--bind", "-o", "ro", homes)
    for node in NODES:
        lab.output(mount, *options, homes, host=node, root=True)
    try:
        yield
    finally:
        lab.reset()
        for node in NODES:
            lab.power_off(node)  # And with it the mount.


@pytest.mark.parametrize("how", ["missing", pytest.param("read-only", marks=pytest.mark.thorough)])
def test_the_two_commands_work_on_gpus(slurm_lab, tmp_path, holistic_model, how):
    lab, home = slurm_lab, tmp_path / "homes/ada"
    corpus = Corpus(tmp_path / "work", "holistic", frame_count=3)
    corpus.list_videos(["a", "b"])
    model = catalogue.folder_of("holistic")
    shutil.copytree(model, home / ".cache/rayjobs/models" / model.name)
    env = UNSET | {"HOME": home, "PYTHONPATH": ON_A_SIMULATED_GPU["PYTHONPATH"]}
    elsewhere = {"cwd": home, "env": env}

    with homes_on_nodes(lab, home.parent, how):
        cluster = lab.sbatch("--cpus-per-task=1", CLUSTER_SCRIPT, cwd=corpus.folder, env=env)
        worker = lab.output("rayjobs", "cluster", "grow", "--cpus=1", cwd=corpus.folder, env=env)
        done = lab.run("rayjobs", *corpus.extract("--provider=auto"), cwd=corpus.folder, env=env)

        assert done.returncode == 0, done.stderr + lab.job_log(cluster)
        assert corpus.done() == ["a", "b"] and " GPU" in done.stdout
        lab.wait_for_log(worker, "Joined cluster")
        assert " ready " in lab.output("rayjobs", "cluster", "list", **elsewhere)
        lab.output("rayjobs", "cluster", "down", **elsewhere)
        assert not list(corpus.folder.glob(".rayjobs-home-*/clusters/*"))


def test_a_home_that_was_chosen_and_cannot_be_written_is_an_error(slurm_lab, tmp_path):
    job_id = slurm_lab.sbatch(CLUSTER_SCRIPT, cwd=tmp_path, env={"RAYJOBS_HOME": "/proc/nowhere"})

    assert slurm_lab.wait_for_job(job_id)["JobState"] == "FAILED"
    assert "can't write to /proc/nowhere" in slurm_lab.job_log(job_id)
    assert not list(tmp_path.glob(".rayjobs*"))

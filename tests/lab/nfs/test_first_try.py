"""Commands on a new cluster, and straight after each other. None may need a second try."""

import json
import shutil

import pytest

from rayjobs.dataset.layout import result_folder
from tests.lane.suites import QUICK, rows
from tests.support.clusters import Corpus, assert_nothing_is_left
from tests.support.corpora import make_clip, results
from tests.support.simulated_gpu import ON_A_SIMULATED_GPU
from tests.support.slurm_lab import CLUSTER_SCRIPT

WRITER = """
class Writer:
    def __call__(self, video, out):
        (out / "word.txt").write_text({word!r})
"""
SUITE = """
REQUIRED_GPUS = 2
def test_word():
    assert {word!r} == "good"
"""


@pytest.mark.parametrize("provider", ["cpu", pytest.param("cuda", marks=pytest.mark.thorough)])
def test_the_two_commands_give_a_local_runs_poses(
    slurm_lab, tmp_path, tmp_path_factory, reference_data, provider
):
    lab, calm = slurm_lab, tmp_path_factory.mktemp("calm")
    on_gpu = {"PYTHONPATH": ON_A_SIMULATED_GPU["PYTHONPATH"]} if provider == "cuda" else {}
    shutil.copytree(reference_data / "standin", tmp_path / "model", copy_function=shutil.copyfile)
    for name in ("signer.mp4", "three_people.mp4"):
        shutil.copyfile(reference_data / "real" / name, tmp_path / name)
    (tmp_path / "manifest.txt").write_text("signer\nthree_people\n")
    extract = ("rayjobs", "extract", "manifest.txt", "--model=model", "--fps=3", f"--provider={provider}")
    assert "no such dataset" in lab.run("rayjobs", "status", "dataset", cwd=tmp_path).stderr

    cluster = lab.sbatch("--nodes=3", "--cpus-per-task=1", CLUSTER_SCRIPT, cwd=tmp_path, env=on_gpu)
    done = lab.run(*extract, "--segment-frames=2", cwd=tmp_path)

    assert done.returncode == 0 and f"to cluster {cluster}" in done.stderr, done.stderr
    assert ("GPU" in done.stdout) == (provider == "cuda")
    assert json.loads(lab.output("rayjobs", "status", "dataset", "--json", cwd=tmp_path))["ok"] == 2
    assert "2 ok, 0 bad" in lab.output("rayjobs", "verify", "dataset", cwd=tmp_path)
    lab.output("rayjobs", "export", "dataset", "--to=native", "--out=copy", cwd=tmp_path)
    lab.output("rayjobs", "cluster", "down")
    assert_nothing_is_left(lab)
    local = ON_A_SIMULATED_GPU if provider == "cuda" else {}
    lab.output(*extract, "--local", "--workers=1", f"--out={calm}", cwd=tmp_path, env=local)
    assert len(results(calm)) == 2
    assert results(tmp_path / "dataset") == results(tmp_path / "copy") == results(calm)


def test_a_run_sees_what_was_done_since_the_last_one(slurm_lab, tmp_path, marker_model):
    lab, corpus = slurm_lab, Corpus(tmp_path, marker_model, frame_count=6)
    corpus.list_videos(["damaged", "removed", "mended", "changed"])
    for name in ("mended", "changed"):
        corpus.spoil(name)
    shutil.copyfile(tmp_path / "clip.mp4", tmp_path / "videos/changed.mp4")
    with (tmp_path / "manifest.txt").open("a") as manifest:
        manifest.write("videos/late.mp4\n")
    lab.sbatch("--nodes=2", "--gres=gpu:0", "--cpus-per-task=1", CLUSTER_SCRIPT)

    def extract():
        return lab.run("rayjobs", *corpus.extract(), cwd=tmp_path).stdout

    assert "3 extracted, 2 failed" in extract()
    (result_folder(corpus.dataset, "damaged") / "poses.npz").write_bytes(b"damaged")
    assert "1 bad" in lab.run("rayjobs", "verify", "dataset", "--repair", cwd=tmp_path).stdout
    shutil.rmtree(corpus.dataset / "removed")
    longer = make_clip(tmp_path / "longer.mp4", 9).read_bytes()
    for name in ("mended", "late", "changed"):
        (tmp_path / f"videos/{name}.mp4").write_bytes(longer)
    assert "4 extracted, 1 with another file's id" in extract()

    corpus.dataset.rename(tmp_path / "old")
    assert "5 extracted" in extract()
    assert len(results(corpus.dataset)) == 5
    on_the_cluster = ("--cluster", lab.queued_jobs()[0])
    assert "5 ok, 0 bad" in lab.output("rayjobs", "verify", "dataset", *on_the_cluster, cwd=tmp_path)
    lab.output("rayjobs", "export", "dataset", "--to=native", "--out=copy", *on_the_cluster, cwd=tmp_path)
    assert results(tmp_path / "copy") == results(corpus.dataset)


@pytest.mark.thorough
def test_a_map_runs_the_class_as_it_is_now(slurm_lab, tmp_path):
    lab = slurm_lab
    Corpus(tmp_path, None, frame_count=3).list_videos(["a", "b", "c"])
    lab.sbatch("--nodes=2", "--gres=gpu:0", "--cpus-per-task=1", CLUSTER_SCRIPT)
    for word in ("old", "newer"):
        (tmp_path / "mine.py").write_text(WRITER.format(word=word))
        command = ("rayjobs", "map", "mine.py:Writer", "manifest.txt", "--out=out", "--force")
        lab.output(*command, cwd=tmp_path, env={"PYTHONDONTWRITEBYTECODE": None})

        assert json.loads(lab.output("rayjobs", "status", "out", "--json", cwd=tmp_path))["ok"] == 3
        assert [path.read_text() for path in tmp_path.glob("out/*/word.txt")] == [word] * 3


def test_a_lane_runs_the_tests_as_they_are_now(slurm_lab, tmp_path):
    lab = slurm_lab
    lab.sbatch("--nodes=2", "--gres=gpu:2", "--cpus-per-task=1", CLUSTER_SCRIPT)
    for word, status in (("good", "passed"), ("not good", "failed")):
        for name in "ab":
            (tmp_path / f"test_{name}.py").write_text(SUITE.format(word=word))
        command = ("rayjobs", "ssim", "run", ".", "--keep-going", "--log-dir=logs")
        done = lab.run(*command, cwd=tmp_path, env=QUICK | {"PYTHONDONTWRITEBYTECODE": None})

        assert [row[0] for row in rows(done.stdout).values()] == [status] * 2, done.stdout + done.stderr
        assert done.returncode == (status == "failed")
        assert ("assert 'not good' == 'good'" in done.stdout) == (status == "failed")

"""Lost nodes, requeues, worker jobs, several runs at once, the queue and `submit`, each on a new cluster."""

import json
import subprocess

import pytest

from rayjobs.engine.state.status import read_state
from rayjobs.storage.leases import claimed_keys
from tests.support import training
from tests.support.clusters import Corpus, assert_nothing_is_left
from tests.support.corpora import events, results, stray_files
from tests.support.slurm_lab import CLUSTER_SCRIPT, NODES

pytestmark = pytest.mark.thorough

SMALL = ("--gres=gpu:0", "--cpus-per-task=1")
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
NOTE_HOST = """
import socket, sys, time
from pathlib import Path
with open(f"{Path(sys.argv[1]).stem}.ran", "a") as file:
    print(socket.gethostname(), file=file)
print("word of", Path(sys.argv[1]).stem)
sys.exit("bad" in sys.argv[1])
"""


class Copies(Corpus):
    """A table gives one file many ids, since thousands of links would take minutes to make here."""

    def list_videos(self, video_ids):
        rows = "".join(f"{video_id},clip.mp4\n" for video_id in video_ids)
        (self.folder / "manifest.txt").write_text(f"video_id,path\n{rows}")

    def list_endless_videos(self):
        self.list_videos([f"clip-{number:04}" for number in range(3000)])


@pytest.fixture
def corpus(tmp_path, marker_model):
    corpus = Copies(tmp_path, marker_model, frame_count=24)
    corpus.list_endless_videos()
    return corpus


def wait_for_work_on(lab, corpus, hosts):
    old = len(events(corpus.dataset, "segment"))

    def at_work():
        return {event["host"] for event in events(corpus.dataset, "segment")[old:]}

    lab.wait_until(lambda: at_work() >= set(hosts), f"segments from {hosts}")


def assert_all_are_right(lab, corpus, calm_folder):
    """As the login host sees them."""
    found = results(corpus.dataset)
    corpus.list_videos(["calm"])
    lab.output("rayjobs", *corpus.extract("--local", f"--out={calm_folder}"), cwd=corpus.folder)
    calm = results(calm_folder)["calm"]
    assert found and all(arrays == calm for arrays in found.values())
    assert not read_state(corpus.dataset).failures
    assert f"{len(found)} ok, 0 bad" in lab.output("rayjobs", "verify", "dataset", cwd=corpus.folder)


def test_an_extraction_outlives_a_killed_node_and_a_requeue(slurm_lab, corpus, tmp_path_factory):
    lab = slurm_lab
    cluster = lab.sbatch(*SMALL, "--nodes=3", CLUSTER_SCRIPT)
    follower = lab.popen("rayjobs", *corpus.extract("--segment-frames=8"), cwd=corpus.folder, **PIPES)
    wait_for_work_on(lab, corpus, NODES)

    lab.power_off("n3")
    under_way = claimed_keys(corpus.dataset / ".rayjobs")
    next(line for line in follower.stderr if "n3 was lost" in line)
    lab.wait_until(lambda: under_way <= set(corpus.done()), "n3's videos to be finished")
    lab.power_on("n3")
    wait_for_work_on(lab, corpus, ["n3"])

    corpus.list_done_videos_and("last")
    lab.output("scancel", "--batch", "--signal=USR1", cluster)
    lab.wait_until(lambda: follower.poll() is not None, "the follower's end")
    said = follower.communicate()[1]
    assert follower.returncode == 0 and "after requeue 1" in said, said
    assert "last" in corpus.done()
    assert_all_are_right(lab, corpus, tmp_path_factory.mktemp("calm"))


def test_two_runs_share_a_dataset_and_do_each_video_once(slurm_lab, corpus, tmp_path_factory):
    lab, video_ids = slurm_lab, [f"clip-{number:02}" for number in range(60)]
    corpus.list_videos(video_ids)
    jobs = [
        lab.sbatch(*SMALL, f"--nodelist={node}", CLUSTER_SCRIPT, *corpus.extract(), cwd=corpus.folder)
        for node in ("n1", "n2")
    ]

    for job in jobs:
        assert lab.wait_for_job(job)["JobState"] == "COMPLETED", lab.job_log(job)
    assert {event["host"] for event in events(corpus.dataset, "segment")} == {"n1", "n2"}
    assert sorted(event["video"] for event in events(corpus.dataset, "ok")) == video_ids
    assert stray_files(corpus.dataset) == []
    assert_all_are_right(lab, corpus, tmp_path_factory.mktemp("calm"))


def test_worker_jobs_join_and_leave_behind_a_firewall(slurm_lab, corpus, tmp_path_factory):
    lab = slurm_lab
    with lab.firewall():  # So jobs too are started and stopped through the folder.
        lab.sbatch(*SMALL, "--nodelist=n1", CLUSTER_SCRIPT)
        options = ("--gpus=0", "--cpus=1", "--sbatch=--nodelist=n2")
        worker = lab.output("rayjobs", "cluster", "grow", *options, cwd=lab.home)
        job = lab.output("rayjobs", *corpus.extract("--detach"), cwd=corpus.folder)
        wait_for_work_on(lab, corpus, ["n1", "n2"])

        lab.output("rayjobs", "cluster", "shrink")
        assert lab.wait_for_job(worker)["JobState"] == "COMPLETED"
        assert "which was shrunk" in lab.job_log(worker)
        lab.output("rayjobs", "jobs", "stop", job)
        lab.wait_until(lambda: not read_state(corpus.dataset).running_jobs, "the driver's end")
        lab.output("rayjobs", "cluster", "down")

    assert_nothing_is_left(lab)
    assert_all_are_right(lab, corpus, tmp_path_factory.mktemp("calm"))


def test_a_queue_on_the_cluster_and_one_on_a_node_run_each_config_once(slurm_lab, tmp_path):
    lab, names = slurm_lab, ["bad", *(f"good-{number}" for number in range(11))]
    (tmp_path / "note_host.py").write_text(NOTE_HOST)
    (tmp_path / "queue").mkdir()
    for name in names:
        (tmp_path / f"queue/{name}.yaml").write_text("a: 1\n")
    command = ("rayjobs", "queue", "run", "queue", "--command=python note_host.py {config}")
    lab.start_cluster("--nodes=2", "--nodelist=n1,n2", "--cpus-per-task=1")
    runners = [
        lab.popen(*command, "--gpus-per-run=1", cwd=tmp_path, **PIPES),
        lab.popen(*command, cwd=tmp_path, host="n3", **PIPES),
    ]

    said = [runner.communicate()[1] for runner in runners]
    assert sorted(runner.returncode for runner in runners) == [0, 1], said
    status = json.loads(lab.output("rayjobs", "queue", "status", "queue", "--json", cwd=tmp_path))
    assert (len(status["finished"]), status["failed"]) == (11, {"bad.yaml": "exit status 1"})
    assert not status["queued"] and not status["running"]
    assert [len((tmp_path / f"{name}.ran").read_text().split()) for name in names] == [1] * 12
    assert all(f"word of {log.stem}" in log.read_text() for log in tmp_path.glob("queue/f*/*.log"))
    assert "word of bad" in (tmp_path / "queue/failed/bad.txt").read_text()


@pytest.mark.parametrize("backend", ["slurm", "ray"])
def test_submit_waits_shows_the_log_and_gives_the_status_of_another_node(slurm_lab, tmp_path, backend):
    lab, project = slurm_lab, training.make_project(tmp_path / "project")
    is_second = "[[ ${SLURM_PROCID:-$NODE_RANK} == 1 ]]"
    (project / "fail.sh").write_text(f"{is_second} && echo failing && exit 7\nsleep 600")
    if backend == "ray":
        lab.sbatch("--nodes=2", "--cpus-per-task=2", CLUSTER_SCRIPT)

    def submit(*words):
        env = {"REPORT": tmp_path / "report.json"}
        return lab.run("rayjobs", "submit", f"--on={backend}", "--wait", *words, cwd=project, env=env)

    first = submit("--name=first", "report.py")
    assert (first.returncode, first.stdout) == (0, "reported\n"), first.stderr
    second = submit("--name=second", "--after=first", "--nodes=2", "fail.sh")
    assert (second.returncode, "failing\n" in second.stdout) == (7, True), second.stdout + second.stderr
    assert "fail" in submit("--after=second", "report.py").stderr

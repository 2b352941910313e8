"""One three-node cluster from the unedited script. The tests run in order, and the last ones end it."""

import json
import os
import re
import shutil
import signal
import stat
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest

from rayjobs.engine.state.status import read_state
from tests.support.clusters import Corpus, assert_nothing_is_left, dashboard_of, get, poses
from tests.support.commands import require
from tests.support.slurm_lab import CLUSTER_SCRIPT, NODES

HOSTILE = "a b; $(touch pwned) 'é\" ${HOME}"
SUPPORT = Path(__file__).parents[1] / "support"
SUBMIT_TWICE = """
import pathlib, shlex, sys
from rayjobs.cluster.jobs_api import JobsApi
here = pathlib.Path.cwd()
for _ in range(2):
    JobsApi(sys.argv[1], here / "token").submit("twice", "twice", f"echo ran >>{shlex.quote(str(here))}/runs")
"""
# A notebook's classes have no file, and its streams take only text.
MAP_FROM_A_NOTEBOOK = """
import contextlib, io, json, os, rayjobs
class Mine:
    def __init__(self, sizes):
        self.sizes = sizes
    def __call__(self, video, out):
        if video.stem == "bad":
            raise ValueError("no face")
        (out / "host.txt").write_text(f"{os.uname().nodename} {self.sizes}")
with contextlib.redirect_stderr(io.StringIO()) as shown:
    result = rayjobs.map_videos(Mine, "manifest.txt", "out", settings={"sizes": {2, 3}}, workers=1)
    try:
        rayjobs.map_videos(Mine, "manifest.txt", "other", gpus_per_actor=3)
    except rayjobs.RayjobsError as raised:
        error = f"{type(raised).__name__}: {raised}"
print(json.dumps([list(result.folders), result.failures, error, shown.getvalue()]))
"""
EXTRACT_FROM_PYTHON = """
import json, sys, rayjobs
result = rayjobs.extract_poses("manifest.txt", "dataset", model=sys.argv[1], provider="cpu", workers=1)
print(json.dumps([[len(rayjobs.load(folder)) for folder in result.folders.values()], list(result.failures)]))
"""


def living_nodes(lab, cluster_id):
    address, token = dashboard_of(lab, cluster_id)
    nodes = json.loads(get(lab, address, "/api/v0/nodes", token)[1])["data"]["result"]["result"]
    return {node["node_name"]: node["resources_total"] for node in nodes if node["state"] == "ALIVE"}


@pytest.fixture(scope="module")
def outbound_log(slurm_lab, tmp_path_factory):
    path = tmp_path_factory.mktemp("outbound") / "log"
    with (
        path.open("w") as log,
        slurm_lab.popen("python", "-P", SUPPORT / "outbound.py", stdout=log, root=True) as watcher,
    ):
        slurm_lab.wait_until(path.read_text, "the watcher")
        yield path
        slurm_lab.send_signal(watcher, signal.SIGKILL)


@pytest.fixture(scope="module")
def cluster(slurm_lab, outbound_log, tmp_path_factory):
    # Left over from other work, these must lead nothing astray.
    stray = {"RAY_ADDRESS": "127.0.0.1:9", "RAY_AUTH_MODE": "disabled", "RAY_USAGE_STATS_ENABLED": "1"}
    job_id = slurm_lab.start_cluster(
        "-N3", "--gres=gpu:2", env=stray, cwd=tmp_path_factory.mktemp("any folder")
    )
    yield job_id
    slurm_lab.cancel(job_id)


def test_the_script_brings_up_three_nodes_sized_to_the_allocation(slurm_lab, cluster):
    nodes = living_nodes(slurm_lab, cluster)

    assert {name: (node["CPU"], node["GPU"]) for name, node in nodes.items()} == dict.fromkeys(NODES, (8, 2))
    assert {node["memory"] + node["object_store_memory"] for node in nodes.values()} == {32 * 2**30}
    assert slurm_lab.job(cluster)["TimeLimit"] == "1-00:00:00"
    assert slurm_lab.output("rayjobs", "cluster", "list").splitlines()[1].split()[:3] == [
        cluster,
        "ready",
        "n[1-3]",
    ]


def test_only_the_owner_has_the_token_and_the_jobs_api_wants_it(slurm_lab, cluster):
    address, token = dashboard_of(slurm_lab, cluster)

    assert [get(slurm_lab, address, "/api/jobs/", given)[0] for given in ("", "wrong", token)] == [
        401,
        403,
        200,
    ]
    assert f"ssh -N -L 8265:{address.removeprefix('http://')} ada@login" in slurm_lab.output(
        "rayjobs", "dashboard"
    )
    (path,) = Path(os.environ["RAYJOBS_HOME"]).glob("clusters/*/token")
    assert [stat.S_IMODE(p.stat().st_mode) for p in (path, path.parent)] == [0o600, 0o700]


def test_an_extraction_from_the_login_host_uses_every_node_and_equals_a_local_one(
    slurm_lab, cluster, tmp_path, marker_model
):
    corpus = Corpus(tmp_path / HOSTILE, marker_model)
    corpus.list_endless_videos()
    out = corpus.folder / f"-{HOSTILE}\nout"
    arguments = corpus.extract(f"--out={out.name}", "--workers=3")
    job_id = slurm_lab.output("rayjobs", *arguments, "--detach", cwd=corpus.folder)
    slurm_lab.wait_until(
        lambda: out.exists() and {segment.host for segment in read_state(out).segments} == set(NODES),
        "a segment from each node",
    )
    address, token = dashboard_of(slurm_lab, cluster)
    with slurm_lab.firewall():  # The job must stop even if the head is out of reach.
        slurm_lab.run("rayjobs", "jobs", "stop", job_id)
    slurm_lab.wait_until(
        lambda: '"STOPPED"' in get(slurm_lab, address, f"/api/jobs/{job_id}", token)[1], "the job's end"
    )

    corpus.list_videos([HOSTILE, "clip-00000", "empty"])
    corpus.spoil("empty")
    submitted = slurm_lab.run("rayjobs", *arguments, cwd=corpus.folder, env={"RAYJOBS_SEGMENT_FRAMES": "16"})
    local = slurm_lab.run("rayjobs", *corpus.extract("--local"), cwd=corpus.folder)

    assert (submitted.returncode, local.returncode) == (1, 1), submitted.stderr + local.stderr
    assert f"to cluster {cluster}" in submitted.stderr and "progress: " in submitted.stderr
    assert "empty" in submitted.stdout and "progress: " not in submitted.stdout
    for video_id in (HOSTILE, "clip-00000"):
        np.testing.assert_equal(poses(out, video_id), poses(corpus.dataset, video_id))
    assert not list(tmp_path.rglob("pwned"))
    states = [line.split()[2] for line in slurm_lab.output("rayjobs", "jobs", "list").splitlines()[1:]]
    assert states == ["stopped", "failed"]


def test_a_video_becomes_a_training_set_on_the_cluster(slurm_lab, cluster, tmp_path, marker_model):
    corpus = Corpus(tmp_path, marker_model)
    corpus.list_videos(["take 1.2"])
    (tmp_path / "who.py").write_text("def smallest(poses): return poses.tracks[-1]")
    slurm_lab.output("rayjobs", *corpus.extract("--fps=source", "--workers=1"), cwd=tmp_path)
    there = f"--cluster={cluster}"
    table = slurm_lab.output(
        "rayjobs", "clips", "dataset", "--min-seconds=0.5", "--max-seconds=1.5", there, cwd=tmp_path
    )
    (tmp_path / "clips.csv").write_text(table)
    options = "--clips=clips.csv", "--crop=person=48x64", "--person=who.py:smallest", "--out=shards"

    slurm_lab.output("rayjobs", "export", "dataset", "--to=webdataset", *options, there, cwd=tmp_path)

    (path,) = tmp_path.glob("shards/data/*.tar")
    with tarfile.open(path) as shard:
        samples = [json.load(shard.extractfile(member)) for member in shard if member.name.endswith(".json")]
    assert len(samples) == 2 and sum(sample["frames"] for sample in samples) == 48


def test_a_map_runs_on_three_nodes_and_survives_a_crash(slurm_lab, cluster, tmp_path):
    good = ["crashes-once", *(f"meets-{number}" for number in range(6))]
    corpus = Corpus(tmp_path, None, frame_count=3)
    corpus.list_videos([*good, "raises"])
    shutil.copy(SUPPORT / "map_classes.py", tmp_path / "mine.py")
    options = ("--out=out", "--gpus-per-actor=2", "--set=log=.", f"--set=word={HOSTILE}")
    command = ("rayjobs", "map", "mine.py:Scripted", "manifest.txt", *options)

    done = slurm_lab.run(*command, cwd=tmp_path)

    assert done.returncode == 1 and f"to cluster {cluster}" in done.stderr, done.stderr
    assert "7 done, 1 failed" in done.stdout and "in raises" in done.stderr
    assert {(tmp_path / "out" / name / "deep/word.txt").read_text() for name in good} == {HOSTILE}
    places = {path.read_text() for path in tmp_path.glob("out/*/host.txt")}
    assert {place.replace("1,0", "0,1") for place in places} == {f"{node} 0,1" for node in NODES}
    calls = (tmp_path / "calls").read_text()
    assert "7 already complete" in slurm_lab.run(*command, cwd=tmp_path).stdout
    assert (tmp_path / "calls").read_text() == calls


def test_map_videos_submits_itself_from_the_login_host(slurm_lab, cluster, tmp_path):
    Corpus(tmp_path, None, frame_count=3).list_videos(["good", "bad"])

    done = slurm_lab.run("python", "-c", MAP_FROM_A_NOTEBOOK, cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    folders, failures, error, shown = json.loads(done.stdout)
    assert (folders, failures) == (["good"], {"bad": "ValueError: no face"})
    assert (tmp_path / "out/good/host.txt").read_text() in {f"{node} {{2, 3}}" for node in NODES}
    assert error.startswith("UsageError: --gpus-per-actor is 3, and no node has more than 2 GPUs")
    assert f"to cluster {cluster}" in shown and "1 done, 1 failed" in shown


def test_extract_poses_submits_itself_from_the_login_host(slurm_lab, cluster, tmp_path, marker_model):
    corpus = Corpus(tmp_path, marker_model, frame_count=3)
    corpus.list_videos(["good", "bad"])
    corpus.spoil("bad")

    done = slurm_lab.run("python", "-c", EXTRACT_FROM_PYTHON, marker_model, cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [[3], ["bad"]]
    assert f"to cluster {cluster}" in done.stderr and "UserWarning: 1 of 2 videos failed" in done.stderr


@pytest.fixture(scope="class")
def corpus(tmp_path_factory, marker_model):
    corpus = Corpus(tmp_path_factory.mktemp("endless"), marker_model)
    corpus.list_endless_videos()
    corpus.spoil("clip-00000")
    return corpus


@pytest.fixture(scope="class")
def interrupted(slurm_lab, cluster, corpus):
    """The id of a job, and how its follower ended on Ctrl-C."""
    arguments = corpus.extract("--workers=3")
    follower = slurm_lab.popen("rayjobs", *arguments, cwd=corpus.folder, stderr=subprocess.PIPE)
    job_id = follower.stderr.readline().split()[2]
    next(line for line in follower.stderr if line.startswith("progress: "))
    slurm_lab.send_signal(follower, signal.SIGINT)
    last_words = follower.communicate()[1]
    yield job_id, follower.returncode, last_words
    slurm_lab.run("rayjobs", "jobs", "stop", job_id)


class TestDuringAnExtraction:
    def test_ctrl_c_leaves_the_job_running_and_says_what_next(self, slurm_lab, corpus, interrupted):
        job_id, status, last_words = interrupted
        done = len(corpus.done())

        assert status == 130
        assert f"rayjobs jobs logs --follow {job_id}" in last_words
        assert f"rayjobs jobs stop {job_id}" in last_words
        slurm_lab.wait_until(lambda: len(corpus.done()) > done + 3, "more videos")
        assert "progress: " in slurm_lab.output("rayjobs", "jobs", "logs", job_id)

    def test_the_dashboard_shows_the_job_its_actors_and_their_videos(
        self, slurm_lab, cluster, interrupted, tmp_path
    ):
        require(shutil.which("chromium"), "needs Chromium")
        address, token = dashboard_of(slurm_lab, cluster)
        visit = [
            "python",
            "-P",
            SUPPORT / "dashboard_visit.py",
            address,
            interrupted[0],
            tmp_path / "job.png",
        ]
        seen = json.loads(slurm_lab.output(*visit, input=token, env={"HOME": tmp_path}))

        assert "Token Required" in seen["before_token"] and "extract" not in seen["before_token"]
        assert f"\textract-manifest\t{interrupted[0]}\t" in seen["jobs"]
        assert set(re.findall(r"pose-(n\d)-", seen["actors"])) == set(NODES)
        assert re.search(r"ray::clip-\d+: frames", seen["workers"])

    def test_frames_videos_failures_and_waiting_are_metrics(self, slurm_lab, cluster, interrupted):
        address, token = dashboard_of(slurm_lab, cluster)
        targets = json.loads(get(slurm_lab, address, "/api/prometheus/sd", token)[1])[0]["targets"]
        on_head = [
            target for target in targets if target.startswith("10.88.0.1:") and not target.endswith(":0")
        ]

        def all_are_exported():
            text = "".join(get(slurm_lab, target, "/metrics", token)[1] for target in on_head)
            names = ("frames", "videos", "failures", "decoder_wait_seconds")
            return all(f"\nray_rayjobs_{name}" in text for name in names)

        slurm_lab.wait_until(all_are_exported, "the metrics")

    def test_the_token_is_in_no_command_line_environment_or_log(self, slurm_lab, cluster, interrupted):
        token = dashboard_of(slurm_lab, cluster)[1].encode()
        processes = [Path(f"/proc/{p.pid}") for node in NODES for p in slurm_lab.processes(node)]
        folders = [*(slurm_lab.folder / "scratch").iterdir(), Path(os.environ["RAYJOBS_HOME"])]
        files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
        files += [process / name for process in processes for name in ("cmdline", "environ")]
        found = subprocess.run(["grep", "-lsaFf", "-", *files], input=token, capture_output=True).stdout

        assert any(path.name == "raylet.out" for path in files)
        assert [Path(os.fsdecode(path)).name for path in found.splitlines()] == ["token"]
        assert token.decode() not in slurm_lab.job_log(cluster)

    def test_a_lost_worker_ends_nothing_and_joins_again(self, slurm_lab, cluster, corpus, interrupted):
        if " 20." in slurm_lab.output("sinfo", "--version"):
            pytest.skip("Slurm 20.11 leaves the GPUs with the step that the power cut ended")
        slurm_lab.power_off("n3")
        slurm_lab.wait_for_log(cluster, "Node n3 was lost")
        assert set(living_nodes(slurm_lab, cluster)) == {"n1", "n2"}
        slurm_lab.power_on("n3")
        slurm_lab.wait_for_log(cluster, "Node n3 has joined again")
        done = len(corpus.done())

        assert set(living_nodes(slurm_lab, cluster)) == set(NODES)
        assert len(slurm_lab.temporary_files("n3")) == 1, (
            "the folder from before the power cut is still there"
        )
        slurm_lab.wait_until(lambda: len(corpus.done()) > done, "more videos")

    def test_a_reattached_follower_ends_when_the_job_is_stopped(self, slurm_lab, interrupted):
        job_id = interrupted[0]
        follower = slurm_lab.popen("rayjobs", "jobs", "logs", "--follow", job_id, stderr=subprocess.PIPE)
        stop = slurm_lab.run("rayjobs", "jobs", "stop", job_id)

        assert (stop.returncode, stop.stderr) == (0, f"Job {job_id}: stopped.\n")
        assert follower.communicate()[1].endswith("rayjobs: the job was stopped\n")
        assert follower.returncode == 130


def test_a_second_cluster_shares_the_nodes_and_leaves_the_first_alone(
    slurm_lab, cluster, tmp_path, marker_model
):
    corpus = Corpus(tmp_path, marker_model)
    corpus.list_videos(["one"])
    second = slurm_lab.sbatch(
        "-N3", "--gres=gpu:0", "-c2", "--mem=4G", "--hold", "-J", "mine", CLUSTER_SCRIPT
    )

    unsure = slurm_lab.run("rayjobs", *corpus.extract(), cwd=tmp_path)
    assert unsure.returncode == 2
    assert (
        "--cluster" in unsure.stderr
        and f"{cluster}  ready" in unsure.stderr
        and f"{second}  held" in unsure.stderr
    )

    arguments = corpus.extract("--cluster", second, "--workers=1")
    waiting = slurm_lab.popen("rayjobs", *arguments, cwd=tmp_path, stderr=subprocess.PIPE)
    assert f"Cluster {second} is held" in waiting.stderr.readline()
    slurm_lab.output("scontrol", "release", second)
    said = waiting.communicate()[1]
    assert (waiting.returncode, corpus.done()) == (0, ["one"]), said

    nodes = living_nodes(slurm_lab, second)
    assert {name: (node["CPU"], node.get("GPU")) for name, node in nodes.items()} == dict.fromkeys(
        NODES, (2, None)
    )
    address, second_token = dashboard_of(slurm_lab, cluster)[0], dashboard_of(slurm_lab, second)[1]
    assert get(slurm_lab, address, "/api/jobs/", second_token)[0] == 403

    slurm_lab.output("rayjobs", "cluster", "down", second)
    assert slurm_lab.queued_jobs() == [cluster]
    assert set(living_nodes(slurm_lab, cluster)) == set(NODES)
    assert [len(slurm_lab.temporary_files(node)) for node in NODES] == [1, 1, 1]


def test_a_job_that_the_login_node_and_the_cluster_both_submit_runs_once(slurm_lab, cluster, tmp_path):
    address, token = dashboard_of(slurm_lab, cluster)
    (tmp_path / "token").write_text(token)
    slurm_lab.output("python", "-c", SUBMIT_TWICE, address.removeprefix("http://"), cwd=tmp_path)
    slurm_lab.wait_until(
        lambda: '"SUCCEEDED"' in get(slurm_lab, address, "/api/jobs/twice", token)[1], "the job's end"
    )

    assert (tmp_path / "runs").read_text() == "ran\n"


def test_doctor_asks_the_nodes_which_folders_they_see(slurm_lab, cluster, tmp_path):
    done = slurm_lab.run("rayjobs", "doctor", cwd=tmp_path, env={"RAYJOBS_CACHE": "/run/scratch/cache"})

    assert done.returncode == 1
    assert "ok    Slurm: " in done.stdout and f"cluster {cluster} sees it" in done.stdout
    assert (
        "FAIL  model cache: /run/scratch/cache is not shared with n1, n2, n3\n      Set RAYJOBS_CACHE"
        in done.stdout
    )
    assert "srun --gres=gpu:1 rayjobs doctor" in done.stdout


def test_no_node_has_tried_to_call_out(slurm_lab, cluster, outbound_log):
    # These two show that the watcher sees both kinds of attempt. The address is the login host's own.
    slurm_lab.output("ip", "address", "add", "192.0.2.1/32", "dev", "lo", root=True)
    slurm_lab.run("getent", "ahostsv4", "control.invalid.", host="n2")
    slurm_lab.run("bash", "-c", "echo >/dev/udp/192.0.2.1/9", host="n2")
    slurm_lab.wait_until(lambda: "192.0.2.1" in outbound_log.read_text(), "the control packet")

    assert set(outbound_log.read_text().splitlines()) == {
        "watching",
        "lookup of control.invalid",
        "packet for 192.0.2.1",
    }
    assert [path.name for path in slurm_lab.home.iterdir() if path.suffix != ".out"] == []


def test_scancel_in_mid_extraction_leaves_nothing(slurm_lab, cluster, tmp_path, marker_model):
    corpus = Corpus(tmp_path, marker_model)
    corpus.list_endless_videos()
    follower = slurm_lab.popen(
        "rayjobs", *corpus.extract("--workers=3"), cwd=tmp_path, stderr=subprocess.PIPE
    )
    slurm_lab.wait_until(corpus.done, "a first video")
    slurm_lab.cancel(cluster)

    assert_nothing_is_left(slurm_lab)
    assert f"cluster {cluster} ended before job" in follower.communicate()[1]
    assert follower.returncode == 1
    assert (slurm_lab.job(cluster)["JobState"], slurm_lab.job(cluster)["Restarts"]) == ("CANCELLED", "0")
    assert slurm_lab.run("rayjobs", "cluster", "list").stderr == "You have no cluster.\n"

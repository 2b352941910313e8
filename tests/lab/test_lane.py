"""The lane on one three-node cluster, which the last tests first damage and then end."""

import signal
import subprocess
from collections import Counter

import psutil
import pytest

from tests.lane.processes import MEMBERS, wait_for_end
from tests.lane.suites import QUICK, Suite, rows
from tests.support.commands import wait_until
from tests.support.slurm_lab import NODES


@pytest.fixture(scope="module")
def cluster(slurm_lab, tmp_path_factory):
    job_id = slurm_lab.start_cluster("--nodes=3", "--gres=gpu:2", cwd=tmp_path_factory.mktemp("cluster"))
    yield job_id
    slurm_lab.cancel(job_id)


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path / "suite")


@pytest.fixture
def start_lane(slurm_lab, cluster, suite):
    def start(*arguments, env=None):
        argv = ["rayjobs", "ssim", "run", ".", *arguments]
        env = {**QUICK, "RAYJOBS_CLUSTER": cluster, **(env or {})}
        return slurm_lab.popen(*argv, env=env, cwd=suite.folder, stdout=subprocess.PIPE)

    return start


def finish(lane):
    summary, _ = lane.communicate(timeout=400)
    return lane.returncode, summary


def is_task_of(suite, cwd, cmdline):
    return cwd == str(suite.folder) and "pytest" in (cmdline or ())


def test_every_gpu_is_used_and_none_is_held_twice(suite, start_lane):
    # Each test locks its GPUs, and fails if it cannot. The first four need all six GPUs at once.
    together = "await_note('pair0', 'pair1', 'one0', 'one1')"
    suite.add("a_pairs", together, gpus=2, models=["pair0", "pair1"])
    suite.add("b_singles", together, models=[f"one{n}" for n in range(6)])
    status, summary = finish(start_lane(env={"USERS_OWN": "kept", "MASTER_PORT": "31000"}))

    assert status == 0, summary
    assert summary.endswith("passed=8, failed=0, terminated=0, skipped=0\n")
    told = suite.told()
    first = [(t["host"], gpu) for t in told[:4] for gpu in t["env"]["CUDA_VISIBLE_DEVICES"].split(",")]
    assert sorted(first) == [(node, gpu) for node in NODES for gpu in "01"]
    for facts in told:
        env = facts["env"]
        assert (env["USERS_OWN"], env["SLURMD_NODENAME"]) == ("kept", facts["host"])
        assert facts["cwd"] == str(suite.folder)
        assert 31000 <= int(env["MASTER_PORT"]) < 31100
        assert {name for name in env if "RAY_" in name} <= {"RAY_USAGE_STATS_ENABLED"}
        assert "SLURM_NTASKS" not in env


def test_failure_ends_the_siblings_on_the_other_nodes_also_when_detached(slurm_lab, suite, start_lane):
    suite.add("a_fails", "await_note('x', 'y'); assert 'frames' == 'reference'", gpus=2)
    suite.add("b_siblings", "await_note('never')", gpus=2, models=["x", "y", "z"])
    status, job_id = finish(start_lane("--detach"))
    assert status == 0
    following = slurm_lab.popen("rayjobs", "jobs", "logs", "--follow", job_id.strip(), stdout=subprocess.PIPE)
    status, summary = finish(following)

    assert status == 1
    assert list(rows(summary).values()) == [("failed", "1"), *[("terminated", "-15")] * 2, ("skipped", "-")]
    assert "assert 'frames' == 'reference'" in summary
    assert sorted(facts["host"] for facts in suite.told()) == list(NODES)


def test_ctrl_c_on_the_login_node_ends_the_lane(slurm_lab, suite, start_lane):
    suite.add("a", "start_family(NOTES); be_stubborn(NOTES, 'leader')")
    lane = start_lane("--grace", 0)
    wait_until((suite.notes / "leader.json").exists, "the family")
    members = [p for p in psutil.process_iter(["cwd", "cmdline"]) if is_task_of(suite, **p.info)]
    slurm_lab.send_signal(lane, signal.SIGINT)
    status, summary = finish(lane)

    assert (status, rows(summary)["test_a.py"][0]) == (130, "terminated")
    assert len(members) >= len(MEMBERS)
    wait_for_end(members)


def test_task_of_a_lost_node_runs_again(slurm_lab, suite, start_lane):
    suite.add("a", "await_note('go')", gpus=2, models=["x", "y", "z"])
    lane = start_lane()
    (lost,) = (facts["name"] for facts in suite.await_told(3) if facts["host"] == "n3")
    slurm_lab.power_off("n3")
    suite.note("go")
    status, summary = finish(lane)

    assert status == 0, summary
    assert summary.endswith("passed=3, failed=0, terminated=0, skipped=0\n")
    assert Counter(facts["name"] for facts in suite.told()) == Counter(["x", "y", "z", lost])


def test_nothing_outlives_scancel(slurm_lab, cluster, suite, start_lane):
    own_folder = "os.chdir(NOTES / os.environ['FASTVIDEO_SSIM_MODEL_ID'])"
    suite.add("a", f"{own_folder}; start_family('.'); be_stubborn('.', 'leader')", gpus=2, models=["x", "y"])
    for model in "xy":
        (suite.notes / model).mkdir()
    lane = start_lane()
    wait_until(lambda: len(list(suite.notes.glob("*/leader.json"))) == 2, "both families")
    slurm_lab.cancel(cluster)

    assert finish(lane)[0] != 0
    wait_until(lambda: not any(map(slurm_lab.processes, NODES)), "the nodes to be empty")

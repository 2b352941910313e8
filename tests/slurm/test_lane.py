"""The lane on one three-node cluster, which the last tests first damage and then end."""

import subprocess
from collections import Counter

import pytest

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
        argv = ["rayjobs", "ssim", "run", ".", "--cluster", cluster, *arguments]
        return slurm_lab.popen(*argv, env=QUICK | (env or {}), cwd=suite.folder, stdout=subprocess.PIPE)

    return start


def finish(lane):
    summary, _ = lane.communicate(timeout=400)
    return lane.returncode, summary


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


def test_failure_ends_the_siblings_on_the_other_nodes(suite, start_lane):
    suite.add("a_fails", "await_note('x', 'y'); assert 'frames' == 'reference'", gpus=2)
    suite.add("b_siblings", "await_note('never')", gpus=2, models=["x", "y", "z"])
    status, summary = finish(start_lane())

    assert status == 1
    assert list(rows(summary).values()) == [("failed", "1"), *[("terminated", "-15")] * 2, ("skipped", "-")]
    assert "assert 'frames' == 'reference'" in summary
    assert sorted(facts["host"] for facts in suite.told()) == list(NODES)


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

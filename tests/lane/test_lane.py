"""`rayjobs ssim run` on a real Ray with four logical GPUs."""

import os
import signal
import socket
import subprocess
import sys
from xml.etree import ElementTree

import psutil
import pytest
import ray

from rayjobs.cluster.command_actor import new_command_actor
from rayjobs.process.ports import ReservedPort
from tests.lane.processes import MEMBERS, family, is_alive, wait_for_end
from tests.lane.suites import QUICK, rows
from tests.support.commands import rayjobs, start_rayjobs, wait_until

STUBBORN = "start_family(NOTES); be_stubborn(NOTES, 'leader')"
CONFTEST = """
def pytest_addoption(parser):
    parser.addoption("--ssim-reference-repo")
    for flag in ("--ssim-full-quality", "--skip-ssim-reference-download", "--ssim-bootstrap-mode"):
        parser.addoption(flag, action="store_true")
"""


@pytest.fixture
def start_lane(shared_ray, suite):
    lanes = []

    def start(*arguments, env=None):
        env = {**shared_ray.env, **QUICK, **(env or {})}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        lanes.append(
            start_rayjobs("ssim", "run", suite.folder, *arguments, env=env, cwd=suite.notes, **pipes)
        )
        return lanes[-1]

    wait_until(lambda: ray.available_resources().get("GPU") == 4, "the GPUs of earlier tests")
    yield start
    for lane in lanes:
        with lane:
            lane.kill()


@pytest.fixture
def run_lane(start_lane):
    return lambda *arguments, env=None: finish(start_lane(*arguments, env=env))


def finish(lane):
    stdout, stderr = lane.communicate(timeout=300)
    assert "Traceback" not in stderr
    return subprocess.CompletedProcess(lane.args, lane.returncode, stdout, stderr)


def test_tasks_fill_the_gpus_and_each_gets_its_own(suite, run_lane, tmp_path):
    together = "await_note('x', 'y', 'pair')"
    suite.add("split", together, models=["x", "y"])
    suite.add("pair", together, gpus=2)
    suite.add("wide", gpus=4)
    (suite.folder / "conftest.py").write_text(CONFTEST)
    options = [
        "--full-quality",
        "--reference-repo",
        "org/refs",
        "--skip-reference-download",
        "--bootstrap-mode",
    ]
    log_dir = tmp_path / "logs $HOME"
    taken = ReservedPort()
    env = {"MASTER_PORT": taken.number, "FASTVIDEO_SSIM_MODEL_ID": "stale", "USERS_OWN": "a $b"}
    with socket.create_server(("127.0.0.1", taken.number)):
        taken.release()
        result = run_lane(*options, "--log-dir", log_dir, "--", "--tb", "short", env=env)

    assert result.returncode == 0, result.stdout
    assert result.stdout.endswith(f"Logs: {log_dir}\npassed=4, failed=0, terminated=0, skipped=0\n")
    assert list(rows(result.stdout)) == [
        "test_pair.py",
        "test_split.py::x",
        "test_split.py::y",
        "test_wide.py",
    ]
    assert ["1 passed" in log.read_text() for log in log_dir.glob("*.log")] == [True] * 4
    told = {facts["name"]: facts for facts in suite.told()}
    gpus = {name: facts["env"]["CUDA_VISIBLE_DEVICES"].split(",") for name, facts in told.items()}
    assert sorted(gpus["wide"]) == sorted(gpus["x"] + gpus["y"] + gpus["pair"]) == ["0", "1", "2", "3"]
    for name, facts in told.items():
        env = facts["env"]
        assert taken.number < int(env["MASTER_PORT"]) < taken.number + 100
        assert env["MASTER_ADDR"] == "127.0.0.1"
        assert env["PYTORCH_CUDA_ALLOC_CONF"] == "expandable_segments:False"
        assert env.get("FASTVIDEO_SSIM_MODEL_ID") == (name if name in ("x", "y") else None)
        assert (env["USERS_OWN"], facts["cwd"], facts["group"]) == ("a $b", str(suite.notes), facts["pid"])
        assert [name for name in env if "RAY_" in name and name not in os.environ] == []
    argv = told["wide"]["argv"]
    assert argv[0].startswith(f"{sys.prefix}/bin/python")
    assert argv[1:5] == ["-m", "pytest", str(suite.folder / "test_wide.py"), "-vs"]
    assert " ".join(argv[6:]) == (
        "--ssim-full-quality --skip-ssim-reference-download --ssim-bootstrap-mode"
        " --ssim-reference-repo org/refs --tb short"
    )


def test_tasks_take_turns_with_the_only_port(suite, run_lane):
    suite.add("a", models=["x", "y"])
    assert run_lane(env={"MASTER_PORT": 65535}).returncode == 0
    assert [facts["env"]["MASTER_PORT"] for facts in suite.told()] == ["65535"] * 2


def test_longest_goes_first_and_durations_are_remembered(suite, run_lane, tmp_path):
    suite.add("a", models=["x", "y"])
    file = tmp_path / "durations.json"
    file.write_text('{"version": 1, "default": {"test_a.py::x": 7000, "test_a.py::y": 9000}}')
    assert run_lane("--gpus", 1, "--durations-file", file).returncode == 0
    assert [facts["name"] for facts in suite.told()] == ["y", "x"]
    plan = rayjobs("ssim", "run", suite.folder, "--list", "--durations-file", file).stdout
    assert [0 < float(line.split("last=")[1][:-1]) < 300 for line in plan.splitlines()] == [True, True]


def test_first_failure_ends_the_siblings_and_stops_new_work(suite, run_lane, tmp_path):
    suite.add(
        "a_fails", "await_note('b_polite', 'leader.json'); print('\\x1b[1m\\x00'); assert 0.5 > 0.93", gpus=2
    )
    suite.add("b_polite", "await_note('never')")
    suite.add("c_stubborn", STUBBORN)
    suite.add("d_unrun")
    result = run_lane("--grace", 3, "--junit-xml", tmp_path / "new/junit.xml")

    assert result.returncode == 1
    assert rows(result.stdout) == {
        "test_a_fails.py": ("failed", "1"),
        "test_b_polite.py": ("terminated", "-15"),
        "test_c_stubborn.py": ("terminated", "-9"),
        "test_d_unrun.py": ("skipped", "-"),
    }
    marks = ["test_d_unrun.py", "assert 0.5 > 0.93", "Logs: ", "passed=0, failed=1, terminated=2, skipped=1"]
    assert sorted(marks, key=result.stdout.index) == marks
    assert "test_b_polite_video" not in result.stdout
    assert len(suite.told()) == 3
    junit = ElementTree.parse(tmp_path / "new/junit.xml").getroot()
    assert [junit.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["4", "1", "2", "1"]
    assert junit.find("*[@name='test_a_fails.py']/testcase[failure]").get("name") == "test_a_fails_video"


def test_keep_going_tells_the_kinds_of_ending_apart(suite, run_lane):
    suite.add("a_crashes", "os.kill(os.getpid(), signal.SIGKILL)", gpus=4)
    suite.add("b_skips", "pytest.skip()")
    suite.add("c_xfails", "pytest.xfail()")
    suite.add("d_unselected")
    result = run_lane("--keep-going", "-k", "not unselected")
    assert result.returncode == 1
    assert list(rows(result.stdout).values()) == [
        ("failed", "-9"),
        ("skipped", "0"),
        ("passed", "0"),
        ("skipped", "5"),
    ]
    assert "all its tests skipped" in result.stdout


@pytest.mark.parametrize(("keyword", "exit_status"), [("first", 0), ("nothing", 1)])
def test_only_a_lane_that_selects_nothing_at_all_fails(suite, run_lane, keyword, exit_status):
    suite.add("first")
    suite.add("second")
    result = run_lane("-k", keyword)
    assert (result.returncode, "no test ran" in result.stderr) == (exit_status, bool(exit_status))


def test_timeout_is_a_failure(suite, run_lane):
    suite.add("a_hangs", "await_note('never')", gpus=4)
    suite.add("b_unrun")
    result = run_lane("--timeout", 0.5)
    assert list(rows(result.stdout).values()) == [("failed", "-15"), ("skipped", "-")]
    assert (result.returncode, "timed out after 0.5 s" in result.stdout) == (1, True)


def test_task_that_no_node_can_hold_is_refused(suite, run_lane):
    suite.add("fits")
    suite.add("wide", gpus=5)
    result = run_lane()
    assert "test_wide.py needs 5 GPUs, but the largest node has 4" in result.stderr
    assert (result.returncode, suite.told()) == (2, [])


def test_lane_works_around_and_waits_for_gpus_of_another_job(suite, start_lane):
    other = new_command_actor(1)
    (held,) = ray.get(other.place.remote()).gpus
    wait_until(lambda: ray.available_resources().get("GPU") == 3, "Ray to count the GPU as held")
    suite.add("narrow", gpus=3)
    suite.add("wide", gpus=4)
    lane = start_lane()
    assert "waiting for GPUs that other jobs hold\n" in iter(lane.stderr.readline, "")
    (narrow,) = suite.told()
    assert held not in narrow["env"]["CUDA_VISIBLE_DEVICES"].split(",")
    ray.kill(other)
    assert finish(lane).returncode == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_interrupt_gives_the_grace_and_a_second_one_ends_it(suite, start_lane, number):
    suite.add("a", STUBBORN)
    lane = start_lane("--grace", 600)
    members = family(suite.notes)
    lane.send_signal(number)
    wait_until(lambda: all((suite.notes / f"{name}.terms").exists() for name in MEMBERS), "SIGTERM")
    assert all(map(is_alive, members.values()))
    lane.send_signal(number)
    result = finish(lane)
    assert (result.returncode, rows(result.stdout)["test_a.py"][0]) == (130, "terminated")
    wait_for_end(members.values())


def test_nothing_outlives_kill_9_of_the_driver(suite, start_lane):
    suite.add("a", STUBBORN)
    lane = start_lane()
    members = family(suite.notes)
    lane.kill()
    wait_for_end(members.values())


def test_nothing_outlives_kill_9_of_an_actor_and_its_task_runs_again(suite, start_lane):
    suite.add("a", f"if not (NOTES / 'leader.json').exists(): {STUBBORN}", gpus=4)
    lane = start_lane()
    members = family(suite.notes)
    actor = next(above for above in members["leader"].parents() if above.cmdline()[0].startswith("ray::"))
    actor.kill()
    wait_for_end(members.values())
    result = finish(lane)
    assert (result.returncode, rows(result.stdout), len(suite.told())) == (
        0,
        {"test_a.py": ("passed", "0")},
        2,
    )


@pytest.mark.slow
def test_embedded_ray_gives_logical_slots_and_ctrl_c_leaves_nothing(suite):
    suite.add("a", STUBBORN, gpus=6)
    arguments = ["ssim", "run", suite.folder, "--local", "--gpus", 6, "--grace", 0]
    env = {**QUICK, "CUDA_VISIBLE_DEVICES": ""}
    with start_rayjobs(*arguments, env=env, stdout=subprocess.PIPE, start_new_session=True) as lane:
        try:
            members = family(suite.notes)
            everything = psutil.Process(lane.pid).children(recursive=True)
        finally:
            os.killpg(lane.pid, signal.SIGINT)
        assert lane.stdout.read().endswith("passed=0, failed=0, terminated=1, skipped=0\n")
    assert lane.returncode == 130
    wait_for_end([*members.values(), *everything])
    assert sorted(suite.told()[0]["env"]["CUDA_VISIBLE_DEVICES"].split(",")) == list("012345")

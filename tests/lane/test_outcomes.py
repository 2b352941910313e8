from pathlib import Path

import pytest

from rayjobs.ssim.discovery import Task
from rayjobs.ssim.durations import Durations
from rayjobs.ssim.invocation import Invocation, suite_arguments
from rayjobs.ssim.logs import Logs
from rayjobs.ssim.outcomes import MAX_LOSSES, Outcome, Results, Tally, TaskStatus, judge

A, B = Task(Path("test_a.py")), Task(Path("test_b.py"))
PASSED = Outcome(TaskStatus.PASSED, "", 0, 3.0)
FAILED = Outcome(TaskStatus.FAILED, "", 1, 1.0)
EMPTY = Outcome(TaskStatus.SKIPPED, "no test selected", 5, 1.0)


@pytest.mark.parametrize(
    ("exit_code", "tally", "filtered", "status", "note"),
    [
        (0, Tally(ran=1, skipped=3), False, "passed", ""),
        (1, Tally(ran=1), False, "failed", ""),
        (4, None, True, "failed", ""),
        (-11, None, False, "failed", "ended by a signal: Segmentation fault"),
        (0, None, False, "failed", "pytest ended without writing its report"),
        (0, Tally(skipped=2), False, "skipped", "all its tests skipped"),
        (5, Tally(skipped=1), False, "skipped", "all its tests skipped"),
        (5, Tally(), True, "skipped", "no test selected"),
        (5, Tally(), False, "failed", "no test ran"),
    ],
)
def test_judge(exit_code, tally, filtered, status, note):
    assert judge(exit_code, 2.0, tally, filtered=filtered) == Outcome(status, note, exit_code, 2.0)


@pytest.mark.parametrize(
    ("outcomes", "exit_status"),
    [
        ([PASSED, PASSED], 0),
        ([PASSED, EMPTY], 0),
        ([EMPTY, EMPTY], 1),
        ([PASSED, FAILED], 1),
        ([PASSED, Outcome(TaskStatus.TERMINATED, "", 0, 1.0)], 1),
        ([PASSED], 1),
    ],
)
def test_exit_status(outcomes, exit_status):
    results = Results([A, B])
    for task, outcome in zip([A, B], outcomes, strict=False):
        results.record(task, outcome)
    assert results.exit_status() == exit_status


@pytest.mark.parametrize(("keep_going", "reason"), [(False, "test_a.py failed"), (True, None)])
def test_first_failure_halts_unless_told_to_keep_going(keep_going, reason):
    results = Results([A, B], keep_going=keep_going)
    results.record(A, FAILED)
    results.record(B, FAILED)
    assert results.halt_reason == reason


def test_lost_task_runs_again_but_not_for_ever():
    results = Results([A, B])
    for loss in range(1, MAX_LOSSES + 1):
        assert results.halt_reason is None
        results.waiting.remove(A)
        assert results.lose(A, "its node was lost") == (loss < MAX_LOSSES)
    assert results.outcomes()[A].status is TaskStatus.FAILED


def test_durations_are_those_of_the_last_pass_in_the_same_tier(tmp_path):
    Durations(tmp_path).remember({A: PASSED, B: FAILED})
    Durations(tmp_path, full_quality=True).remember({B: PASSED})
    Durations(tmp_path).remember({A: FAILED})
    assert Durations(tmp_path).read() == {"test_a.py": 3.0}
    assert Durations(tmp_path, full_quality=True).read() == {"test_b.py": 3.0}
    assert Durations(tmp_path / "other").read() == {}


@pytest.mark.parametrize(
    "damage", ['{"vers', "[]", '{"version": 1, "default": {"test_b.py": NaN, "c": "1"}}']
)
def test_damaged_durations_are_forgotten(tmp_path, damage):
    durations = Durations(tmp_path)
    durations.remember({})
    durations.file.write_text(damage)
    durations.remember({A: PASSED})
    assert durations.read() == {"test_a.py": 3.0}


@pytest.mark.parametrize(("first", "last"), [(30000, 30099), (65500, 65535)])
def test_any_number_of_tasks_stay_within_the_inherited_ports(first, last):
    invocation = Invocation([], {"MASTER_PORT": str(first)}, Path())
    assert all(sorted(invocation.ports(turn)) == list(range(first, last + 1)) for turn in range(250))


def test_model_variable_is_a_setting_and_master_addr_is_inherited():
    invocation = Invocation([], {"MODEL": "stale", "MASTER_ADDR": "node7"}, Path(), "MODEL")
    split = Task(A.file, model="x")
    logs = Logs([A, split])
    assert "MODEL" not in invocation.command(A, 1, logs).env
    env = invocation.command(split, 1, logs).env
    assert (env["MODEL"], env["MASTER_ADDR"], env.get("FASTVIDEO_SSIM_MODEL_ID")) == ("x", "node7", None)


def test_local_reference_folder_cannot_be_taken_for_tests(tmp_path):
    assert suite_arguments(reference_repo=str(tmp_path)) == [f"--ssim-reference-repo={tmp_path}"]


def test_every_task_has_its_own_log_inside_the_folder(tmp_path):
    tasks = [Task(A.file, model=model) for model in ("a/b", "a_b", "../../x", "é" * 400, "x" * 400)]
    logs = Logs(tasks, tmp_path)
    for task in tasks:
        logs.log(task).touch()
    assert len(list(tmp_path.iterdir())) == len(tasks)

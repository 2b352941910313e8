import math
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from rayjobs.ssim.discovery import Task
from rayjobs.ssim.packing import GpuNode, Hold, expected_durations, longest_first, pack


def suite_of(**shapes):
    """Expected seconds by task, from NAME=(gpus, seconds)."""
    return {Task(Path(name), gpus): seconds for name, (gpus, seconds) in shapes.items()}


def started(nodes, **shapes):
    expected_s = suite_of(**shapes)
    return [(task.name, node) for task, node in pack(expected_s, nodes, expected_s)]


def simulate(expected_s, sizes):
    """Each task's start and node, if every task takes as long as expected."""
    now, schedule = 0, {}
    while len(schedule) < len(expected_s):
        nodes = {name: GpuNode(name, gpus) for name, gpus in sizes.items()}
        for task, (start, node) in schedule.items():
            if start + expected_s[task] > now:
                nodes[node].holds.append(Hold(start + expected_s[task] - now, task.gpus))
        waiting = [task for task in expected_s if task not in schedule]
        schedule |= {task: (now, node) for task, node in pack(waiting, list(nodes.values()), expected_s)}
        now = min(end for task, (start, _) in schedule.items() if (end := start + expected_s[task]) > now)
    return schedule


def test_longest_starts_first():
    assert started([GpuNode("n", 2)], a=(1, 5), b=(1, 50), c=(1, 20)) == [("b", "n"), ("c", "n")]


def test_new_tasks_count_as_long_and_the_widest_of_equals_goes_first():
    tasks = list(suite_of(short=(4, 0), long=(1, 0), new=(2, 0)))
    expected_s = expected_durations(tasks, {"short": 5, "long": 50, "gone": 500})
    assert list(expected_s.values()) == [5, 50, 50]
    assert [task.name for task in longest_first(tasks, expected_s)] == ["new", "long", "short"]


def test_narrow_task_leaves_whole_nodes_to_wide_ones():
    nodes = [GpuNode("empty", 4), GpuNode("busy", 4, [Hold(10, 3)])]
    assert started(nodes, narrow=(1, 9), wide=(4, 8)) == [("narrow", "busy"), ("wide", "empty")]


def test_only_tasks_that_end_in_time_fill_a_reserved_node():
    nodes = [GpuNode("n", 4, [Hold(10, 2)])]
    assert started(nodes, wide=(4, 60), late=(1, 11), quick=(1, 10)) == [("quick", "n")]


def test_gpus_that_the_waiting_task_will_not_need_are_used():
    nodes = [GpuNode("n", 4, [Hold(10, 2)])]
    assert started(nodes, wide=(3, 60), a=(1, 50), b=(1, 50)) == [("a", "n")]


def test_overdue_task_does_not_let_narrow_ones_starve_a_wide_one():
    assert started([GpuNode("n", 4, [Hold(0, 1)])], wide=(4, 60), quick=(1, 1)) == []


def test_only_the_node_that_is_free_soonest_is_reserved():
    nodes = [GpuNode("soon", 4, [Hold(5, 3)]), GpuNode("late", 4, [Hold(9, 2)])]
    assert started(nodes, wide=(4, 60), narrow=(1, 50)) == [("narrow", "late")]


def test_node_that_another_job_blocks_is_not_reserved():
    assert started([GpuNode("n", 4, [Hold(math.inf, 1)])], wide=(4, 60), narrow=(1, 50)) == [("narrow", "n")]


def test_first_run_of_a_mixed_suite_leaves_no_gpu_idle():
    tasks = suite_of(a=(1, 0), b=(1, 0), c=(4, 0), d=(2, 0), e=(3, 0), f=(1, 0))
    expected_s = expected_durations(list(tasks), {})
    assert len({start for start, _ in simulate(expected_s, {"n": 4}).values()}) == 3


@given(
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 30)), min_size=1, max_size=20),
    st.lists(st.integers(0, 8), max_size=3),
)
def test_no_node_is_overfull_and_no_task_is_delayed_by_shorter_ones_once_it_is_next(shapes, other_sizes):
    expected_s = suite_of(**{f"t{n}": shape for n, shape in enumerate(shapes)})
    sizes = {f"n{n}": gpus for n, gpus in enumerate([4, *other_sizes])}
    schedule = simulate(expected_s, sizes)
    for now, node in schedule.values():
        there = [
            t for t, (start, n) in schedule.items() if n == node and start <= now < start + expected_s[t]
        ]
        assert sum(task.gpus for task in there) <= sizes[node]
    next_since = 0
    for task in longest_first(expected_s, expected_s):
        ends = [start + expected_s[t] for t, (start, _) in schedule.items() if start <= next_since]
        assert schedule[task][0] <= max(ends)
        next_since = max(next_since, schedule[task][0])

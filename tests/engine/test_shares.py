"""Actors on CPU nodes of any size."""

import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayjobs import hardware
from rayjobs.engine.actors.shares import Node, cpu_share
from rayjobs.engine.scheduling.segments import CpuPace

GB = 10**9


def node_with(cores, memory_gb, sockets=1):
    numa_nodes = tuple(tuple(range(socket, cores, sockets)) for socket in range(sockets))
    return Node("id", "n1", cores, 0, memory_gb * GB, numa_nodes)


def actor_bytes(threads):
    return 2 * GB + threads * GB // 10


@pytest.mark.parametrize(
    ("cores", "memory_gb", "sockets", "actors", "threads"),
    [(2, 16, 1, 2, 1), (32, 256, 1, 32, 1), (32, 24, 1, 8, 4), (128, 512, 2, 32, 4), (8, 1, 1, 1, 8)],
)
def test_actors_fit_the_cores_and_the_memory(cores, memory_gb, sockets, actors, threads):
    assert cpu_share(node_with(cores, memory_gb, sockets), actor_bytes)[:2] == (actors, threads)


def test_a_class_of_unknown_size_gets_at_most_8_actors():
    assert cpu_share(node_with(64, 512), lambda _: None)[:2] == (8, 8)


def test_each_actor_keeps_to_one_numa_node():
    node = node_with(96, 512, sockets=2)
    share = cpu_share(node, actor_bytes)
    assert share.actors * share.threads == 96
    assert [share.places.count(cpus) for cpus in node.numa_nodes] == [share.actors / 2] * 2


@given(cores=st.integers(1, 256), gb_a_core=st.integers(1, 8), sockets=st.sampled_from([1, 2, 4, 8]))
def test_few_cores_are_idle_and_nothing_is_overbooked(cores, gb_a_core, sockets):
    node = node_with(cores, cores * gb_a_core, min(sockets, cores))
    actors, threads, _, _, places = cpu_share(node, actor_bytes)
    assert 0.75 * cores <= actors * threads <= cores
    assert actors == 1 or actors * actor_bytes(threads) < node.memory_bytes
    assert all(places.count(cpus) * threads <= len(cpus) for cpus in places)


def test_numa_nodes_hold_only_the_cpus_that_we_may_use(tmp_path, monkeypatch):
    for node, cpus in {0: (0, 1, 4), 1: (2, 3), 2: (5,)}.items():
        for name in (*(f"cpu{cpu}" for cpu in cpus), "cpulist", "cpumap"):
            (tmp_path / f"sys/devices/system/node/node{node}" / name).mkdir(parents=True)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {1, 2, 3, 4})
    assert hardware.numa_nodes(tmp_path) == ((1, 4), (2, 3))


def test_threads_that_already_run_are_kept_there_too():
    cpu = max(os.sched_getaffinity(0))
    code = (
        "import os, concurrent.futures as futures, rayjobs.hardware as hardware\n"
        "pool = futures.ThreadPoolExecutor(1); pool.submit(int).result()\n"
        f"hardware.keep_to(({cpu},)); print(pool.submit(os.sched_getaffinity, 0).result())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{{{cpu}}}\n"


def test_a_cpu_actor_beside_gpus_gets_a_minute_of_work_and_none_at_the_end():
    pace = CpuPace()
    pace.add(on_gpu=False, frames=20, busy_s=10)
    pace.add(on_gpu=True, frames=2000, busy_s=10)
    assert pace.length(frames_left=4 * 200 * 61, gpu_actors=4) == 120
    assert pace.length(frames_left=4 * 200 * 59, gpu_actors=4) == 0
    assert pace.length(frames_left=1, gpu_actors=0) == 120

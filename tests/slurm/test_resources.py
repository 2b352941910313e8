import os

import psutil
import pytest

from rayjobs import hardware
from rayjobs.slurm.allocation import expand_counts
from rayjobs.slurm.queries import duration_s


@pytest.fixture(autouse=True)
def large_machine(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    for name in [name for name in os.environ if name.startswith(("SLURM_", "CUDA_"))]:
        monkeypatch.delenv(name)


def machine(root, cgroup, files):
    paths = {"proc/self/cgroup": cgroup} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in paths.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


@pytest.mark.parametrize(
    ("cgroup", "files", "expected"),
    [
        ("0::/", {}, 64),
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        (
            "3:cpu,cpuacct:/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_the_tightest_cgroup_limits_the_cpus(tmp_path, cgroup, files, expected):
    assert hardware.allowed_cpus(machine(tmp_path, cgroup, files)) == expected


def test_slurm_limits_cpus_and_memory_where_it_sets_no_cgroup(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "6")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")

    assert (hardware.allowed_cpus(tmp_path), hardware.allowed_memory_bytes(tmp_path)) == (6, 600 * 2**20)


def test_a_cgroup_limits_memory_and_slurms_zero_does_not(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")

    assert hardware.allowed_memory_bytes(tmp_path) == psutil.virtual_memory().total
    assert hardware.allowed_memory_bytes(machine(tmp_path, "0::/a", {"a/memory.max": "1000000"})) == 10**6


@pytest.mark.parametrize(
    ("named", "expected"),
    [
        ("2, 0", ["2", "0"]),
        ("GPU-8932f937-d72c,MIG-GPU-1/1/0", ["GPU-8932f937-d72c", "MIG-GPU-1/1/0"]),
        ("1,-1,2", ["1"]),
        ("NoDevFiles", []),
        ("", []),
    ],
)
def test_gpus_are_read_as_cuda_reads_them(monkeypatch, named, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", named)

    assert hardware.visible_gpus() == expected


def test_a_slurm_job_that_was_granted_no_gpu_takes_none_of_the_nodes(monkeypatch):
    monkeypatch.setattr(hardware, "_installed_gpu_count", lambda: 2)
    assert hardware.visible_gpus() == ["0", "1"]

    monkeypatch.setenv("SLURM_JOB_ID", "1")
    assert hardware.visible_gpus() == []


def test_slurms_counts_and_times():
    assert expand_counts("8(x2),4,16(x3)") == [8, 8, 4, 16, 16, 16]
    times = ("0:07", "01:02:03", "2-00:00:01", "UNLIMITED")
    assert [duration_s(text) for text in times] == [7, 3723, 172801, float("inf")]

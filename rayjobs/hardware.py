"""What this process may really use. Left alone, Ray would size itself to the whole machine."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import psutil

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_GPU_ID = re.compile(r"\d+|(GPU|MIG)-\S+")

Cpus = tuple[int, ...]


class Machine(NamedTuple):
    cores: int
    memory_bytes: int
    numa_nodes: tuple[Cpus, ...] = ()
    has_bf16: bool = False


def this_machine() -> Machine:
    return Machine(allowed_cpus(), allowed_memory_bytes(), numa_nodes(), has_bf16())


def numa_nodes(root: Path = Path("/")) -> tuple[Cpus, ...]:
    """The CPUs of each that this process may run on."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
    nodes = (
        sorted(allowed & {int(cpu.name[3:]) for cpu in node.glob("cpu[0-9]*")})
        for node in sorted(root.glob("sys/devices/system/node/node[0-9]*"))
    )
    return tuple(tuple(cpus) for cpus in nodes if cpus)


def keep_to(cpus: Cpus) -> None:
    """Every thread of this process, so that the memory which it goes on to take is near them."""
    for thread in psutil.Process().threads():
        with suppress(OSError):  # It has ended, or the CPUs have been taken away.
            os.sched_setaffinity(thread.id, cpus)


def has_bf16(root: Path = Path("/")) -> bool:
    with suppress(OSError):
        return bool(re.search(r"\b(avx512|amx)_bf16\b", (root / "proc/cpuinfo").read_text()))
    return False


def allowed_cpus(root: Path = Path("/")) -> int:
    """The least of the CPU affinity, the cgroup's quota and Slurm's grant on this node."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = [affinity, *_slurm_numbers("SLURM_CPUS_ON_NODE")]
    for group in _cgroups(root, "cpu"):
        version_1 = [*_numbers(group / "cpu.cfs_quota_us"), *_numbers(group / "cpu.cfs_period_us")]
        for quota_and_period in (_numbers(group / "cpu.max"), version_1):
            if len(quota_and_period) == 2:
                limits.append(math.ceil(quota_and_period[0] / quota_and_period[1]))
    return min(limits)


def allowed_memory_bytes(root: Path = Path("/")) -> int:
    """The least of the machine's memory, the cgroup's limit and Slurm's grant on this node."""
    limits = [psutil.virtual_memory().total]
    for group in _cgroups(root, "memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min([*limits, granted_memory_bytes() or limits[0]])


def granted_memory_bytes() -> int | None:
    """Slurm's grant on this node, if it set a limit."""
    per_cpu, cpus = _slurm_numbers("SLURM_MEM_PER_CPU"), _slurm_numbers("SLURM_CPUS_ON_NODE")
    mebibytes = _slurm_numbers("SLURM_MEM_PER_NODE") or [each * count for each in per_cpu for count in cpus]
    return mebibytes[0] * 2**20 if mebibytes else None


def named_gpus() -> list[str] | None:
    """Those in CUDA_VISIBLE_DEVICES, or None if it is not set."""
    named = os.environ.get(VISIBLE_GPUS)
    # CUDA stops at the first entry that it can't read, such as -1 or Slurm's NoDevFiles.
    return None if named is None else list(takewhile(_GPU_ID.fullmatch, map(str.strip, named.split(","))))


def visible_gpus() -> list[str]:
    """The GPUs that this process may use."""
    if (named := named_gpus()) is not None:
        return named
    if "SLURM_JOB_ID" in os.environ:
        return []  # Slurm names the GPUs that it grants. The node's others belong to other jobs.
    return [str(index) for index in range(_installed_gpu_count())]


def _installed_gpu_count() -> int:
    import pynvml

    try:
        pynvml.nvmlInit()
        count = int(pynvml.nvmlDeviceGetCount())
        pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return 0
    return count


def _slurm_numbers(variable: str) -> list[int]:
    return _positive_numbers(os.environ.get(variable, ""))


def _numbers(path: Path) -> list[int]:
    try:
        return _positive_numbers(path.read_text())
    except OSError:
        return []


def _positive_numbers(text: str) -> list[int]:
    """Leaves out "max", -1 and 0, which all mean that there is no limit."""
    return [int(word) for word in text.split() if word.isdecimal() and int(word)]


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, since a limit on any of them binds."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(group.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / part for part in (own, *own.parents))

"""`--start-on-idle`: waiting until nobody has used the GPUs for a while."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pynvml

from rayjobs.console import say
from rayjobs.errors import UsageError
from rayjobs.hardware import visible_gpus

_MAX_INTERVAL_S = 5.0


@dataclass(frozen=True)
class Idleness:
    max_mib: float
    minutes: float


def wait_until_idle(idleness: Idleness, devices: str | None = None) -> None:
    """`devices` counts within CUDA_VISIBLE_DEVICES, as the training script will. None is all of those."""
    try:
        pynvml.nvmlInit()
        try:
            _watch([_handle(gpu) for gpu in _own_gpus(devices)], idleness)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise UsageError(f"--start-on-idle cannot read the GPUs through NVML: {error}") from None


def _watch(handles: Sequence[Any], idleness: Idleness) -> None:
    needed_s = 60 * idleness.minutes
    say(f"Waiting until the GPUs have held at most {idleness.max_mib:g} MiB for {idleness.minutes:g} min")
    idle_since = None
    while True:
        if max(map(_used_bytes, handles)) > idleness.max_mib * 2**20:
            idle_since = None
        elif idle_since is None:
            idle_since = time.monotonic()
        if idle_since is not None and time.monotonic() - idle_since >= needed_s:
            return
        time.sleep(min(max(needed_s / 10, 0.1), _MAX_INTERVAL_S))


def _own_gpus(devices: str | None) -> list[str]:
    visible = visible_gpus()
    if not visible:
        raise UsageError("--start-on-idle: no GPU is visible; see CUDA_VISIBLE_DEVICES")
    # --devices is the training script's to read, and may also be "auto" or "-1".
    indices = [word.strip() for word in (devices or "").strip("[]").split(",") if word.strip()]
    if not indices or not all(index.isdecimal() for index in indices):
        return visible
    if max(map(int, indices)) >= len(visible):
        raise UsageError(
            f"--start-on-idle cannot watch --devices {devices}: {len(visible)} GPU(s) are visible"
        )
    return [visible[int(index)] for index in indices]


def _handle(gpu: str) -> Any:
    if gpu.isdecimal():
        return pynvml.nvmlDeviceGetHandleByIndex(int(gpu))
    # CUDA takes the start of a UUID, and NVML only the whole.
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    matches = [handle for handle in handles if pynvml.nvmlDeviceGetUUID(handle).startswith(gpu)]
    return matches[0] if matches else pynvml.nvmlDeviceGetHandleByUUID(gpu)


def _used_bytes(handle: Any) -> int:
    # The older call counts what the driver reserves for itself, so by that no GPU would ever be idle.
    try:
        return int(pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2).used)
    except pynvml.NVMLError_FunctionNotFound:
        return int(pynvml.nvmlDeviceGetMemoryInfo(handle).used)

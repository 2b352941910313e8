"""NVML needs a driver, so these put a machine with three GPUs, and its clock, in its place."""

from types import SimpleNamespace

import pynvml
import pytest

from rayjobs.errors import UsageError
from rayjobs.experiments.queue import idle
from rayjobs.experiments.queue.idle import Idleness, wait_until_idle

BUSY_MINUTES = [[(0, 100)], [(0, 5), (20, 25)], []]
RESERVED_MIB = 400


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now_s=0.0)
    clock.monotonic = lambda: clock.now_s
    clock.sleep = lambda seconds: setattr(clock, "now_s", clock.now_s + seconds)

    def memory(gpu, version=None):
        busy = any(start <= clock.now_s / 60 < end for start, end in BUSY_MINUTES[gpu])
        return SimpleNamespace(used=((11 if busy else 10) + (0 if version else RESERVED_MIB)) * 2**20)

    monkeypatch.setattr(idle, "time", clock)
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlShutdown", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: len(BUSY_MINUTES))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: index)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUUID", lambda gpu: f"GPU-{'abc'[gpu] * 8}")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", memory)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return clock


@pytest.mark.parametrize(
    ("visible", "devices", "minutes"),
    [(None, "2", 30), (None, "1,2", 55), (None, "auto", 130), ("2,1", "0", 30), ("GPU-bb,2", None, 55)],
)
def test_it_starts_after_half_an_hour_without_use_of_its_own_gpus(
    clock, monkeypatch, visible, devices, minutes
):
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    wait_until_idle(Idleness(max_mib=10, minutes=30), devices)
    assert clock.now_s == minutes * 60


@pytest.mark.parametrize(("visible", "devices"), [("", "0"), ("NoDevFiles", None), ("2", "1")])
def test_gpus_that_it_cannot_see_are_an_error(clock, monkeypatch, visible, devices):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(UsageError, match="visible"):
        wait_until_idle(Idleness(10, 30), devices)


def test_a_missing_driver_is_an_error(monkeypatch):
    def refuse():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", refuse)
    with pytest.raises(UsageError, match="through NVML"):
        wait_until_idle(Idleness(10, 30))

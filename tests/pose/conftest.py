import pytest

from tests.support.simulated_gpu import SimulatedGpu


@pytest.fixture
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYJOBS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def gpu(monkeypatch, private_cache):
    return SimulatedGpu(monkeypatch)

"""The `slurm_lab` fixture. Its class needs no pytest run, and benchmarks use it too."""

import tempfile

import pytest

from tests.support.commands import require
from tests.support.slurm_lab import SlurmLab, why_unavailable


@pytest.fixture(scope="session")
def slurm_lab():
    reason = why_unavailable()
    require(reason is None, reason)
    # Slurm puts sockets in its folder, so the path must be short.
    with tempfile.TemporaryDirectory(prefix="lab-", dir="/tmp") as folder, SlurmLab(folder) as lab:
        yield lab


@pytest.fixture(autouse=True)
def _idle_lab_for_the_next_test(request):
    """A test's jobs end with it. Those of a class's or a module's fixture are that fixture's to end."""
    lab = request.getfixturevalue("slurm_lab") if "slurm_lab" in request.fixturenames else None
    earlier = lab.queued_jobs() if lab else []
    yield
    if lab:
        lab.reset(keep=earlier)

"""The `slurm_lab` fixture. Its class needs no pytest run, and benchmarks use it too."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.commands import require
from tests.support.slurm_lab import NODES, SlurmLab, why_unavailable


@contextmanager
def new_lab(**options):
    reason = why_unavailable()
    require(reason is None, reason)
    # Slurm puts sockets in its folder, so the path must be short.
    with tempfile.TemporaryDirectory(prefix="lab-", dir="/tmp") as folder, SlurmLab(folder, **options) as lab:
        yield lab


@pytest.fixture(scope="session")
def slurm_lab():
    with new_lab() as lab:
        yield lab


@pytest.fixture(autouse=True)
def _idle_lab_for_the_next_test(request):
    """A test's jobs end with it. Those of a class's or a module's fixture are that fixture's to end."""
    lab = request.getfixturevalue("slurm_lab") if "slurm_lab" in request.fixturenames else None
    earlier = lab.queued_jobs() if lab else []
    if lab and not earlier:
        _forget_earlier_tests(lab)
    yield
    if lab:
        lab.reset(keep=earlier)
    if lab and not earlier:
        _forget_earlier_tests(lab)


def _forget_earlier_tests(lab):
    """Power cuts, and programs such as torchrun, leave files that the next test must not answer for."""
    published = Path(os.environ["RAYJOBS_HOME"]).glob("clusters/*")
    for path in [*published, *(path for node in NODES for path in lab.temporary_files(node))]:
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)

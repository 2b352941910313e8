"""Here `tmp_path` lies on NFS, and each host of `slurm_lab` sees it through a client of its own."""

import tempfile
from pathlib import Path

import pytest

from tests.support.commands import require
from tests.support.nfs.lab import NfsLab, why_unavailable
from tests.support.slurm import new_lab


@pytest.fixture(scope="module")
def nfs():
    reason = why_unavailable()
    require(reason is None, reason)
    with tempfile.TemporaryDirectory(prefix="nfs-", dir="/tmp") as folder, NfsLab(folder) as lab:
        yield lab


@pytest.fixture
def tmp_path(nfs):
    return Path(tempfile.mkdtemp(dir=nfs.share))


@pytest.fixture(scope="module")
def lab_on_nfs(nfs):
    with new_lab(nfs=nfs) as lab:
        yield lab


@pytest.fixture
def slurm_lab(lab_on_nfs, nfs, monkeypatch):
    """With a new home folder, in which RAYJOBS_HOME does not exist yet."""
    lab_on_nfs.home = Path(tempfile.mkdtemp(dir=nfs.share))
    monkeypatch.setenv("RAYJOBS_HOME", str(lab_on_nfs.home / ".rayjobs"))
    return lab_on_nfs

"""Two users of one dataset."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.commands import require

pytestmark = pytest.mark.slow
GROUP = 4100
# Python itself may be closed to other users, so root imports all that is needed, by doing the work once.
WORK = """
import os, pathlib, sys, tempfile
from benchmarks.storage.storage_sweep import run
from rayjobs.engine.state.journal import Journal
from rayjobs.engine.state.failures import FailureRecord, write_failure
from rayjobs.engine.state.plans import Plan
from rayjobs.engine.state.workspace import Workspace
from rayjobs.storage.leases import Leases
from rayjobs.storage.writing import make_folder
from tests.support.poses import store

def work(dataset):
    with Leases(dataset / ".rayjobs") as leases:
        assert leases.acquire("clip")
        Plan(dataset, ["clip"]).record_missing(1, {"not found": ["other"]})
        Journal(dataset).append("started")
        write_failure(dataset, "bad", FailureRecord("1"))
        make_folder(Workspace(dataset, "unfinished").folder)
        tempfile.mkstemp(dir=Workspace(dataset, "unfinished").folder)
        (store(dataset, "clip") / "npz/.complete").write_text("damaged")
    return [run([*command, dataset]) for command in (["verify", "--repair"], ["status"], ["report"])]

dataset, user, group, umask = pathlib.Path(sys.argv[1]), *map(int, sys.argv[2:])
with tempfile.TemporaryDirectory() as folder:
    work(pathlib.Path(folder))
os.setgroups([group]), os.setgid(user), os.setuid(user), os.umask(umask)
ends = run(["verify", dataset]) if umask == 0o777 else work(dataset)
print(ends)
sys.exit(umask != 0o777 and [status for status, _ in ends] != [1, 0, 0])
"""


@pytest.fixture
def dataset():
    require(os.getuid() == 0, "changing user needs root")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chown(folder, 0, GROUP)
        Path(folder).chmod(0o775)
        yield Path(folder)


def work_as(user, dataset, umask):
    command = [sys.executable, "-c", WORK, dataset, *map(str, (user, GROUP, umask))]
    done = subprocess.run(command, capture_output=True, text=True, env={"HOME": dataset})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("umask", [0o002, 0o022], ids=oct)
def test_each_can_take_over_what_the_other_left(dataset, umask):
    for user in (4001, 4002, 4001):
        assert "1 video marked for the next extraction" in work_as(user, dataset, umask)


def test_the_permissions_that_are_missing_are_named(dataset):
    work_as(4001, dataset, 0o022)
    subprocess.run(["chmod", "-R", "go-rwx", dataset / "clip"], check=True)
    said = work_as(4002, dataset, 0o777)
    assert "Permission denied" in said and "chmod -R g+rwX" in said and "umask 002" in said

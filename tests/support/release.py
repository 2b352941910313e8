"""Earlier releases, taken from git."""

import subprocess
import sys
from pathlib import Path

import av
import pytest

RELEASE = "93c6b76"
SECOND_RELEASE = "faa2990"
WHAT_IT_NEEDS = f"{RELEASE} needs the repository's history, and PyAV 18"


def unpack_release(folder, release=RELEASE):
    """The variables under which `rayjobs` is that release, outside the checkout. None if it can't run."""
    command = ["git", "archive", release, "rayjobs"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode or (release == RELEASE and not av.__version__.startswith("18.")):
        return None
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    where = [sys.executable, "-P", "-c", "import rayjobs; print(rayjobs.__file__)"]
    assert subprocess.check_output(where, env={"PYTHONPATH": folder}, text=True).startswith(str(folder))
    return {"PYTHONPATH": str(folder)}


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release")) or pytest.skip(WHAT_IT_NEEDS)


@pytest.fixture(scope="session")
def second_release(tmp_path_factory):
    variables = unpack_release(tmp_path_factory.mktemp("release"), SECOND_RELEASE)
    return variables or pytest.skip(f"{SECOND_RELEASE} needs the repository's history")

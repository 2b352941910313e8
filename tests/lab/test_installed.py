"""rayjobs installed from a wheel, outside the checkout."""

import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.support.corpora import QUICK, make_corpus, results
from tests.support.slurm_lab import SYSTEM_PATH

ROOT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--quiet")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", "--no-deps", "--no-build-isolation", "-w", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_whole_package_and_its_licence(wheel):
    files = (path for path in (ROOT / "rayjobs").rglob("*") if path.is_file() and path.suffix != ".pyc")
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {name for name in names if ".dist-info" not in name} == {
        str(path.relative_to(ROOT)) for path in files
    }
    assert "rayjobs/py.typed" in names and any(name.endswith("/LICENSE") for name in names)


def test_an_installed_wheel_starts_a_cluster_and_extracts_on_it(slurm_lab, tmp_path, wheel, marker_model):
    python = tmp_path / "env/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    subprocess.run([*PIP, "--python", python, "install", "--no-deps", wheel], check=True)
    # It borrows our dependencies. A folder named in a .pth file does not bring our link to the checkout.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    make_corpus(tmp_path, a=5)
    as_user = {
        "cwd": tmp_path,
        "env": {"PATH": f"{python.parent}:{SYSTEM_PATH}"},
    }

    assert slurm_lab.output("python", "-c", "import rayjobs; print(rayjobs.__file__)", **as_user).startswith(
        str(packages)
    )
    cluster = slurm_lab.output("rayjobs", "cluster", "up", "--gpus", 0, "--cpus", 1, **as_user)
    done = slurm_lab.run("rayjobs", "extract", "manifest.txt", "--model", marker_model, *QUICK, **as_user)

    assert done.returncode == 0 and f"to cluster {cluster}" in done.stderr, done.stderr
    assert list(results(tmp_path / "dataset")) == ["a"]
    assert any(
        str(python) in process.cmdline()
        for process in slurm_lab.processes(slurm_lab.job(cluster)["BatchHost"])
    )

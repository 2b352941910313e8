"""A machine whose home folder is missing or read-only, as in a container."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support.commands import RAYJOBS, require
from tests.support.corpora import make_corpus, results
from tests.support.simulated_gpu import ON_A_SIMULATED_GPU

# As a user whom /etc/passwd does not know, and to whom the folder in $0 is read-only.
IN_A_CONTAINER = 'mount --bind -o ro "$0" "$0" && exec unshare --user --map-user=54321 "$@"'
START_A_GPU = """
import os
from rayjobs.device import DeviceError, Gpu
try:
    Gpu()
except DeviceError:
    pass
import cupy
print(os.environ["CUPY_CACHE_DIR"])
"""


@pytest.fixture
def run(tmp_path):
    can_mount = subprocess.run(["unshare", "--map-root-user", "--mount", "true"], capture_output=True)
    require(can_mount.returncode == 0, "needs the right to make namespaces")
    for name in ("homes/ada", "tmp"):
        (tmp_path / name).mkdir(parents=True)

    def run_with_home(home, *command, **variables):
        ours = ("HOME", "RAYJOBS_HOME", "RAYJOBS_CONFIG", "RAYJOBS_CACHE", "XDG_", "CUPY_", "CUDA_CACHE_")
        env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        env |= {"TMPDIR": str(tmp_path / "tmp"), **variables}
        env |= {"HOME": str(tmp_path / "homes" / home)} if home else {}
        container = ["unshare", "--map-root-user", "--mount", "sh", "-c", IN_A_CONTAINER, tmp_path / "homes"]
        done = subprocess.run([*container, *command], env=env, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    return run_with_home


@pytest.mark.slow
def test_the_gpu_path_gives_the_same_poses_whatever_the_home(run, tmp_path, marker_model):
    make_corpus(tmp_path, clip=4)
    extract = (RAYJOBS, "extract", "manifest.txt", "--local", "--fast", f"--model={marker_model}")
    run("ada", *extract, "--out=calm", **ON_A_SIMULATED_GPU, RAYJOBS_CACHE=str(tmp_path / "cache"))

    for name, home in (("read-only", "ada"), ("missing", "nobody"), ("unset", None)):
        done = run(home, *extract, f"--out={name}", **ON_A_SIMULATED_GPU)
        assert "on 1 GPU" in done.stdout and "keeps its own input shape" not in done.stderr
        assert results(tmp_path / name) == results(tmp_path / "calm") != {}


@pytest.mark.skipif(not find_spec("cupy"), reason="CuPy is not installed")
def test_the_real_cupy_keeps_its_kernels_under_our_cache(run, tmp_path):
    with_cache = run("ada", sys.executable, "-c", START_A_GPU, RAYJOBS_CACHE=str(tmp_path / "cache"))
    without = run("ada", sys.executable, "-c", START_A_GPU)

    assert with_cache.stdout.startswith(f"{tmp_path}/cache/cupy/")
    assert without.stdout.startswith(f"{tmp_path}/tmp/rayjobs-cache-54321/cupy/")

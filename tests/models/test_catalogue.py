import hashlib
import json
import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from rayjobs.errors import RayjobsError, UsageError
from rayjobs.models import cache
from rayjobs.models.catalogue import resolve
from rayjobs.models.wheels import Wheel, read_members
from rayjobs.storage import leases
from tests.support.commands import rayjobs


@pytest.mark.parametrize("names", [("detector.onnx", "pose.onnx"), ("yolox_l.onnx", "dw-ll_ucoco_384.onnx")])
def test_a_folder_s_pair_is_found_under_either_names(tmp_path, names):
    for name in names:
        (tmp_path / name).write_text(name)
    model = resolve(str(tmp_path))
    assert model.family == "dwpose"
    assert model.files == {"detector": tmp_path / names[0], "pose": tmp_path / names[1]}
    assert model.hashes["pose"] == hashlib.sha256(names[1].encode()).hexdigest()


@pytest.mark.parametrize(
    ("typed", "pose", "cause"),
    [
        ("holistik", None, "did you mean 'holistic'"),
        ("", None, "neither a model's name nor a folder"),
        ("~no-such-user/pair", None, "neither a model's name nor a folder"),
        ("pair/detector.onnx", None, "not a file"),
        ("pair", None, "no pose network; expected dw-ll_ucoco_384.onnx or pose.onnx"),
        ("pair", "", "pose.onnx: the file is empty"),
        ("pair", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_a_wrong_model_is_explained(tmp_path, monkeypatch, typed, pose, cause):
    monkeypatch.chdir(tmp_path)
    Path("pair").mkdir()
    Path("pair/detector.onnx").write_text("network")
    if pose is not None:
        Path("pair/pose.onnx").write_text(pose)
    with pytest.raises(UsageError, match=cause):
        resolve(typed)


def test_pull_suggests_a_name():
    done = rayjobs("models", "pull", "dwpos")
    assert done.returncode == 2
    assert "did you mean 'dwpose'" in done.stderr


def test_a_cache_that_cannot_be_written_names_its_variable(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RAYJOBS_CACHE", str(tmp_path / "file"))
    with pytest.raises(RayjobsError, match="RAYJOBS_CACHE"):
        resolve("holistic")


CLAIM_AND_DIE = """
import os, sys, pathlib
from rayjobs.models.cache import fill_once
fill_once(pathlib.Path(sys.argv[1]), lambda: False, lambda: os._exit(0))
"""


def test_the_claim_of_a_host_that_went_silent_is_taken_over(tmp_path, monkeypatch):
    folder = tmp_path / "model"
    subprocess.run([sys.executable, "-c", CLAIM_AND_DIE, folder], check=True)
    (holder,) = tmp_path.glob(".leases-*/holders/*")
    holder.write_text(json.dumps({"version": 1, "pid_space": "elsewhere", "pid": 1, "started": 1}))
    monkeypatch.setattr(cache, "LEASE_S", 0.2)
    cache.fill_once(folder, (folder / "file").exists, (folder / "file").touch)
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == [folder / "file"]


def test_the_claim_of_a_dead_process_that_nobody_has_reaped_is_taken_at_once(tmp_path, monkeypatch):
    folder = tmp_path / "model"
    with (
        subprocess.Popen([sys.executable, "-c", CLAIM_AND_DIE, folder]) as dead,
        monkeypatch.context() as patch,
    ):
        os.waitid(os.P_PID, dead.pid, os.WEXITED | os.WNOWAIT)
        assert list(tmp_path.glob(".leases-*/claims/*"))
        patch.setattr(leases.time, "sleep", lambda _: pytest.fail("it waited"))
        cache.fill_once(folder, (folder / "file").exists, (folder / "file").touch)
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == [folder / "file"]


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    """A wheel in a folder that stands for pip's whole index."""
    path = tmp_path / "clips-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("clips/data.bin", "inside")
        archive.writestr("clips-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        metadata = "Metadata-Version: 2.1\nName: clips\nVersion: 1.0\nRequires-Dist: absent\n"
        archive.writestr("clips-1.0.dist-info/METADATA", metadata)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    return Wheel("clips==1.0", cache.sha256_of(path))


def test_a_wheel_with_the_wrong_hash_is_refused(wheel):
    with pytest.raises(RayjobsError, match=f"wrong hash .sha256 {wheel.sha256}"):
        read_members(Wheel(wheel.requirement, "0" * 64), ["clips/data.bin"])


def test_pip_s_own_reason_is_passed_on(wheel):
    with pytest.raises(RayjobsError, match=r"(?s)pip could not download clips==2.*No matching distribution"):
        read_members(Wheel("clips==2", wheel.sha256), ["clips/data.bin"])


def test_a_wheel_is_fetched_where_the_environment_has_no_pip(wheel, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    script = f"""
import importlib.util, sys
sys.path += {sys.path!r}
from rayjobs.models.wheels import Wheel, read_members
del sys.path[-{len(sys.path)}:]
assert importlib.util.find_spec("pip") is None
print(read_members({wheel!r}, ["clips/data.bin"]))
"""
    command = [tmp_path / "bare/bin/python", "-c", script]
    done = subprocess.run(command, env={**os.environ, "PATH": ""}, capture_output=True, text=True)
    assert done.stdout == "{'clips/data.bin': b'inside'}\n", done.stderr

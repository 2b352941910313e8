"""Drivers that are killed, stopped or short of disk, and several of them on one dataset."""

import os
import signal
import subprocess
from contextlib import ExitStack

import pytest

from rayjobs.storage.leases import Leases
from tests.support.commands import require, start_rayjobs, wait_until
from tests.support.corpora import QUICK, events, make_corpus, results, status_of, stray_files

FRAMES = 300


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return make_corpus(tmp_path_factory.mktemp("videos"), long=FRAMES)


@pytest.fixture
def calm(manifest, extract):
    if not manifest.with_name("calm").exists():
        extract(manifest, manifest.with_name("calm"))
    return results(manifest.with_name("calm"))


@pytest.fixture
def start(shared_ray, marker_model, tmp_path):
    def start_driver(manifest, out, *options, gate=None):
        arguments = ("extract", manifest, "--out", out, "--model", marker_model, *QUICK, "--workers", 1)
        log = tmp_path / f"driver-{os.urandom(4).hex()}.log"
        with log.open("w") as file:
            process = start_rayjobs(
                *arguments,
                "--segment-frames",
                10,
                *options,
                env=shared_ray.env,
                gate=gate,
                stdout=file,
                stderr=file,
            )
        stack.enter_context(process)
        stack.callback(process.kill)
        process.log = log
        return process

    with ExitStack() as stack:
        yield start_driver


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGUSR1, 75)],
)
def test_the_same_command_resumes_inside_a_long_video(
    tmp_path, manifest, calm, start, extract, number, status
):
    out, gate = tmp_path / "out", tmp_path / "gate"
    driver = start(manifest, out, gate=gate)
    wait_until(gate.exists, "some segments")
    driver.send_signal(number)
    gate.unlink()
    assert driver.wait() == status, driver.log.read_text()
    assert "Traceback" not in driver.log.read_text()
    assert (results(out), status_of(out)["pending"]) == ({}, 1)

    extract(manifest, out, "--max-video-tries", 1)

    assert results(out) == calm
    assert sum(event["frames"] for event in events(out, "segment")) <= FRAMES, "no frame was done twice"
    assert stray_files(out) == []


def test_an_interrupted_force_resumes_instead_of_starting_over(tmp_path, start, extract):
    manifest, out = make_corpus(tmp_path, a=150, b=140), tmp_path / "out"
    extract(manifest, out)
    before = results(out)
    with Leases(out / ".rayjobs") as other_job:
        assert other_job.acquire("b")
        driver = start(manifest, out, "--force")
        wait_until(lambda: len(events(out, "ok")) == 3, "the first video to be redone")
        driver.kill()
        driver.wait()
    assert results(out) == before

    assert "1 extracted, 1 already complete" in extract(manifest, out, "--force").stdout
    assert (results(out), stray_files(out)) == (before, [])


def test_jobs_share_a_dataset_and_wait_for_each_other(tmp_path, start):
    manifest, out = make_corpus(tmp_path, **{f"v{number}": 30 for number in range(8)}), tmp_path / "out"
    with Leases(out / ".rayjobs") as third_job:
        assert third_job.acquire("v0")
        drivers = [start(manifest, out) for _ in range(2)]
        for driver in drivers:
            wait_until(lambda: "1 video that other jobs hold" in driver.log.read_text(), "a wait")  # noqa: B023
        assert [driver.poll() for driver in drivers] == [None, None]
        status = status_of(out)
        assert (status["ok"], status["running"], status["running_jobs"]) == (7, 1, 2)
        assert status["frames_per_s"] > 0 and status["eta_s"] > 0

    assert [driver.wait() for driver in drivers] == [0, 0]
    assert sorted(event["video"] for event in events(out, "ok")) == [f"v{number}" for number in range(8)]
    assert stray_files(out) == []


def test_a_holder_that_comes_back_late_damages_nothing(tmp_path, manifest, calm, start, extract):
    out, gate = tmp_path / "out", tmp_path / "gate"
    late = start(manifest, out, gate=gate)
    wait_until(gate.exists, "some segments")
    late.send_signal(signal.SIGSTOP)
    gate.unlink()
    (holder,) = (out / ".rayjobs/holders").iterdir()
    os.utime(holder, (0, 0))  # as after a long silence

    extract(manifest, out)
    result = out / "long/npz/poses.npz"
    written = result.stat().st_mtime_ns
    late.send_signal(signal.SIGCONT)

    assert late.wait() == 0, late.log.read_text()
    assert (result.stat().st_mtime_ns, results(out), stray_files(out)) == (written, calm, [])


@pytest.fixture
def tiny_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300k", "tiny", disk], capture_output=True)
    require(mounted.returncode == 0, "mounting a tiny file system needs root")
    yield lambda options: subprocess.run(["mount", "-o", f"remount,{options}", disk], check=True)
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_or_read_only_disk_stops_the_run_and_loses_nothing(
    tmp_path, manifest, calm, extract, tiny_disk
):
    out = tmp_path / "disk/out"
    # Too small for the segments, and then too small for the segments beside their result.
    for size in ("300k", "800k"):
        tiny_disk(f"size={size}")
        done = extract(manifest, out, "--segment-frames", 50, status=1)
        assert f"cannot write to {out}: No space left on device" in done.stderr
        assert (results(out), status_of(out)["pending"]) == ({}, 1)
    tiny_disk("ro")
    assert "Read-only file system" in extract(manifest, out, status=1).stderr

    tiny_disk("rw,size=10m")
    extract(manifest, out)
    assert (results(out), stray_files(out)) == (calm, [])

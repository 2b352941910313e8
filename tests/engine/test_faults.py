"""Faults of GPUs and actors, and what each counts against. Lost nodes are in tests/lab."""

import os
import shutil
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Event

import pytest
import ray

from rayjobs.engine.actors import worker
from rayjobs.engine.state.failures import Status
from rayjobs.errors import RayjobsError
from rayjobs.storage.leases import claimed_keys
from tests.support import faulty_models
from tests.support.commands import rayjobs, wait_until
from tests.support.corpora import events, make_clip, make_corpus, results, status_of, stray_files
from tests.support.faulty_models import POISON_SIZE, FaultyLoader


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    make_corpus(folder, a=40, b=30, c=20)
    make_clip(folder / "poison.mp4", 35, size=POISON_SIZE)
    return folder


@pytest.fixture
def calm(videos, drive):
    """The results of a run without faults."""
    if not (videos / "calm").exists():
        drive(videos, videos / "calm", FaultyLoader(videos / "log"))
    return results(videos / "calm")


def test_a_gpu_that_will_not_start_is_quarantined_and_no_video_fails(tmp_path, videos, drive, calm):
    loader = FaultyLoader(tmp_path / "log", dead_gpus=("0", "1", "2"))
    summary = drive(videos, tmp_path / "out", loader, gpu_tries=2)

    assert summary.exit_status == 0 and results(tmp_path / "out") == calm
    tries = Counter(gpu for gpu, _ in loader.lines("load"))
    quarantined = status_of(tmp_path / "out")["quarantined"]
    assert quarantined and max(tries.values()) == 2
    assert {one["gpu"] for one in quarantined} == {gpu for gpu, count in tries.items() if count == 2}
    assert all("CUDA failure 35" in one["cause"] for one in quarantined)
    assert stray_files(tmp_path / "out") == []


def test_with_no_gpu_left_the_run_stops_with_one_message(tmp_path, videos, drive):
    loader = FaultyLoader(tmp_path / "log", dead_gpus=tuple("0123"))
    with pytest.raises(RayjobsError, match=r"(?s)no GPU is left.*GPU 3: .*CUDA failure 35"):
        drive(videos, tmp_path / "out", loader, workers=None, gpu_tries=1)
    assert status_of(tmp_path / "out")["pending"] == 4


def test_out_of_memory_halves_the_batch(tmp_path, videos, drive, calm):
    loader = FaultyLoader(tmp_path / "log", largest_batch=2)
    summary = drive(videos, tmp_path / "out", loader, video_tries=1)
    assert [batch for _, batch in loader.lines("load")] == ["8", "4", "2"]
    assert summary.exit_status == 0 and results(tmp_path / "out") == calm


@pytest.mark.parametrize("refusal", [faulty_models.OUT_OF_MEMORY, faulty_models.BUSY])
def test_a_gpu_with_room_for_one_of_its_actors_is_not_quarantined(
    tmp_path, videos, drive, calm, capfd, refusal
):
    """The actor that got in waits, so that the run lasts until the other has used up its tries."""
    loader = FaultyLoader(tmp_path / "log", small_gpus=tuple("0123"), refusal=refusal)
    said = []

    class UntilOneRetires(Event):
        def is_set(self):
            said.append(capfd.readouterr().err)
            if "continues with one actor fewer" in "".join(said):
                loader.log.with_name("go").touch()
            return False

    loader.fault, loader.broken_gpus = partial(faulty_models.wait_for, tmp_path / "go"), loader.small_gpus
    with three_gpus_taken():
        limits = {"gpu_tries": 2, "video_tries": 1}
        summary = drive(
            videos,
            tmp_path / "out",
            loader,
            2,
            drain=UntilOneRetires(),
            per_gpu=2,
            free_gpus=1,
            **limits,
        )
    assert not summary.quarantined and summary.exit_status == 0 and results(tmp_path / "out") == calm
    assert f"continues with one actor fewer: RuntimeError: {refusal}" in "".join(said)


def test_a_shared_gpu_that_starts_for_no_actor_is_quarantined_after_each_ones_tries(tmp_path, videos, drive):
    loader = FaultyLoader(tmp_path / "log", dead_gpus=tuple("0123"))
    with pytest.raises(RayjobsError, match="no GPU is left"):
        drive(videos, tmp_path / "out", loader, workers=None, per_gpu=2, gpu_tries=1)
    assert len(status_of(tmp_path / "out")["quarantined"]) == 4 and len(loader.lines("load")) <= 8


@contextmanager
def three_gpus_taken():
    wait_until(lambda: ray.available_resources().get("GPU") == 4, "earlier actors to leave")
    rivals = [Rival.options(num_gpus=1).remote() for _ in range(3)]
    try:
        yield
    finally:
        for rival in rivals:
            ray.kill(rival)


@pytest.mark.parametrize("fault", ["sticky_error", "kill_9", "hang", "freeze"])
def test_work_that_met_a_fault_is_tried_again(tmp_path, videos, drive, calm, fault):
    loader = FaultyLoader(tmp_path / "log", getattr(faulty_models, fault), times=1)
    limits = {"hang_timeout_s": 5} if fault in ("hang", "freeze") else {}
    summary = drive(videos, tmp_path / "out", loader, **limits)
    assert len(loader.lines("fault")) == 1 and len(loader.lines("load")) >= 2
    assert summary.exit_status == 0 and results(tmp_path / "out") == calm
    assert stray_files(tmp_path / "out") == []


@pytest.mark.parametrize("fault", ["sticky_error", "kill_9"])
def test_one_bad_gpu_among_good_ones_costs_no_video(tmp_path, videos, drive, calm, fault):
    loader = FaultyLoader(tmp_path / "log", getattr(faulty_models, fault), broken_gpus=("0",))
    ordinary = shutil.copytree(videos, tmp_path / "videos", ignore=shutil.ignore_patterns("poison*", "calm"))
    # Two tries are enough only because the second is on another GPU.
    limits = {"video_tries": 2, "gpu_tries": 1}
    summary = drive(ordinary, tmp_path / "out", loader, workers=4, segment_frames=5, **limits)

    assert summary.exit_status == 0
    assert results(tmp_path / "out") == {key: value for key, value in calm.items() if key != "poison"}
    assert [device.gpu for device in summary.quarantined] == ["0"]


@pytest.mark.parametrize(("fault", "reason"), [("kill_9", "crashed"), ("sticky_error", "CUDA failure 700")])
def test_a_video_that_keeps_killing_actors_is_skipped_alone(tmp_path, videos, drive, calm, fault, reason):
    source, out = shutil.copytree(videos, tmp_path / "videos"), tmp_path / "out"
    loader = FaultyLoader(tmp_path / "log", getattr(faulty_models, fault))
    summary = drive(source, out, loader, workers=2, segment_frames=12, delete_source=True)

    assert summary.exit_status == 1 and not summary.quarantined
    assert results(out) == {key: value for key, value in calm.items() if key != "poison"}
    assert [path.name for path in source.glob("*.mp4")] == ["poison.mp4"]
    status = status_of(out)
    assert (status["ok"], status["skipped"], list(status["tries"])) == (3, 1, ["poison"])
    tries = status["tries"]["poison"]
    assert len(tries) == 3 and all(one["host"] and one["gpu"] and reason in one["reason"] for one in tries)
    assert "try 3: " in rayjobs("status", out).stdout

    faults = len(loader.lines("fault"))
    assert drive(source, out, loader).count(Status.SKIPPED) == 1
    assert len(loader.lines("fault")) == faults


def test_tries_count_across_runs_until_retry_failed(tmp_path, videos, drive):
    poison, out = videos / "poison.mp4", tmp_path / "out"
    loader = FaultyLoader(tmp_path / "log", faulty_models.sticky_error)

    class AfterFirstFault(Event):
        def is_set(self):
            return bool(loader.lines("fault"))

    assert drive(poison, out, loader, segment_frames=100, drain=AfterFirstFault()).exit_status == 75
    assert status_of(out)["pending"] == 1
    assert drive(poison, out, loader, segment_frames=100).count(Status.SKIPPED) == 1
    assert len(loader.lines("fault")) == len(events(out, "skipped")[0]["tries"]) == 3

    assert drive(poison, out, FaultyLoader(tmp_path / "log"), retry_failed=True).exit_status == 0
    assert (status_of(out)["ok"], stray_files(out)) == (1, [])


def test_a_file_that_changes_while_it_is_read_is_done_again(tmp_path, drive):
    video = make_clip(tmp_path / "growing.mp4", 20)
    longer = make_clip(tmp_path / "later/growing.mp4", 30)

    statuses = []

    def replace_once(video_id, status, cause):
        statuses.append(status)
        if longer.exists():
            longer.replace(video)

    summary = drive(video, tmp_path / "out", FaultyLoader(tmp_path / "log"), watcher=replace_once)
    assert summary.succeeded == 1
    assert [event["frames"] for event in events(tmp_path / "out", "segment")] == [30]
    assert statuses == [Status.RUNNING, Status.RUNNING, Status.OK]


def test_a_video_that_only_the_actors_cannot_see_is_not_held_against_it(tmp_path, videos, drive, monkeypatch):
    """As on a node that has lost a mount: /proc/self is another folder for each process."""
    monkeypatch.chdir(videos)
    manifest, loader = tmp_path / "manifest.txt", FaultyLoader(tmp_path / "log")
    manifest.write_text("/proc/self/cwd/c.mp4")
    summary = drive(manifest, tmp_path / "out", loader)
    assert summary.exit_status == 1 and f"no such file (on {socket.gethostname()})" in str(summary)
    assert drive(videos / "c.mp4", tmp_path / "out", loader).succeeded == 1


def test_a_job_that_has_lost_its_gpu_to_another_lets_its_videos_go(tmp_path, videos, drive, monkeypatch):
    """The other job may be waiting for those very videos, and would never give the GPU back."""
    monkeypatch.setattr(worker, "_PLACING_S", 1.0)
    out, rivals = tmp_path / "out", []

    def crowd_out(video_id, status, cause):
        if not rivals:
            rivals.extend(Rival.options(num_gpus=1).remote() for _ in range(4))
            threads.submit(leave_once_released)

    def leave_once_released():
        try:
            wait_until(lambda: not claimed_keys(out / ".rayjobs"), "the claim to be given up", timeout_s=60)
            released.set()
        finally:
            for rival in rivals:
                ray.kill(rival)

    released = Event()
    with ThreadPoolExecutor() as threads:
        loader = FaultyLoader(tmp_path / "log", faulty_models.kill_9, times=1)
        summary = drive(videos / "poison.mp4", out, loader, watcher=crowd_out)
    assert released.is_set() and summary.succeeded == 1


@ray.remote(num_cpus=0)
class Rival:
    pass


@pytest.mark.parametrize("count", [3, 7])
def test_an_error_that_every_video_meets_stops_the_run_and_marks_none(tmp_path, drive, count):
    manifest, out = make_corpus(tmp_path, **{f"v{n}": 3 for n in range(count)}), tmp_path / "out"
    loader = FaultyLoader(tmp_path / "log", faulty_models.bad_dependency, broken_gpus=tuple("0123"))
    with pytest.raises(RayjobsError, match=r"all failed alike.*TypeError: .*metadata_errors"):
        drive(manifest, out, loader, video_tries=1)
    assert (status_of(out)["pending"], stray_files(out)) == (count, [])
    assert drive(manifest, out, FaultyLoader(tmp_path / "log")).succeeded == count


def test_an_actor_that_dies_whenever_it_starts_ends_the_run(tmp_path, videos, drive, monkeypatch):
    class Dying(worker.VideoActor):
        def __init__(self, *_):
            os._exit(1)

    for name, value in {"VideoActor": Dying, "_PLACING_S": 3.0, "_DEATHS_AT_START": 1}.items():
        monkeypatch.setattr(worker, name, value)
    with pytest.raises(RayjobsError, match="keeps dying as it starts"):
        drive(videos, tmp_path / "out", FaultyLoader(tmp_path / "log"), workers=1)

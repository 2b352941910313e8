"""Several windows in flight on the simulated GPU, and NVDEC beside the host's threads."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from rayjobs import device
from rayjobs.extract import segment
from rayjobs.extract.segment import ModelError, SegmentRunner
from rayjobs.models.catalogue import resolve
from rayjobs.pose.loading import load_model
from rayjobs.pose.options import FAST, FASTEST, PoseOptions, Sampling
from tests.support.commands import wait_until
from tests.support.markers import walking_frames, write_marker_model
from tests.support.simulated_gpu import SimulatedGpu, is_half
from tests.support.videos import make_video

pytestmark = pytest.mark.slow

DEFAULT = PoseOptions(detect_resolution=128)
PRESETS = {
    "default": DEFAULT,
    "fast": replace(FAST, detect_resolution=128),
    "fastest": replace(FASTEST, detect_resolution=128, detect_every=16),
}
FRAMES = 50
WHOLE = range(1, 200)


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    monkeypatch.setenv("RAYJOBS_CACHE", str(tmp_path / "cache"))
    return SimulatedGpu(monkeypatch)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("overlap") / "a.mp4"
    return make_video(path, walking_frames(FRAMES, 2, (160, 120)), 24, pix_fmt="yuv420p")


def load(folder, options=DEFAULT, decoder="host"):
    return load_model(resolve(folder), options, "cuda", 2, 1, decoder)


def running(model, options=DEFAULT):
    return closing(SegmentRunner(model, Sampling(options=options), 1))


def one_window_at_a_time(model, options, video):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segment, "GPU_WINDOWS_IN_FLIGHT", 1)
        with running(model, options) as runner:
            return arrays(runner.estimate(video, WHOLE))


def arrays(estimated):
    frames, _ = estimated
    kept = frames.frame_index, frames.person_offsets, frames.signatures, frames.thumbnails
    return [array.tobytes() for array in (*kept, frames.people.keypoints, frames.people.boxes)]


@pytest.mark.parametrize("step", ["estimate", "describe"])
@pytest.mark.parametrize("preset", PRESETS)
def test_later_windows_overtake_a_slow_one_and_nothing_changes(gpu, marker_model, video, preset, step):
    options = PRESETS[preset]
    model = load(marker_model, options)
    expected = one_window_at_a_time(model, options, video)
    run = getattr(model.pipeline, step)

    def hold_the_second_window(window):
        numbers = [number for interval in window for number, _ in interval.frames]
        if 12 in numbers:
            others = FRAMES - len(numbers)
            wait_until(lambda: runner.frames == others and len(runner._in_flight) == 1, "all the others")
        run(window)

    setattr(model.pipeline, step, hold_the_second_window)
    with running(model, options) as runner:
        assert arrays(runner.estimate(video, WHOLE)) == expected
    assert model.runtime.warnings == []


@pytest.mark.parametrize("step", ["estimate", "describe"])
@pytest.mark.parametrize("preset", ["default", "fast"])
def test_a_repeated_frame_needs_nothing_of_a_slow_window_before_it(gpu, marker_model, tmp_path, preset, step):
    video = make_video(tmp_path / "slow.mp4", walking_frames(20, 2, (160, 120)), 8, pix_fmt="yuv420p")
    options = PRESETS[preset]
    model = load(marker_model, options)
    expected = one_window_at_a_time(model, options, video)
    run = getattr(model.pipeline, step)

    def hold_the_first_window(window):
        if any(number == 1 for interval in window for number, _ in interval.frames):
            wait_until(lambda: runner._error or (runner.frames and len(runner._in_flight) == 1), "the others")
        run(window)

    setattr(model.pipeline, step, hold_the_first_window)
    with running(model, options) as runner:
        assert arrays(runner.estimate(video, WHOLE)) == expected


def test_kernels_are_launched_for_batches_and_not_for_frames(gpu, marker_model, video):
    model = load_model(resolve(marker_model), DEFAULT, "cuda", 8, 1)
    with running(model) as runner:
        gpu.launches.clear()
        assert len(runner.estimate(video, range(1, 33))[0].people) == 64
    expected = {"letterbox": 4, "crop": 8, "thumbnail": 1, "pick_colours": 2}
    assert {name: gpu.launches.count(name) for name in expected} == expected


def test_nan_in_several_windows_at_once_steps_down_once(gpu, tmp_path, video):
    options = replace(DEFAULT, precision="fp16-all")
    model = load(write_marker_model(tmp_path / "model", gain=1), options)
    one_window_at_a_time(model, options, video)  # past its checks
    pose = model.pipeline._family._pose
    step_down, all_met_it = pose.step_down, threading.Barrier(segment.GPU_WINDOWS_IN_FLIGHT, timeout=180)

    def overflow(session, outputs):
        if session.model.name == "pose.onnx" and is_half(session):
            outputs[0].fill(np.nan)

    def step_down_together(started):
        all_met_it.wait()
        step_down(started)

    gpu.after_run = overflow
    pose.step_down = step_down_together
    with running(model, options) as runner:
        assert len(runner.estimate(video, WHOLE)[0].people) == 2 * FRAMES
    assert model.runtime.warnings == [
        "pose.onnx: fp16 + NHWC + CUDA graphs gave NaN or infinity; using plain fp32"
    ]


def test_a_fault_names_every_segment_in_flight(gpu, marker_model, video):
    model = load(marker_model)
    both_in_flight = threading.Barrier(2, timeout=180)

    def fail(window):
        both_in_flight.wait()
        raise RuntimeError("CUDA failure 700")

    model.pipeline.estimate = fail
    with running(model) as runner, ThreadPoolExecutor(2) as callers:
        first = callers.submit(runner.estimate, video, range(1, 3), "first")
        wait_until(lambda: both_in_flight.n_waiting, "the first window")
        second = callers.submit(runner.estimate, video, range(1, 3), "second")
        errors = [first.exception(), second.exception()]
    assert all(isinstance(error, ModelError) and set(error.tags) == {"first", "second"} for error in errors)


def no_wait_for_uploads(patch):
    patch.setattr(device.Gpu, "join_uploads", lambda _: None)


def no_wait_for_downloads(patch):
    download = device.Gpu.download

    def download_without_waiting(gpu, *arrays):
        with pytest.MonkeyPatch.context() as inner:
            inner.setattr(gpu.stream, "record", lambda event: event)
            return download(gpu, *arrays)

    patch.setattr(device.Gpu, "download", download_without_waiting)


def staging_reused_at_once(patch):
    patch.setattr("tests.support.simulated_cuda.Event.done", True)


@pytest.mark.parametrize("race", [None, no_wait_for_uploads, no_wait_for_downloads, staging_reused_at_once])
def test_the_simulation_shows_a_race(gpu, monkeypatch, race):
    on = device.Gpu()
    images = [np.full((4, 4, 3), level, np.uint8) for level in range(20)]
    if race:
        race(monkeypatch)
    uploaded = on.upload(*images)
    on.join_uploads()
    assert np.array_equal(on.download(*uploaded), images) == (race is None)


def test_nvdec_helps_out_while_the_hosts_thread_is_busy_and_changes_no_bit(gpu, marker_model, video):
    expected = one_window_at_a_time(load(marker_model), DEFAULT, video)
    model = load(marker_model, decoder="auto")
    is_reading, may_go_on, read = threading.Event(), threading.Event(), model.reader.read

    def slow_host(*arguments):
        is_reading.set()
        may_go_on.wait()
        return read(*arguments)

    with running(model) as runner, ThreadPoolExecutor(1) as callers:
        assert (arrays(runner.estimate(video, WHOLE)), gpu.nvdec_frames) == (expected, 0)
        model.reader.read = slow_host
        on_host = callers.submit(runner.estimate, video, WHOLE)
        is_reading.wait()
        on_gpu = runner.estimate(video, WHOLE)
        may_go_on.set()
        assert arrays(on_gpu) == arrays(on_host.result()) == expected
    assert gpu.nvdec_frames >= FRAMES and model.runtime.notes == []


def test_nvdec_rests_while_the_networks_have_enough(gpu, marker_model, video):
    model = load(marker_model, decoder="auto")
    may_go_on, detect_ends = threading.Event(), model.pipeline.detect_ends
    model.pipeline.detect_ends = lambda window: may_go_on.wait() and detect_ends(window)
    with running(model) as runner, ThreadPoolExecutor(2) as callers:
        calls = [callers.submit(runner.estimate, video, WHOLE)]
        wait_until(lambda: runner._in_flight and runner._is_full(), "the queue to fill")
        calls.append(callers.submit(runner.estimate, video, WHOLE))
        wait_until(lambda: len(runner._has_room._waiters) == 2, "both pieces to wait")
        decoded = gpu.nvdec_frames
        may_go_on.set()
        assert (decoded, arrays(calls[0].result())) == (0, arrays(calls[1].result()))

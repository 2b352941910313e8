"""The GPU's path without a GPU: see tests/support/simulated_gpu.py for what that can and cannot show."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict

import numpy as np
import pytest

from rayjobs import Estimator
from rayjobs.device import DeviceError
from rayjobs.errors import Fault, classify
from rayjobs.hardware import visible_gpus
from rayjobs.pose.ops.operations import MAX_PEOPLE
from rayjobs.pose.options import CPU_PROVIDERS, FAST, PoseOptions
from rayjobs.pose.runtime.gpu_probe import probe_gpu
from rayjobs.pose.runtime.model_cache import engine_folder
from rayjobs.pose.runtime.sessions import cuda_provider, open_session
from tests.support.markers import (
    Figure,
    assert_finds_markers,
    assert_same_people,
    draw_people,
    walking_frames,
    write_marker_model,
)
from tests.support.simulated_gpu import is_half


def people_frames(frame_count, count):
    return walking_frames(frame_count, count) if count else [draw_people([])] * frame_count


def warm(estimator):
    """Past its checks."""
    for frame in walking_frames(2):
        estimator(frame)
    return estimator


@pytest.mark.parametrize("options", [PoseOptions(), FAST], ids=["default", "fast"])
def test_the_whole_pipeline_runs_over_the_kernels(gpu, marker_model, options):
    estimator = Estimator(marker_model, provider="cuda", batch_size=2, **asdict(options))
    assert_finds_markers(estimator, frame_count=40, count=3)
    assert len(estimator(draw_people([]))) == 0
    assert estimator.warnings == []


def test_frames_go_up_once_and_only_boxes_and_peaks_come_back(gpu, marker_model):
    estimator = warm(Estimator(marker_model, provider="cuda", batch_size=4))
    gpu.uploads.clear()
    gpu.downloads.clear()
    estimator(walking_frames(5, 2))
    assert list(gpu.uploads) == [((512, 704, 3), np.uint8)] * 5
    assert list(gpu.downloads) == [(4, MAX_PEOPLE, 5), (8, 133, 3), (1, MAX_PEOPLE, 5), (2, 133, 3)]


@pytest.mark.parametrize(("count", "waits"), [(0, 2), (1, 4), (2, 5), (3, 6)])
def test_a_batch_of_8_waits_for_each_graph_and_once_for_each_networks_results(
    gpu, marker_model, count, waits
):
    estimator = warm(Estimator(marker_model, provider="cuda", batch_size=8, detect_resolution=128))
    gpu.waits = 0
    assert [len(people) for people in estimator(people_frames(24, count))] == [count] * 24
    assert gpu.waits == 3 * waits
    assert gpu.bound_sessions[0].get_inputs()[0].shape == [8, 3, 256, 256]


def test_fast_waits_less_than_twice_in_8_frames(gpu, marker_model):
    estimator = warm(Estimator(marker_model, provider="cuda", batch_size=8, fast=True, detect_resolution=128))
    estimator(frames := [draw_people([Figure(100 + step / 2, 120, 70, 120)]) for step in range(121)])
    gpu.waits = 0
    estimator(frames)
    assert gpu.waits <= 2 * 120 / 8


def test_other_frames_and_their_people_change_no_bit(gpu, marker_model):
    counts = [1, 1, 1, 1, 3, 3, 3, 0, 3, 2, 0, 0, 0, 0, 0, 0, 2, 3, 1]
    frames = [people_frames(number, count)[-1] for number, count in enumerate(counts, start=1)]
    frames[5] = walking_frames(1, 3, (400, 300))[0]
    estimator = Estimator(marker_model, provider="cuda", batch_size=3)
    found = estimator(frames)
    assert [len(people) for people in found] == counts
    assert_same_people(found, [estimator(frame) for frame in frames])


def test_a_gpu_that_lags_holds_the_uploads_back(gpu, marker_model):
    estimator = Estimator(marker_model, provider="cuda", batch_size=24, detect_resolution=128)
    expected = estimator(frames := walking_frames(24))
    gpu.lags = True
    assert_same_people(estimator(frames), expected)


def test_networks_run_as_graphs_on_the_kernels_stream_each_from_one_thread(gpu, marker_model):
    estimator = Estimator(marker_model, provider="cuda", batch_size=8)
    with ThreadPoolExecutor() as elsewhere:
        elsewhere.submit(assert_finds_markers, estimator).result()
    bound = gpu.bound_sessions
    assert [session.uses_graph for session in bound] == [True, True]
    assert {session.options["user_compute_stream"] for session in gpu.sessions} == {"1234"}
    assert [len(session.threads) for session in bound] == [1, 1]
    assert bound[1].get_inputs()[0].shape == [8, 3, 192, 144]


def test_padding_changes_no_bit(gpu, marker_model):
    frames = walking_frames(3, 3)
    alone, padded = (Estimator(marker_model, provider="cuda", batch_size=size)(frames) for size in (1, 4))
    assert_same_people(padded, alone)


def test_a_few_rectangles_serve_every_shape_of_frame(gpu, marker_model):
    estimator = Estimator(marker_model, provider="cuda", batch_size=2, tight_detector=True)
    for size in ((640, 360), (700, 300), (320, 240), (400, 400), (330, 300), (360, 640)):
        assert_finds_markers(estimator, 1, 1, size)
    shapes = [session.get_inputs()[0].shape for session in gpu.bound_sessions]
    assert [shape[2:] for shape in shapes] == [[160, 256], [192, 144], [192, 256], [256, 256], [256, 160]]
    # By then, decoding threads may be using the GPU.
    assert [session.uses_graph for session in gpu.bound_sessions] == [True, True, False, False, False]
    assert estimator.warnings == []


def test_another_estimator_keeps_off_the_gpu_during_a_capture(gpu, marker_model):
    first, calls = Estimator(marker_model, provider="cuda", detect_resolution=128), []

    def use_the_first_meanwhile(session):
        if gpu.capturing_thread == threading.get_ident():
            calls.append(elsewhere.submit(first, walking_frames(1)[0]))
            wait(calls[-1:], timeout=0.2)  # Time enough to fail in.
        return True

    gpu.before_run = use_the_first_meanwhile
    with ThreadPoolExecutor(1) as elsewhere:
        second = Estimator(marker_model, provider="cuda", detect_resolution=128)
    assert [len(call.result()) for call in calls] == [1, 1]
    assert first.warnings == second.warnings == []


def test_tensorrt_builds_each_engine_once_and_all_before_the_first_frame(gpu, tmp_path):
    marker_model = write_marker_model(tmp_path, gain=1)

    def engines_built(**settings):
        gpu.sessions.clear()
        estimator = Estimator(
            marker_model, provider="tensorrt", batch_size=2, tight_detector=True, **settings
        )
        opened = len(gpu.bound_sessions)
        assert_finds_markers(estimator, size=(360, 640))
        assert len(gpu.bound_sessions) == opened
        return [session.built_engine for session in gpu.sessions if session.provider.startswith("Tensorrt")]

    assert engines_built() == [True] * 6
    assert gpu.bound_sessions[-1].options["trt_profile_opt_shapes"] == "input:2x3x192x144"
    assert all(isinstance(n, int) for session in gpu.bound_sessions for n in session.get_inputs()[0].shape)
    assert engines_built() == [False] * 6
    assert engines_built(precision="fp16") == [True] * 5 + [False]
    assert is_half(gpu.bound_sessions[0]), "the file, not TensorRT, says which layers are in fp16"
    assert {session.options["trt_fp16_enable"] for session in gpu.bound_sessions} == {"False"}


def test_actors_never_see_half_an_engine(private_cache, marker_model):
    network, all_building = marker_model / "pose.onnx", threading.Barrier(4)

    def build(letter):
        with engine_folder(network, "one GPU") as folder:
            (folder / "a.engine").write_text(letter)
            all_building.wait()
            with engine_folder(network, "one GPU") as newcomers:
                assert list(newcomers.iterdir()) == []
            all_building.wait()
            with (folder / "a.engine").open("a") as engine:
                engine.write(letter * 99_999)

    with ThreadPoolExecutor(4) as actors:
        list(actors.map(build, "wxyz"))
    with pytest.raises(RuntimeError), engine_folder(network, "one GPU") as folder:
        (folder / "a.engine").write_text("cut short")
        raise RuntimeError
    (published,) = (path for path in private_cache.rglob("*") if path.is_file())
    assert published.read_text() in [letter * 100_000 for letter in "wxyz"]


def test_the_probe_runs_kernels_and_a_session(gpu):
    assert probe_gpu() == ("Simulated GPU", [])
    assert [session.provider for session in gpu.sessions] == ["CUDAExecutionProvider"] * 2


@pytest.mark.parametrize(
    ("visible", "expected"),
    [("", False), ("-1", False), ("NoDevFiles", False), ("0", True), ("GPU-8f2,1", True)],
)
def test_a_gpu_counts_as_given_when_the_environment_names_one(monkeypatch, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert bool(visible_gpus()) is expected


@pytest.mark.skipif(bool(visible_gpus()), reason="this machine has a GPU")
class TestWithRealLibrariesAndNoGpu:
    @pytest.mark.parametrize("provider", ["auto", "cuda", "tensorrt"])
    def test_a_gpu_that_was_given_never_becomes_the_cpu(self, marker_model, monkeypatch, provider):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
        with pytest.raises(DeviceError, match="the GPU did not start") as raised:
            Estimator(marker_model, provider=provider)
        assert classify(raised.value) is Fault.START_UP

    def test_a_session_does_not_fall_back(self, marker_model):
        with pytest.raises((DeviceError, RuntimeError)) as raised:
            open_session(marker_model / "pose.onnx", [cuda_provider(stream=0)])
        assert classify(raised.value) is Fault.START_UP

    def test_auto_takes_the_cpu(self, marker_model):
        assert Estimator(marker_model).provider in CPU_PROVIDERS

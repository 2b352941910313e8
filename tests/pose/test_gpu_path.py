"""The GPU's path without a GPU: see tests/support/simulated_gpu.py for what that can and cannot show."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from threading import Barrier

import numpy as np
import onnx
import pytest

from rayjobs import Estimator
from rayjobs.device import DeviceError, has_gpu
from rayjobs.pose.faults import Fault, classify
from rayjobs.pose.gpu_probe import probe_gpu
from rayjobs.pose.model_cache import engine_folder
from rayjobs.pose.operations import MAX_PEOPLE
from rayjobs.pose.options import FAST, PoseOptions
from rayjobs.pose.sessions import cuda_provider, open_session
from tests.support.markers import assert_same_people, draw_people, walking_frames, walking_people, worst_error


def assert_finds_markers(estimator, frame_count=2, count=2, size=(320, 240)):
    for number, people in enumerate(estimator(walking_frames(frame_count, count, size)), start=1):
        assert worst_error(people, walking_people(number, count, size)) < 1


@pytest.mark.parametrize("options", [PoseOptions(), FAST], ids=["default", "fast"])
def test_the_whole_pipeline_runs_over_the_kernels(gpu, marker_model, options):
    estimator = Estimator(marker_model, provider="cuda", batch_size=2, **asdict(options))
    assert_finds_markers(estimator, frame_count=40, count=3)
    assert len(estimator(draw_people([]))) == 0
    assert estimator.warnings == []


def test_frames_go_up_once_and_only_boxes_and_peaks_come_back(gpu, marker_model):
    estimator = Estimator(marker_model, provider="cuda", batch_size=4)
    gpu.uploads.clear()
    gpu.downloads.clear()
    estimator(walking_frames(5, 2))
    assert gpu.uploads == [((512, 704, 3), np.uint8)] * 5
    assert set(gpu.downloads) == {(MAX_PEOPLE, 5), (4, 133, 3), (2, 133, 3)}


def test_networks_run_as_graphs_on_the_kernels_stream_from_one_thread(gpu, marker_model):
    estimator = Estimator(marker_model, provider="cuda")
    with ThreadPoolExecutor() as elsewhere:
        elsewhere.submit(assert_finds_markers, estimator).result()
    bound = [session for session in gpu.sessions if session.threads]
    assert [session.uses_graph for session in bound] == [True, True]
    assert {session.options["user_compute_stream"] for session in gpu.sessions} == {"1234"}
    assert len(bound[0].threads | bound[1].threads) == 1
    assert bound[1].get_inputs()[0].shape == [8, 3, 192, 144]


def test_padding_changes_no_bit(gpu, marker_model):
    frames = walking_frames(3, 3)
    alone, padded = (Estimator(marker_model, provider="cuda", batch_size=size)(frames) for size in (1, 4))
    assert_same_people(padded, alone)


def test_a_few_rectangles_serve_every_shape_of_frame(gpu, marker_model):
    estimator = Estimator(marker_model, provider="cuda", batch_size=2, tight_detector=True)
    for size in ((640, 360), (700, 300), (320, 240), (400, 400), (330, 300), (360, 640)):
        assert_finds_markers(estimator, 1, 1, size)
    shapes = [session.get_inputs()[0].shape for session in gpu.sessions if session.threads]
    assert [shape[2:] for shape in shapes] == [[160, 256], [192, 144], [192, 256], [256, 256], [256, 160]]


def test_a_graph_that_replays_stale_answers_is_given_up(gpu, marker_model, caplog):
    def runs_only_once(session):
        has_run, session.has_run = hasattr(session, "has_run"), True
        return not (session.uses_graph and has_run)

    gpu.before_run = runs_only_once
    estimator = Estimator(marker_model, provider="cuda")
    assert estimator.warnings == [
        f"{name}: CUDA graphs gave other answers than the plain path; using plain fp32"
        for name in ("detector.onnx", "pose.onnx")
    ]
    assert caplog.messages == estimator.warnings
    assert_finds_markers(estimator)


def failing_graphs(text):
    def before_run(session):
        if session.uses_graph:
            raise RuntimeError(text)
        return True

    return before_run


def test_a_graph_that_cannot_be_captured_is_given_up(gpu, marker_model):
    gpu.before_run = failing_graphs("not all nodes are on CUDA")
    estimator = Estimator(marker_model, provider="cuda")
    assert (
        estimator.warnings[0]
        == "detector.onnx: CUDA graphs failed (not all nodes are on CUDA); using plain fp32"
    )
    assert_finds_markers(estimator)


@pytest.mark.parametrize(
    ("text", "fault"),
    [("CUDA failure 2: out of memory", Fault.OUT_OF_MEMORY), ("CUDA failure 700", Fault.STICKY)],
)
def test_a_fault_of_the_gpu_is_not_stepped_around(gpu, marker_model, text, fault):
    gpu.before_run = failing_graphs(text)
    with pytest.raises(DeviceError) as raised:
        Estimator(marker_model, provider="cuda")
    assert classify(raised.value) is fault


def test_a_gpu_that_never_agrees_with_itself_is_refused(gpu, marker_model):
    gpu.before_run = lambda session: False
    with pytest.raises(DeviceError, match="plain fp32 gave other answers"):
        Estimator(marker_model, provider="cuda")


def test_wrong_kernels_are_replaced_by_opencv(gpu, marker_model):
    gpu.edit_source = lambda source: source.replace("+ x_start", "- x_start")
    estimator = Estimator(marker_model, provider="cuda")
    assert estimator.warnings == ["the GPU's crop differs from OpenCV's; using OpenCV, which is slower"]
    frames = walking_frames(2, 2)
    assert_same_people(estimator(frames), Estimator(marker_model, provider="cpu")(frames))


def is_half(session):
    return any(
        tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in onnx.load(session.model).graph.initializer
    )


@pytest.mark.parametrize(("precision", "halved"), [("fp16", [True, False]), ("fp16-all", [True, True])])
def test_half_precision_is_for_the_detector_unless_asked(gpu, marker_model, precision, halved):
    estimator = Estimator(marker_model, provider="cuda", precision=precision)
    assert estimator.warnings == []
    assert [is_half(session) for session in gpu.sessions if session.threads] == halved
    assert_finds_markers(estimator)


def test_a_network_that_half_precision_spoils_keeps_fp32_and_its_graph(gpu, marker_model, tmp_path):
    folder = shutil.copytree(marker_model, tmp_path / "pair")
    model = onnx.load(folder / "detector.onnx")
    model.graph.node[-1].output[0] = "small"
    for operator, source, factor, target in (
        ("Mul", "small", 1e6, "large"),
        ("Mul", "large", 1e-6, "output"),
    ):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(factor), f"to_{target}"))
        model.graph.node.append(onnx.helper.make_node(operator, [source, f"to_{target}"], [target]))
    onnx.save(model, folder / "detector.onnx")
    estimator = Estimator(folder, provider="cuda", precision="fp16")
    assert estimator.warnings == [
        "detector.onnx: fp16 + CUDA graphs gave other answers than the plain path; using CUDA graphs"
    ]
    assert_finds_markers(estimator)


def test_tensorrt_builds_each_engine_once_and_all_before_the_first_frame(gpu, marker_model):
    def engines_built(**settings):
        gpu.sessions.clear()
        estimator = Estimator(
            marker_model, provider="tensorrt", batch_size=2, tight_detector=True, **settings
        )
        opened = len(gpu.sessions)
        assert_finds_markers(estimator, size=(360, 640))
        assert len(gpu.sessions) == opened
        return [session.built_engine for session in gpu.sessions if session.provider.startswith("Tensorrt")]

    assert engines_built() == [True] * 6
    assert gpu.sessions[-1].options["trt_profile_opt_shapes"] == "input:2x3x192x144"
    assert engines_built() == [False] * 6
    assert engines_built(precision="fp16") == [True] * 5 + [False]


def test_actors_never_see_half_an_engine(private_cache, marker_model):
    network, all_building = marker_model / "pose.onnx", Barrier(4)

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
    assert has_gpu() is expected


@pytest.mark.skipif(has_gpu(), reason="this machine has a GPU")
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
        assert Estimator(marker_model).provider == "cpu"

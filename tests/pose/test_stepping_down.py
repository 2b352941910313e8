"""Faster ways that are wrong, on the simulated GPU: each is noticed, named and given up."""

import shutil

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from rayjobs import Estimator, RayjobsError
from rayjobs.device import DeviceError
from rayjobs.errors import Fault, classify
from rayjobs.models.catalogue import resolve
from rayjobs.people import HANDS
from rayjobs.pose.dwpose import DWPose
from rayjobs.pose.loading import load_model
from rayjobs.pose.options import PoseOptions
from rayjobs.pose.runtime.half_precision import with_half_backbone
from tests.support.marker_networks import Graph
from tests.support.markers import (
    assert_finds_markers,
    assert_same_people,
    draw_people,
    walking_frames,
    write_marker_model,
)
from tests.support.simulated_gpu import is_half

pytestmark = pytest.mark.slow


def lower_scores(outputs):
    outputs[0][..., 4] *= 0.95


def shift_boxes(outputs):
    outputs[0][..., 0] += 0.4  # of a cell


def widen_boxes(outputs):
    outputs[0][..., 2] += 0.08


def lower_peaks(outputs):
    for rows in outputs:
        rows *= 0.96


def move_one_fingertip(outputs):
    outputs[0][:, 111] = np.roll(outputs[0][:, 111], 4, axis=-1)


SUBTLE_FAULTS = [
    ("detector.onnx", lower_scores, "scores"),
    ("detector.onnx", shift_boxes, "positions"),
    ("detector.onnx", widen_boxes, "positions"),
    ("pose.onnx", lower_peaks, "scores"),
    ("pose.onnx", move_one_fingertip, "positions"),
]


def in_graphs_of(name, spoil):
    return lambda session, outputs: session.uses_graph and session.model.name == name and spoil(outputs)


def gave_other(name, difference):
    return f"{name}: CUDA graphs gave other {difference} than the plain path; using plain fp32"


@pytest.mark.parametrize(("name", "spoil", "difference"), SUBTLE_FAULTS)
def test_a_subtle_fault_of_a_trained_pair_shows_at_warm_up(gpu, reference_data, name, spoil, difference):
    gpu.after_run = in_graphs_of(name, spoil)
    estimator = Estimator(reference_data / "standin", provider="cuda", batch_size=2)
    assert estimator.warnings == [gave_other(name, difference)]


@pytest.mark.parametrize(("name", "spoil", "difference"), SUBTLE_FAULTS)
def test_a_model_that_sees_nobody_at_warm_up_is_checked_on_its_first_people(
    gpu, marker_model, name, spoil, difference
):
    frames = walking_frames(2, 2)
    expected = Estimator(marker_model, provider="cuda", batch_size=2)(frames)
    estimator = Estimator(marker_model, provider="cuda", batch_size=2)
    assert not any(estimator([draw_people([])] * 6))
    gpu.after_run = in_graphs_of(name, spoil)
    assert_same_people(estimator(frames), expected)
    assert estimator.warnings == [gave_other(name, difference)]


@pytest.mark.parametrize("precision", ["fp32", "fp16-all"])
def test_a_sound_trained_pair_passes_and_is_then_run_only_once(gpu, reference_data, precision):
    estimator = Estimator(reference_data / "standin", provider="cuda", batch_size=2, precision=precision)
    plain_runs = [session.plain_runs for session in gpu.sessions]
    estimator(walking_frames(2))
    assert estimator.warnings == []
    assert [session.plain_runs for session in gpu.sessions] == plain_runs == [3, 0, 3, 0]


def test_the_check_goes_on_until_it_has_seen_a_hand(gpu, marker_model, monkeypatch):
    findings, shows_hands = DWPose._findings, []

    def without_hands(*arguments):
        found = findings(*arguments)
        found.scores[:, HANDS] *= bool(shows_hands)
        return found

    monkeypatch.setattr(DWPose, "_findings", without_hands)
    estimator = Estimator(marker_model, provider="cuda", batch_size=2)
    gpu.after_run = in_graphs_of("pose.onnx", move_one_fingertip)
    estimator(walking_frames(6))
    assert estimator.warnings == []
    shows_hands.append(True)
    assert_finds_markers(estimator)
    assert estimator.warnings == [gave_other("pose.onnx", "positions")]


def test_what_one_copy_of_a_network_gives_up_the_other_does_too(gpu, marker_model):
    estimator = Estimator(marker_model, provider="cuda", batch_size=2, detect_every=2)
    _, first, second = gpu.bound_sessions
    ran = []
    gpu.after_run = lambda session, outputs: session is first and move_one_fingertip(outputs)
    estimator(walking_frames(4))
    gpu.before_run = lambda session: not ran.append(session)
    assert_finds_markers(estimator, frame_count=8)
    assert first.threads != second.threads and estimator.warnings == [gave_other("pose.onnx", "positions")]
    assert len(set(ran)) == 3 and {first, second}.isdisjoint(ran)


def test_a_layout_that_fails_is_given_up_before_the_precision(gpu, tmp_path):
    gpu.after_run = lambda session, outputs: session.options["prefer_nhwc"] == "1" and lower_scores(outputs)
    estimator = Estimator(write_marker_model(tmp_path, gain=1), provider="cuda", precision="fp16")
    assert_finds_markers(estimator)
    assert estimator.warnings == [
        "detector.onnx: fp16 + NHWC + CUDA graphs gave other scores than the plain path; using fp16"
    ]


@pytest.mark.parametrize(("layout", "expected"), [("auto", "10"), ("nchw", "00"), ("nhwc", "11")])
def test_nhwc_is_for_half_precision_unless_asked(gpu, marker_model, layout, expected):
    load_model(resolve(marker_model), PoseOptions(precision="fp16"), "cuda", 2, 1, layout=layout)
    assert [session.options["prefer_nhwc"] for session in gpu.bound_sessions] == list(expected)


def test_a_graph_that_replays_stale_answers_is_given_up(gpu, marker_model, caplog):
    gpu.before_run = lambda session: not session.uses_graph or gpu.capturing_thread is not None
    estimator = Estimator(marker_model, provider="cuda")
    assert_finds_markers(estimator)
    assert sorted(estimator.warnings) == [
        gave_other("detector.onnx", "scores"),
        gave_other("pose.onnx", "positions"),
    ]
    assert caplog.messages == estimator.warnings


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
    [
        ("CUDA failure 2: out of memory", Fault.OUT_OF_MEMORY),
        ("CUBLAS failure 3: the resource allocation failed", Fault.OUT_OF_MEMORY),
        ("CUDA failure 700", Fault.STICKY),
        ("CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED", Fault.START_UP),
    ],
)
def test_a_fault_of_the_gpu_is_not_stepped_around(gpu, marker_model, text, fault):
    gpu.before_run = failing_graphs(text)
    with pytest.raises(DeviceError, match=f"^the GPU did not start: {text}") as raised:
        Estimator(marker_model, provider="cuda")
    assert classify(raised.value) is fault


def test_a_gpu_that_never_agrees_with_itself_is_refused(gpu, marker_model):
    gpu.before_run = lambda session: False
    with pytest.raises(DeviceError, match="plain fp32 gave other scores"):
        Estimator(marker_model, provider="cuda")(walking_frames(1))


def test_wrong_kernels_are_replaced_by_opencv(gpu, marker_model):
    gpu.edit_source = lambda source: source.replace("+ matrix.x_start", "- matrix.x_start")
    estimator = Estimator(marker_model, provider="cuda")
    assert estimator.warnings == ["the GPU's crop differs from OpenCV's; using OpenCV, which is slower"]
    frames = walking_frames(2, 2)
    assert_same_people(estimator(frames), Estimator(marker_model, provider="cpu")(frames))


@pytest.mark.parametrize(("precision", "halved"), [("fp16", [True, False]), ("fp16-all", [True, True])])
def test_half_precision_is_for_the_detector_unless_asked(gpu, tmp_path, precision, halved):
    estimator = Estimator(write_marker_model(tmp_path, gain=1), provider="cuda", precision=precision)
    assert_finds_markers(estimator)
    assert estimator.warnings == []
    assert [is_half(session) for session in gpu.bound_sessions] == halved


def test_a_network_that_half_precision_spoils_keeps_fp32_and_its_graph(gpu, reference_data):
    gpu.after_run = lambda session, outputs: is_half(session) and lower_scores(outputs)
    estimator = Estimator(reference_data / "standin", provider="cuda", precision="fp16", batch_size=2)
    assert estimator.warnings == [
        "detector.onnx: fp16 + NHWC + CUDA graphs gave other scores than the plain path; using CUDA graphs"
    ]


def test_weights_that_fp16_cannot_hold_stay_in_fp32(gpu, tmp_path):
    estimator = Estimator(write_marker_model(tmp_path, gain=2.0**20), provider="cuda", precision="fp16")
    assert_finds_markers(estimator)
    assert estimator.warnings == [
        "detector.onnx: fp16 + NHWC + CUDA graphs gave other scores than the plain path; using plain fp32"
    ]


@pytest.mark.parametrize("detect_every", [1, 4])
@pytest.mark.parametrize("name", ["detector.onnx", "pose.onnx"])
def test_nan_in_the_middle_of_a_video_steps_down_and_loses_nobody(gpu, tmp_path, name, detect_every):
    model = write_marker_model(tmp_path, gain=1)
    estimator = Estimator(
        model, provider="cuda", precision="fp16-all", batch_size=2, detect_every=detect_every
    )
    assert_finds_markers(estimator, frame_count=13)
    graphs = sum(session.uses_graph for session in gpu.sessions)

    def overflow(session, outputs):
        if session.model.name == name and is_half(session):
            outputs[0][0, 5, 4] = np.nan

    gpu.after_run = overflow
    assert_finds_markers(estimator, frame_count=6)
    assert estimator.warnings == [f"{name}: fp16 + NHWC + CUDA graphs gave NaN or infinity; using plain fp32"]
    assert sum(session.uses_graph for session in gpu.sessions) == graphs, "none is captured this late"


@pytest.mark.parametrize("name", ["detector.onnx", "pose.onnx"])
@pytest.mark.parametrize(
    ("provider", "cause"),
    [
        ("cpu", "it gave NaN or infinity in fp32 on the CPU, so the network is at fault"),
        ("cuda", "plain fp32 gave NaN or infinity, so the fault is in the GPU or the network's file"),
    ],
)
def test_nan_in_full_precision_is_an_error_that_names_the_network(
    gpu, marker_model, tmp_path, name, provider, cause
):
    folder = shutil.copytree(marker_model, tmp_path / "pair")
    model = onnx.load(folder / name)
    model.graph.node[-1].output[0], output = "sound", model.graph.node[-1].output[0]
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(np.nan), "nan"))
    model.graph.node.append(onnx.helper.make_node("Add", ["sound", "nan"], [output]))
    onnx.save(model, folder / name)
    with pytest.raises(RayjobsError, match=f"{name}: {cause}"):
        Estimator(folder, provider=provider)(walking_frames(1))


def test_an_estimator_outlives_a_frame_that_gave_nan(gpu, marker_model):
    estimator = Estimator(marker_model, provider="cuda", batch_size=2)
    assert_finds_markers(estimator, frame_count=6)
    gpu.after_run = lambda session, outputs: outputs[0].fill(np.nan)
    with pytest.raises(DeviceError, match="plain fp32 gave NaN"):
        estimator(walking_frames(1))
    gpu.after_run = lambda session, outputs: None
    assert_finds_markers(estimator)


def test_a_head_like_rtmposes_stays_in_fp32():
    graph, random = Graph(), np.random.default_rng(0)
    features = graph.Relu(graph.Conv("input", random.random((4, 3, 1, 1))))
    rows = graph.Reshape(graph.Conv(features, 99 * random.random((2, 4, 1, 1))), [0, 2, -1])
    graph.Div(rows, graph.Clip(graph.ReduceL2(rows, axes=[-1]), 1e-5), name="simcc")
    model = graph.model({"input": ["batch", 3, 8, 8]}, {"simcc": ["batch", 2, 64]})
    crops = {"input": 3 * random.random((2, 3, 8, 8), np.float32)}
    (expected,), (large,) = (ReferenceEvaluator(model).run([name], crops) for name in ("simcc", rows))
    assert np.square(large).max() > np.finfo(np.float16).max

    half = with_half_backbone(model)
    nodes = list(half.graph.node)
    half.graph.ClearField("node")
    half.graph.node.extend(sorted(nodes, key=lambda node: node.input[0] != "input"))
    values = ReferenceEvaluator(half).run(None, crops, intermediate=True)
    types = [(node.op_type, values[node.output[0]].dtype.name) for node in nodes if node.op_type != "Cast"]
    head = [(name, "float32") for name in ("Conv", "Reshape", "ReduceL2", "Clip", "Div")]
    assert types == [("Conv", "float16"), ("Relu", "float16"), *head]
    np.testing.assert_allclose(values["simcc"], expected, rtol=0.005)

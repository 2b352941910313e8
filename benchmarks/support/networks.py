"""The pairs of networks that the benchmarks run: of the real size, small, and at no cost."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import onnx
from onnx import helper

from benchmarks.support.clips import fingerprint, made_once, reference_path
from benchmarks.support.harness import work_folder
from benchmarks.support.layers import Layers, rtmpose_l, yolox_l
from rayjobs.extract.estimator import Estimator
from rayjobs.models import catalogue
from rayjobs.pose.runtime.sessions import CPU, open_session
from rayjobs.video.reader import read_frames

SURE = 0.5
"""The free detector leaves out weaker boxes, so that there is one person to a frame."""
STRIDES = (8, 16, 32)
DETECTOR_SIDE = 640
CROP_WIDTH, CROP_HEIGHT = 288, 384


@dataclass(frozen=True)
class Pair:
    label: str
    detector: Path
    pose: Path

    @property
    def folder(self) -> Path:
        return self.detector.parent


def add_input_options(parser: argparse.ArgumentParser, provider: bool = True) -> None:
    if provider:
        parser.add_argument("--provider", choices=["cpu", "cuda", "tensorrt"], default="cpu", help="for all")
    parser.add_argument(
        "--standin",
        type=Path,
        default=reference_path("standin"),
        help="a folder with a small trained pair that has DWPose's tensors",
    )
    parser.add_argument(
        "--clip", type=Path, default=reference_path("real/signer.mp4"), help="a video of one signer"
    )


def trained_pair(standin: Path | None) -> Pair:
    if standin:
        return _pair("small stand-in networks", standin)
    if catalogue.is_cached("dwpose"):
        return _pair("DWPose", "dwpose")
    sys.exit("Run `rayjobs models pull dwpose`, give --standin DIR, or set RAYJOBS_REFERENCE_DATA.")


def real_size_pair(standin: Path | None) -> Pair:
    """DWPose if it is in the cache. Otherwise its layers run beside the stand-in, which answers."""
    if catalogue.is_cached("dwpose"):
        return _pair("DWPose", "dwpose")
    small = trained_pair(standin)
    folder = work_folder(f"networks/real-size-{fingerprint(small.detector, small.pose)}")
    _save_once(folder / "detector.onnx", lambda: _with_yolox_l(onnx.load(small.detector)))
    _save_once(folder / "pose.onnx", lambda: _with_rtmpose_l(onnx.load(small.pose)))
    return _pair("generated networks of DWPose's size", folder)


def free_pair(standin: Path | None, clip: Path) -> Pair:
    """Networks that only repeat what the trained pair says of the clip's first frame."""
    trained = trained_pair(standin)
    folder = work_folder(f"networks/free-{fingerprint(trained.detector, trained.pose, clip)}")
    _, frame = next(read_frames(clip))
    _save_once(folder / "detector.onnx", lambda: _repeating_detector(trained, frame))
    _save_once(folder / "pose.onnx", lambda: _repeating_pose(trained, frame))
    return _pair("networks at no cost", folder)


def _pair(label: str, name_or_folder: str | Path) -> Pair:
    files = catalogue.resolve(name_or_folder).files
    return Pair(label, files["detector"], files["pose"])


def _save_once(path: Path, build: Callable[[], onnx.ModelProto]) -> None:
    made_once(path, lambda partial: onnx.save(build(), partial))


def _with_yolox_l(model: onnx.ModelProto) -> onnx.ModelProto:
    image = model.graph.input[0].name
    net = Layers(image)
    # Joined before the export's three Reshape nodes, which the product looks for to free the shape.
    maps = [node.input[0] for node in model.graph.node if node.op_type == "Reshape"]
    return _joined(model, net, dict(zip(maps, yolox_l(net, image), strict=True)))


def _with_rtmpose_l(model: onnx.ModelProto) -> onnx.ModelProto:
    crop = model.graph.input[0].name
    net = Layers(crop)
    rows = [output.name for output in model.graph.output]
    return _joined(model, net, dict(zip(rows, rtmpose_l(net, crop), strict=True)))


def _joined(model: onnx.ModelProto, net: Layers, costly: dict[str, str]) -> onnx.ModelProto:
    """Add to each named tensor a trace of its costly twin: too little to show, yet it must be computed."""
    traces = {name: net.node("Mul", twin, net.constant(1e-20)) for name, twin in costly.items()}
    nodes = list(net.nodes)
    for node in model.graph.node:
        nodes.append(node)
        if (name := node.output[0]) in traces:
            node.output[0] = f"{name}_answer"
            nodes.append(helper.make_node("Add", [node.output[0], traces[name]], [name]))
    graph = model.graph
    joined = helper.make_graph(
        nodes, graph.name, graph.input, graph.output, [*graph.initializer, *net.constants]
    )
    return helper.make_model(joined, opset_imports=model.opset_import, ir_version=model.ir_version)


def _repeating_detector(trained: Pair, frame: np.ndarray) -> onnx.ModelProto:
    ratio = DETECTOR_SIDE / max(frame.shape)
    small = cv2.resize(frame, None, fx=ratio, fy=ratio, interpolation=cv2.INTER_AREA)
    canvas = np.full((1, 3, DETECTOR_SIDE, DETECTOR_SIDE), 114, np.float32)
    canvas[0, :, : small.shape[0], : small.shape[1]] = small.transpose(2, 0, 1)
    session = open_session(trained.detector, [CPU])
    (answer,) = session.run(None, {session.get_inputs()[0].name: canvas})
    answer[answer[..., 4] * answer[..., 5] < SURE, 4] = 0

    # The export's layout, with each map cut to the input, so that this too runs on rectangles.
    net, levels, start = Layers("images"), [], 0
    shape = net.node("Shape", "images")
    batch = net.node("Max", net.node("Mul", shape, net.integers(1, 0, 0, 0)), net.integers(1))
    for stride in STRIDES:
        side = DETECTOR_SIDE // stride
        whole = net.constant(answer[0, start : start + side * side].T.reshape(1, -1, side, side))
        ends = net.node("Div", net.node("Gather", shape, net.integers(2, 3)), net.integers(stride))
        cut = net.node("Slice", whole, net.integers(0, 0), ends, net.integers(2, 3))
        levels.append(net.node("Reshape", net.node("Expand", cut, batch), net.integers(1, 85, -1)))
        start += side * side
    rows = net.node("Transpose", net.node("Concat", *levels, axis=2), perm=[0, 2, 1])
    return _model(net, {"images": canvas.shape}, {"output": (rows, answer.shape)})


def _repeating_pose(trained: Pair, frame: np.ndarray) -> onnx.ModelProto:
    """SimCC rows with one peak each, where the trained pair puts the points in the person's crop."""
    people = Estimator(trained.folder, provider="cpu")(frame)
    if not len(people):
        sys.exit("Nobody was found in the clip's first frame.")
    box, crop = people.boxes[0], np.array([CROP_WIDTH, CROP_HEIGHT])
    pixels_a_step = 1.25 * ((box[2:] - box[:2]) / crop).max() / 2
    steps = (people.keypoints[0] - (box[:2] + box[2:]) / 2) / pixels_a_step + crop

    net, outputs = Layers("input"), {}
    batch = net.node("Mul", net.node("Shape", "input"), net.integers(1, 0, 0, 0))
    batch = net.node("Max", net.node("Gather", batch, net.integers(0, 1, 2)), net.integers(1))
    for name, peaks, length in zip(("simcc_x", "simcc_y"), steps.T, 2 * crop, strict=True):
        rows = people.scores[0, :, None] / (1 + (np.arange(length) - peaks[:, None]) ** 2 / 72)
        outputs[name] = net.node("Expand", net.constant(rows[None]), batch), ("batch", *rows.shape)
    return _model(net, {"input": ("batch", 3, CROP_HEIGHT, CROP_WIDTH)}, outputs)


def _model(net: Layers, inputs: dict[str, tuple], outputs: dict[str, tuple[str, tuple]]) -> onnx.ModelProto:
    def declared(name: str, shape: tuple) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    names = {tensor: name for name, (tensor, _) in outputs.items()}
    for node in net.nodes:
        node.output[0] = names.get(node.output[0], node.output[0])
    graph = helper.make_graph(
        net.nodes,
        "repeating",
        [declared(name, shape) for name, shape in inputs.items()],
        [declared(name, shape) for name, (_, shape) in outputs.items()],
        net.constants,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)

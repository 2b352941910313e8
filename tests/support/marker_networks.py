"""The ONNX graphs behind markers.py."""

from itertools import pairwise

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from rayjobs.pose.ops.operations import cell_grid
from tests.support.markers import BLUE, POINT_COUNT


class Graph:
    """`graph.Add(a, 1.0)` appends a node and returns its output. Numbers and arrays become constants."""

    def __init__(self):
        self.nodes, self.constants = [], []

    def __getattr__(self, operator):
        def add_node(*inputs, name=None, **attributes):
            inputs = [value if isinstance(value, str) else self._constant(value) for value in inputs]
            output = name or f"{operator}_{len(self.nodes)}"
            self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
            return output

        return add_node

    def _constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def model(self, inputs, outputs):
        """`inputs` and `outputs` map names to shapes."""
        declared = [
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in tensors.items()]
            for tensors in (inputs, outputs)
        ]
        graph = helper.make_graph(self.nodes, "markers", *declared, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def _through_convolutions(graph, image, gain):
    for factor in (gain, 1 / gain) if gain else ():
        image = graph.Conv(image, np.eye(3)[..., None, None] * factor)
    return image


def _as_rgb(graph, image, is_bgr):
    return graph.Gather(image, [2, 1, 0], axis=1) if is_bgr else image


def detector(size, gain=None, is_bgr=False):
    """YOLOX's layout: each cell of stride 8 that is all blue reports the box of blue that it lies in."""
    graph = Graph()
    image = _through_convolutions(graph, _as_rgb(graph, "images", is_bgr), gain)
    red, green, blue = (graph.Slice(image, [channel], [channel + 1], [1]) for channel in range(3))
    # Grey, such as the letterbox's, has both red and green; a marker has only one.
    cover = graph.Clip(graph.Div(graph.Sub(blue, graph.Min(red, green)), float(BLUE)), 0.0, 1.0)

    def pooled(values, height, width):
        return graph.AveragePool(values, kernel_shape=[height, width], strides=[height, width])

    cells = pooled(cover, 8, 8)
    (left, right), (up, down) = (
        [_reach(graph, strip, axis, backwards) for backwards in (False, True)]
        for strip, axis in ((cells, 3), (cells, 2))
    )
    centres = [graph.Add(graph.Mul(graph.Sub(b, a), 0.5), 0.5) for a, b in ((left, right), (up, down))]
    sides = [
        graph.Log(graph.Max(graph.Sub(graph.Add(a, b), 1.0), 0.1)) for a, b in ((left, right), (up, down))
    ]
    inside = graph.Clip(graph.Mul(graph.Sub(cells, 0.9), 10.0), 0.0, 1.0)
    # Cells near the middle of their box score best.
    off_centre = graph.Add(graph.Abs(graph.Sub(left, right)), graph.Abs(graph.Sub(up, down)))
    central = graph.Div(0.95, graph.Add(graph.Mul(off_centre, 0.3), 1.0))
    fine = graph.Concat(*centres, *sides, inside, central, axis=1)
    heads = [fine, *(graph.Mul(pooled(fine, factor, factor), 0.0) for factor in (2, 4))]
    rows = graph.Concat(*(graph.Reshape(head, [1, 6, -1]) for head in heads), axis=2)
    graph.Pad(graph.Transpose(rows, perm=[0, 2, 1]), [0, 0, 0, 0, 0, 79], name="output")
    count = sum((size[0] // stride) * (size[1] // stride) for stride in (8, 16, 32))
    return graph.model({"images": [1, 3, size[1], size[0]]}, {"output": [1, count, 85]})


def nms_detector(size, label=0):
    """As mmdeploy exports YOLOX: BGR in, and out 1 x n x 5 boxes with scores, and their labels."""
    model = detector(size, is_bgr=True)
    graph = Graph()
    graph.nodes, graph.constants = list(model.graph.node), list(model.graph.initializer)
    places, sides, inside, central = (
        graph.Slice("output", [a], [b], [2]) for a, b in pairwise((0, 2, 4, 5, 6))
    )
    grid = cell_grid(size)
    centres = graph.Mul(graph.Add(places, grid[:, :2]), grid[:, 2:])
    halves = graph.Mul(graph.Exp(sides), grid[:, 2:] / 2)
    corners = graph.Concat(graph.Sub(centres, halves), graph.Add(centres, halves), axis=2)
    scores = graph.Mul(inside, central)
    kept = graph.NonMaxSuppression(corners, graph.Transpose(scores, perm=[0, 2, 1]), [200], [0.5], [0.01])
    dets = graph.Gather(
        graph.Concat(corners, scores, axis=2), graph.Gather(kept, 2, axis=1), axis=1, name="dets"
    )
    nothing = graph.Cast(graph.Mul(graph.Gather(dets, 4, axis=2), 0.0), to=TensorProto.INT64)
    graph.Add(nothing, label, name="labels")
    model = graph.model({"images": [1, 3, size[1], size[0]]}, {"dets": [1, "n", 5], "labels": [1, "n"]})
    model.graph.output[1].type.tensor_type.elem_type = TensorProto.INT64
    return model


def _reach(graph, cells, axis, backwards):
    """How much unbroken blue ends at each cell along `axis`, in cells, up to 31 of them."""
    total = graph.CumSum(cells, axis, reverse=int(backwards))
    # Blue lowers this by more than it adds, so its running maximum is the total at the last gap.
    at_gaps = graph.Relu(graph.Sub(total, graph.Mul(graph.Relu(graph.Sub(cells, 0.02)), 33.0)))
    kernel, pads = [1, 1], [0, 0, 0, 0]
    kernel[axis - 2], pads[axis - 2 + 2 * backwards] = 32, 31
    return graph.Sub(
        total, graph.MaxPool(graph.Pad(at_gaps, [0, 0, *pads[:2], 0, 0, *pads[2:]]), kernel_shape=kernel)
    )


def pose_network(size, gain=None, peak_scale=1.0, is_bgr=False):
    """SimCC's layout: a peak at each marker's centre of mass, as high as the marker is bright."""
    graph = Graph()
    red = (103.53, 57.375) if is_bgr else (123.675, 58.395)  # Each plane keeps its mean and deviation.
    mean, deviation = np.transpose([red, (116.28, 57.12)]).reshape(2, 2, 1, 1)
    crop = _through_convolutions(graph, _as_rgb(graph, "input", is_bgr), gain)
    levels = graph.Add(graph.Mul(graph.Slice(crop, [0], [2], [1]), deviation), mean)
    bright = graph.Relu(graph.Sub(levels, 100.0))
    for name, length, across in (("simcc_x", size[0], 2), ("simcc_y", size[1], 3)):
        profile = graph.ReduceSum(bright, [across], keepdims=0)
        mass = graph.ReduceSum(profile, [2])
        moment = graph.ReduceSum(graph.Mul(profile, np.arange(length) * 2.0), [2])
        distance = graph.Sub(np.arange(2.0 * length), graph.Div(moment, graph.Max(mass, 1e-3)))
        peak = graph.Div(
            graph.Clip(graph.Div(mass, 200.0), 0.0, 0.9), graph.Add(graph.Mul(graph.Abs(distance), 0.05), 1.0)
        )
        peak = peak if peak_scale == 1 else graph.Mul(peak, float(peak_scale))
        graph.Gather(peak, np.arange(POINT_COUNT) % 2, axis=1, name=name)
    outputs = {"simcc_x": ["batch", POINT_COUNT, 2 * size[0]], "simcc_y": ["batch", POINT_COUNT, 2 * size[1]]}
    return graph.model({"input": ["batch", 3, size[1], size[0]]}, outputs)

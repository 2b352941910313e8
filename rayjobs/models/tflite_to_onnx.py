"""TFLite to ONNX, for the operators that MediaPipe's networks use.

Every tensor with four axes goes from NHWC to NCHW, the input and outputs too, and the batch axis is freed.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
import tflite
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from rayjobs.models.tflite_file import ConversionError, Operator, TfliteNetwork, read_network

OPSET = 17
IR_VERSION = 8  # onnx would write a newer one than ONNX Runtime reads
_T = TypeVar("_T")


def convert(data: bytes, outputs: Sequence[int], any_size: bool = False) -> onnx.ModelProto:
    """The network with only those of its outputs, and without the work that the others need.

    `any_size` frees the height and width too, for a detector whose outputs have a row for each cell.
    """
    network = read_network(data)
    kept = [network.outputs[position] for position in outputs]
    graph = _Graph(network)
    for operator in _needed_for(kept, network.operators):
        if operator.name not in _TRANSLATORS:
            raise ConversionError(f"the TFLite operator {operator.name} is not supported")
        graph.names[operator.output] = _activated(
            graph, _TRANSLATORS[operator.name](graph, operator), operator
        )
    model = graph.finish(kept)
    if any_size:
        height, width = model.graph.input[0].type.tensor_type.shape.dim[2:]
        height.dim_param, width.dim_param = "height", "width"
        for output in model.graph.output:
            output.type.tensor_type.shape.dim[1].dim_param = "rows"
    return model


def _needed_for(outputs: Sequence[int], operators: list[Operator]) -> list[Operator]:
    needed = set(outputs)
    for operator in reversed(operators):
        if operator.output in needed:
            needed.update(operator.inputs)
    return [operator for operator in operators if operator.output in needed]


def _channels_first(per_axis: Sequence[_T]) -> list[_T]:
    return [per_axis[axis] for axis in (0, 3, 1, 2)] if len(per_axis) == 4 else list(per_axis)


def _axis(axis: int, rank: int) -> int:
    return _channels_first(range(rank)).index(axis % rank)


class _Graph:
    """The ONNX graph as it grows. `names` says which of its values holds each TFLite tensor."""

    def __init__(self, network: TfliteNetwork) -> None:
        self.shapes, self.constants, self._input = network.shapes, network.constants, network.input
        self.names = {network.input: "input"}
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []

    def node(self, kind: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [item if isinstance(item, str) else self._weight(item) for item in inputs]
        name = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def operands(self, operator: Operator) -> list[str | NDArray[Any]]:
        """The inputs of an operator that broadcasts, with constants laid out like its output."""
        rank = len(self.shapes[operator.output])

        def laid_out(constant: NDArray[Any]) -> NDArray[Any]:
            return constant[(None,) * (rank - constant.ndim)].transpose(_channels_first(range(rank)))

        return [self.names.get(index) or laid_out(self.constants[index]) for index in operator.inputs]

    def finish(self, outputs: Sequence[int]) -> onnx.ModelProto:
        results = {f"output_{position}": index for position, index in enumerate(outputs)}
        for name, index in results.items():
            self._nodes.append(helper.make_node("Identity", [self.names[index]], [name]))
        declared = [self._declare(name, index) for name, index in results.items()]
        inputs = [self._declare("input", self._input)]
        graph = helper.make_graph(self._nodes, "converted", inputs, declared, self._weights)
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)])

    def _weight(self, array: NDArray[Any]) -> str:
        name = f"weight_{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(array, name))
        return name

    def _declare(self, name: str, index: int) -> onnx.ValueInfoProto:
        shape: list[str | int] = ["batch", *_channels_first(self.shapes[index])[1:]]
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def _integers(values: Sequence[int]) -> NDArray[np.int64]:
    return np.array(values, np.int64)


def _activated(graph: _Graph, value: str, operator: Operator) -> str:
    kinds = tflite.ActivationFunctionType
    match getattr(operator.options, "FusedActivationFunction", lambda: kinds.NONE)():
        case kinds.NONE:
            return value
        case kinds.RELU:
            return graph.node("Relu", value)
        case kinds.RELU6:
            return graph.node("Clip", value, np.array(0, np.float32), np.array(6, np.float32))
    raise ConversionError(f"the activation of a TFLite {operator.name} is not supported")


def _window(
    graph: _Graph, operator: Operator, kernel: Sequence[int], dilations: Sequence[int]
) -> dict[str, Any]:
    """Strides and pads. The output's size tells the padding; TFLite puts its odd pixel at the end."""
    strides = operator.options.StrideH(), operator.options.StrideW()
    before, after = graph.shapes[operator.inputs[0]][1:3], graph.shapes[operator.output][1:3]
    totals = [
        max(0, (after[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1 - before[axis])
        for axis in (0, 1)
    ]
    pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    return {"kernel_shape": kernel, "strides": strides, "pads": pads, "dilations": dilations}


def _convolution(graph: _Graph, operator: Operator) -> str:
    source, (weights, *bias) = operator.inputs[0], (graph.constants[index] for index in operator.inputs[1:])
    depthwise = operator.name == "DEPTHWISE_CONV_2D"
    dilations = operator.options.DilationHFactor(), operator.options.DilationWFactor()
    return graph.node(
        "Conv",
        graph.names[source],
        weights.transpose((3, 0, 1, 2) if depthwise else (0, 3, 1, 2)),
        *bias,
        group=graph.shapes[source][3] if depthwise else 1,
        **_window(graph, operator, weights.shape[1:3], dilations),
    )


def _max_pool(graph: _Graph, operator: Operator) -> str:
    kernel = operator.options.FilterHeight(), operator.options.FilterWidth()
    value = graph.names[operator.inputs[0]]
    if value.startswith("Pad"):  # ONNX Runtime would fold it into the pool, whose padding is not zeros
        value = graph.node("Max", value, value)
    return graph.node("MaxPool", value, **_window(graph, operator, kernel, (1, 1)))


def _pad(graph: _Graph, operator: Operator) -> str:
    before, after = zip(*_channels_first(graph.constants[operator.inputs[1]].tolist()), strict=True)
    return graph.node("Pad", graph.names[operator.inputs[0]], _integers(before + after))


def _resize(graph: _Graph, operator: Operator) -> str:
    before, after = (_channels_first(graph.shapes[index]) for index in (operator.inputs[0], operator.output))
    if any(new % old for new, old in zip(after, before, strict=True)):
        raise ConversionError("a TFLite RESIZE_BILINEAR must enlarge by a whole factor")
    mapping = "half_pixel" if operator.options.HalfPixelCenters() else "asymmetric"
    return graph.node(
        "Resize",
        graph.names[operator.inputs[0]],
        "",
        np.divide(after, before, dtype=np.float32),
        mode="linear",
        coordinate_transformation_mode="align_corners" if operator.options.AlignCorners() else mapping,
    )


def _reshaped(graph: _Graph, source: int, shape: Sequence[int]) -> str:
    """Elements keep TFLite's order, so the channels go last for the moment."""
    value = graph.names[source]
    if len(graph.shapes[source]) == 4:
        value = graph.node("Transpose", value, perm=(0, 2, 3, 1))
    value = graph.node("Reshape", value, _integers([0, -1, *shape[2:]]))
    return graph.node("Transpose", value, perm=(0, 3, 1, 2)) if len(shape) == 4 else value


def _fully_connected(graph: _Graph, operator: Operator) -> str:
    weights, *bias = (graph.constants[index] for index in operator.inputs[1:])
    rows = _reshaped(graph, operator.inputs[0], (1, weights.shape[1]))
    return graph.node("Gemm", rows, weights, *bias, transB=1)


def _mean(graph: _Graph, operator: Operator) -> str:
    if sorted(graph.constants[operator.inputs[1]].tolist()) != [1, 2]:
        raise ConversionError("a TFLite MEAN must be over height and width")
    pooled = graph.node("GlobalAveragePool", graph.names[operator.inputs[0]])
    return pooled if operator.options.KeepDims() else graph.node("Flatten", pooled)


def _concatenation(graph: _Graph, operator: Operator) -> str:
    axis = _axis(operator.options.Axis(), len(graph.shapes[operator.output]))
    return graph.node("Concat", *graph.operands(operator), axis=axis)


def _slice(graph: _Graph, operator: Operator) -> str:
    options = operator.options
    masks = (
        options.BeginMask,
        options.EndMask,
        options.EllipsisMask,
        options.NewAxisMask,
        options.ShrinkAxisMask,
    )
    if any(mask() for mask in masks):
        raise ConversionError("a TFLite STRIDED_SLICE with masks is not supported")
    starts, ends, steps = (
        _channels_first(graph.constants[index].tolist())[1:] for index in operator.inputs[1:]
    )
    axes = range(1, 1 + len(starts))
    return graph.node("Slice", graph.names[operator.inputs[0]], *map(_integers, (starts, ends, axes, steps)))


_TRANSLATORS: dict[str, Callable[[_Graph, Operator], str]] = {
    "ADD": lambda graph, operator: graph.node("Add", *graph.operands(operator)),
    "CONCATENATION": _concatenation,
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _convolution,
    "DEPTH_TO_SPACE": lambda graph, operator: graph.node(
        "DepthToSpace", *graph.operands(operator), blocksize=operator.options.BlockSize(), mode="DCR"
    ),
    "FULLY_CONNECTED": _fully_connected,
    "LOGISTIC": lambda graph, operator: graph.node("Sigmoid", *graph.operands(operator)),
    "MAX_POOL_2D": _max_pool,
    "MEAN": _mean,
    "PAD": _pad,
    "PRELU": lambda graph, operator: graph.node("PRelu", *graph.operands(operator)),
    "RESHAPE": lambda graph, operator: _reshaped(graph, operator.inputs[0], graph.shapes[operator.output]),
    "RESIZE_BILINEAR": _resize,
    "STRIDED_SLICE": _slice,
}

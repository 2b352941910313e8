"""A network whose backbone runs in fp16, and whose head stays in fp32.

A pose head's normalisation overflows fp16, and a position in pixels loses its fraction there.
"""

import warnings
from collections.abc import Iterable

import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16


def with_half_backbone(model: onnx.ModelProto) -> onnx.ModelProto:
    """The backbone is all that leads to a convolution, so the last convolutions are part of the head."""
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    for number, node in enumerate(graph.node):
        node.name = f"node_{number}"  # The converter names its casts after them.
    backbone, head = _split(graph)
    if not backbone:
        return model
    weights = {tensor.name: tensor for tensor in graph.initializer}
    types = {value.name: value for value in (*graph.value_info, *graph.output)}
    read_later = _inputs_of(head) | {value.name for value in graph.output}
    handed_on = [types[name] for node in backbone for name in node.output if name in read_later]
    own_weights = [weights[name] for name in sorted(_inputs_of(backbone) & weights.keys())]
    inputs = [value for value in graph.input if value.name not in weights]
    part = onnx.helper.make_graph(backbone, graph.name, inputs, handed_on, own_weights)
    half = _convert(
        onnx.helper.make_model(part, opset_imports=model.opset_import, ir_version=model.ir_version)
    )

    for name in sorted(_inputs_of(head) & weights.keys()):  # A copy, since the backbone may use it too.
        half.graph.initializer.append(weights[name])
        half.graph.initializer[-1].name = f"{name}_fp32"
    for node in head:
        node.input[:] = [f"{name}_fp32" if name in weights else name for name in node.input]
    half.graph.node.extend(head)
    half.graph.ClearField("output")
    half.graph.output.extend(graph.output)
    return half


def _split(graph: onnx.GraphProto) -> tuple[list[onnx.NodeProto], list[onnx.NodeProto]]:
    backbone, head, needed = list[onnx.NodeProto](), list[onnx.NodeProto](), set[str]()
    for node in reversed(graph.node):
        is_needed = not needed.isdisjoint(node.output)
        (backbone if is_needed else head).insert(0, node)
        if is_needed or node.op_type == "Conv":
            needed.update(filter(None, node.input))
    return backbone, head


def _inputs_of(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    return {name for node in nodes for name in node.input if name}


def _convert(model: onnx.ModelProto) -> onnx.ModelProto:
    with warnings.catch_warnings(action="ignore"):  # It remarks on every tiny weight that it rounds.
        half: onnx.ModelProto = convert_float_to_float16(model, keep_io_types=True)
    # It casts a tensor once for each float32 operator that reads it, each time to the same name.
    distinct = list({tuple(node.output): node for node in half.graph.node}.values())
    half.graph.ClearField("node")
    half.graph.node.extend(distinct)
    return half

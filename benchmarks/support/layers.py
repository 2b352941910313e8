"""YOLOX-l and RTMPose-l, layer for layer, as ONNX nodes with random weights."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rayjobs.people import POINT_COUNT

STAGES = ((128, 3), (256, 9), (512, 9), (1024, 3))
"""YOLOX-l's channels and blocks. RTMPose-l has six blocks for its nine."""


class Layers:
    """Nodes to add to a graph. A tensor is its name, and its channels are remembered."""

    def __init__(self, image: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._channels = {image: 3}
        self._random = np.random.default_rng(0)

    def constant(self, value: object, dtype: type = np.float32) -> str:
        name = f"generated_constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def node(self, operator: str, *inputs: str, channels: int = 0, **attributes: object) -> str:
        name = f"generated_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        self._channels[name] = channels or self._channels.get(inputs[0], 0)
        return name

    def weights(self, *shape: int, fan_in: int) -> str:
        # With the biases, this scale keeps values near 1 at any depth: denormals would slow a CPU.
        return self.constant(self._random.standard_normal(shape, np.float32) / np.float32(fan_in**0.5))

    def conv(self, x: str, channels: int, side: int = 1, stride: int = 1, groups: int = 1) -> str:
        depth = self._channels[x] // groups
        kernel = self.weights(channels, depth, side, side, fan_in=depth * side * side)
        shape = {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [side // 2] * 4}
        bias = self.weights(channels, fan_in=4)
        return self.node("Conv", x, kernel, bias, channels=channels, group=groups, **shape)

    def silu(self, x: str) -> str:
        return self.node("Mul", x, self.node("Sigmoid", x))

    def unit(self, x: str, channels: int, side: int = 1, stride: int = 1, groups: int = 1) -> str:
        return self.silu(self.conv(x, channels, side, stride, groups))

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        return self.node("MatMul", x, self.weights(inputs, outputs, fan_in=inputs))

    def concat(self, *parts: str) -> str:
        return self.node("Concat", *parts, axis=1, channels=sum(self._channels[part] for part in parts))

    def pyramid_pool(self, x: str, channels: int) -> str:
        x = self.unit(x, channels // 2)
        pools = (
            self.node("MaxPool", x, kernel_shape=[side] * 2, pads=[side // 2] * 4) for side in (5, 9, 13)
        )
        return self.unit(self.concat(x, *pools), channels)


def yolox_l(net: Layers, image: str) -> list[str]:
    """The (N, 85, H / stride, W / stride) maps of strides 8, 16 and 32."""

    def cross_stage(x: str, channels: int, blocks: int = 3, shortcut: bool = False) -> str:
        main = net.unit(x, channels // 2)
        for _ in range(blocks):
            block = net.unit(net.unit(main, channels // 2), channels // 2, 3)
            main = net.node("Add", block, main) if shortcut else block
        return net.unit(net.concat(main, net.unit(x, channels // 2)), channels)

    def every_other(x: str, axis: int, start: int) -> str:
        return net.node("Slice", x, *map(net.integers, (start, 2**31, axis, 2)))

    def doubled(x: str) -> str:
        return net.node("Resize", x, net.constant([]), net.constant([1, 1, 2, 2]), mode="nearest")

    def head(x: str) -> str:
        x = net.unit(x, 256)
        classes, boxes = (net.unit(net.unit(x, 256, 3), 256, 3) for _ in range(2))
        scores = net.node("Sigmoid", net.conv(boxes, 1)), net.node("Sigmoid", net.conv(classes, 80))
        return net.concat(net.conv(boxes, 4), *scores)

    quarters = (every_other(every_other(image, 2, row), 3, column) for column in (0, 1) for row in (0, 1))
    x = net.unit(net.concat(*quarters), 64, 3)
    features = []
    for channels, blocks in STAGES:
        last = channels == 1024
        x = net.unit(x, channels, 3, 2)
        x = cross_stage(net.pyramid_pool(x, channels) if last else x, channels, blocks, shortcut=not last)
        features.append(x)

    top = net.unit(features[3], 512)
    middle = net.unit(cross_stage(net.concat(doubled(top), features[2]), 512), 256)
    fine = cross_stage(net.concat(doubled(middle), features[1]), 256)
    medium = cross_stage(net.concat(net.unit(fine, 256, 3, 2), middle), 512)
    coarse = cross_stage(net.concat(net.unit(medium, 512, 3, 2), top), 1024)
    return [head(fine), head(medium), head(coarse)]


def rtmpose_l(net: Layers, crop: str) -> list[str]:
    """The (N, 133, 576) and (N, 133, 768) SimCC rows of 288x384 crops."""

    def cross_stage(x: str, channels: int, blocks: int, shortcut: bool) -> str:
        half = channels // 2
        main = net.unit(x, half)
        for _ in range(blocks):
            block = net.unit(net.unit(net.unit(main, half, 3), half, 5, groups=half), half)
            main = net.node("Add", block, main) if shortcut else block
        x = net.concat(main, net.unit(x, half))
        attention = net.node("HardSigmoid", net.conv(net.node("GlobalAveragePool", x), channels))
        return net.unit(net.node("Mul", x, attention), channels)

    def normalised(x: str) -> str:
        return net.node("Div", x, net.node("ReduceL2", x, axes=[-1]))

    x = net.unit(net.unit(net.unit(crop, 32, 3, 2), 32, 3), 64, 3)
    for channels, blocks in STAGES:
        last = channels == 1024
        x = net.unit(x, channels, 3, 2)
        x = cross_stage(net.pyramid_pool(x, channels) if last else x, channels, min(blocks, 6), not last)

    x = net.node("Reshape", net.conv(x, POINT_COUNT, 7), net.integers(0, POINT_COUNT, -1))
    tokens = net.linear(normalised(x), 12 * 9, 256)
    # One gated attention unit over the points.
    x = normalised(tokens)
    gate, values, keys = (net.silu(net.linear(x, 256, width)) for width in (512, 512, 128))
    attention = net.node("Relu", net.node("MatMul", keys, net.node("Transpose", keys, perm=[0, 2, 1])))
    mixed = net.node("Mul", gate, net.node("MatMul", net.node("Mul", attention, attention), values))
    x = net.node("Add", tokens, net.linear(mixed, 512, 256))
    return [net.linear(x, 256, 576), net.linear(x, 256, 768)]

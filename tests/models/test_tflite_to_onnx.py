import numpy as np
import onnx
import onnxruntime
import pytest
import tflite
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from rayjobs.models.tflite_file import ConversionError
from rayjobs.models.tflite_to_onnx import convert
from tests.support.tflite_networks import ACTIVATIONS, NetworkMaker, enlarged, windows


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


class Layers:
    """Each layer takes a tensor with four axes and gives another; hypothesis draws its settings."""

    def __init__(self, draw):
        self.draw = draw
        self.random = np.random.default_rng(draw(st.integers(0, 1000)))
        self.net = NetworkMaker(
            self.noise(draw(st.integers(1, 3)), *draw(pairs(1, 9)), draw(st.integers(1, 5)))
        )

    def noise(self, *shape):
        return self.random.normal(0, 2, shape).astype(np.float32)

    def weights(self, *shape):
        array = self.noise(*shape) * (self.random.random(shape) < 0.6)
        array.flat[0] = 1
        tensor = self.net.constant(array, self.draw(st.sampled_from(["plain", "half", "sparse"])))
        return tensor, self.net.values[tensor]

    def activated(self, name, inputs, value, options, **fields):
        kind = self.draw(st.sampled_from(list(ACTIVATIONS)))
        fields["FusedActivationFunction"] = getattr(tflite.ActivationFunctionType, kind)
        return self.net.add(name, inputs, ACTIVATIONS[kind](value), options, **fields)

    def window(self, x, dilations, fill):
        kernel, strides = self.draw(pairs(1, 4)), self.draw(pairs(1, 3))
        fits = all((kernel[axis] - 1) * dilations[axis] < x.shape[1 + axis] for axis in (0, 1))
        padding = self.draw(st.sampled_from(["SAME", "VALID"] if fits else ["SAME"]))
        fields = {"StrideH": strides[0], "StrideW": strides[1], "Padding": getattr(tflite.Padding, padding)}
        return windows(x, kernel, strides, dilations, padding, fill), kernel, fields

    def convolution(self, tensor, x, depthwise=False):
        dilations = self.draw(pairs(1, 2))
        patches, kernel, fields = self.window(x, dilations, 0)
        channels, more = x.shape[3], self.draw(st.integers(1, 3))
        if depthwise:
            weights, w = self.weights(1, *kernel, channels * more)
            y = np.einsum("nhwcij,ijc->nhwc", patches.repeat(more, axis=3), w[0])
        else:
            weights, w = self.weights(more, *kernel, channels)
            y = np.einsum("nhwcij,oijc->nhwo", patches, w)
        bias, b = self.weights(y.shape[3])
        name, options = ("DEPTHWISE_CONV_2D", "DepthwiseConv2D") if depthwise else ("CONV_2D", "Conv2D")
        fields |= {"DilationHFactor": dilations[0], "DilationWFactor": dilations[1]}
        return self.activated(name, [tensor, weights, bias], y + b, f"{options}Options", **fields)

    def depthwise(self, tensor, x):
        return self.convolution(tensor, x, depthwise=True)

    def max_pool(self, tensor, x):
        patches, kernel, fields = self.window(x, (1, 1), -np.inf)
        fields |= {"FilterHeight": kernel[0], "FilterWidth": kernel[1]}
        return self.activated("MAX_POOL_2D", [tensor], patches.max((4, 5)), "Pool2DOptions", **fields)

    def pad(self, tensor, x):
        pads = [(0, 0), *(self.draw(pairs(0, 2)) for _ in range(3))]
        return self.net.add("PAD", [tensor, self.net.integers(pads)], np.pad(x, pads))

    def residual(self, tensor, x):
        logistic = (1 + np.tanh(x / 2)) / 2
        other = self.net.add("LOGISTIC", [tensor], logistic)
        return self.activated("ADD", [tensor, other], x + logistic, "AddOptions")

    def prelu(self, tensor, x):
        slopes, a = self.weights(1, 1, x.shape[3])
        return self.net.add("PRELU", [tensor, slopes], np.where(x < 0, a * x, x))

    def resize(self, tensor, x):
        mapping = self.draw(st.sampled_from(["HalfPixelCenters", "AlignCorners", None]))
        y = enlarged(x, self.draw(st.integers(2, 3)), mapping)
        inputs, fields = [tensor, self.net.integers(y.shape[1:3])], {mapping: True} if mapping else {}
        return self.net.add("RESIZE_BILINEAR", inputs, y, "ResizeBilinearOptions", **fields)

    def depth_to_space(self, tensor, x):
        weights, w = self.weights(8, 1, 1, x.shape[3])
        deep = x @ w[:, 0, 0].T
        tensor = self.net.add("CONV_2D", [tensor, weights, -1], deep, "Conv2DOptions", StrideH=1, StrideW=1)
        n, height, width, _ = x.shape
        y = deep.reshape(n, height, width, 2, 2, 2).swapaxes(2, 3).reshape(n, 2 * height, 2 * width, 2)
        return self.net.add("DEPTH_TO_SPACE", [tensor], y, "DepthToSpaceOptions", BlockSize=2)

    def concatenation(self, tensor, x):
        axis = self.draw(st.sampled_from([1, 2, 3, -1]))
        other = self.prelu(tensor, x)
        y = np.concatenate([x, self.net.values[other]], axis)
        return self.net.add("CONCATENATION", [tensor, other], y, "ConcatenationOptions", Axis=axis)

    def strided_slice(self, tensor, x):
        starts = [0, *(self.draw(st.integers(0, size - 1)) for size in x.shape[1:])]
        steps = [1, *(self.draw(st.integers(1, 2)) for _ in range(3))]
        inputs = [tensor, *map(self.net.integers, (starts, (1, *x.shape[1:]), steps))]
        y = x[tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]
        return self.net.add("STRIDED_SLICE", inputs, y, "StridedSliceOptions")

    def reshape(self, tensor, x):
        return self.net.add("RESHAPE", [tensor], x.reshape(len(x), *x.shape[:0:-1]))

    def heads(self, tensor, x):
        rows = self.net.add("RESHAPE", [tensor], x.reshape(len(x), -1, x.shape[3]))
        keep = self.draw(st.booleans())
        inputs = [tensor, self.net.integers([1, 2])]
        mean = self.net.add("MEAN", inputs, x.mean((1, 2), keepdims=keep), "ReducerOptions", KeepDims=keep)
        (weights, w), (bias, b) = self.weights(2, x[0].size), self.weights(2)
        y = x.reshape(len(x), -1) @ w.T + b
        return [
            tensor,
            rows,
            mean,
            self.activated("FULLY_CONNECTED", [tensor, weights, bias], y, "FullyConnectedOptions"),
        ]


LAYERS = [
    *("convolution", "depthwise", "max_pool", "pad", "residual", "prelu", "resize"),
    *("depth_to_space", "concatenation", "strided_slice", "reshape"),
]


def channels_first(array):
    return np.ascontiguousarray(array.transpose(0, 3, 1, 2)) if array.ndim == 4 else array


def run(model, batch):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, {"input": channels_first(batch)})


@pytest.mark.parametrize("first", LAYERS)
@settings(max_examples=20, phases=[Phase.generate])
@given(data=st.data())
def test_any_network_gives_its_own_answers_at_any_batch_size(first, data):
    layers, tensor = Layers(data.draw), 0
    for name in [first, *data.draw(st.lists(st.sampled_from(LAYERS), max_size=2))]:
        tensor = getattr(layers, name)(tensor, layers.net.values[tensor])
    outputs = layers.heads(tensor, layers.net.values[tensor])
    kept = data.draw(st.permutations(range(4)))[: data.draw(st.integers(3, 4))]

    answers = run(convert(layers.net.to_bytes(outputs), kept), layers.net.values[0])

    largest = max(np.abs(value).max() for value in layers.net.values)
    for answer, position in zip(answers, kept, strict=True):
        expected = channels_first(layers.net.values[outputs[position]])
        np.testing.assert_allclose(answer, expected, atol=2e-5 * largest, strict=True)


def test_an_unknown_operator_is_named_unless_only_a_dropped_output_needs_it():
    net = NetworkMaker(np.zeros((1, 2, 2, 3), np.float32))
    data = net.to_bytes([net.add("LOGISTIC", [0], net.values[0]), net.add("TANH", [0], net.values[0])])
    assert (run(convert(data, [0]), net.values[0])[0] == 0.5).all()
    with pytest.raises(ConversionError, match="TANH"):
        convert(data, [0, 1])


def test_quantised_weights_are_refused():
    net = NetworkMaker(np.zeros((1, 2, 2, 3), np.float32))
    output = net.add("ADD", [0, net.constant(np.ones(3, np.int8))], net.values[0])
    with pytest.raises(ConversionError, match="quantised"):
        convert(net.to_bytes([output]), [0])


def test_another_kind_of_file_is_refused():
    with pytest.raises(ConversionError, match="not a TFLite file"):
        convert(b"<html>Forbidden</html>", [0])

"""Small TFLite files, each with its answer worked out in plain NumPy, channels last."""

import flatbuffers
import numpy as np
import tflite

_TYPES = {"float32": "FLOAT32", "float16": "FLOAT16", "int32": "INT32", "int8": "INT8"}
ACTIVATIONS = {"NONE": lambda x: x, "RELU": lambda x: x.clip(0), "RELU6": lambda x: x.clip(0, 6)}


class NetworkMaker:
    """Tensors are numbers; `values[n]` is what tensor n holds for the batch given as tensor 0."""

    def __init__(self, batch):
        self.values = [batch]
        self._stored = {}
        self._operators = []

    def constant(self, array, storage="plain"):
        """Stored as it is, as "half", or as "sparse" halves: the three forms in MediaPipe's files."""
        if storage == "plain":
            self.values.append(array)
            self._stored[len(self.values) - 1] = False
            return len(self.values) - 1
        half = array.astype(np.float16)
        tensor = self.constant(half)
        if storage == "sparse":
            self._stored[tensor] = True
            tensor = self.add("DENSIFY", [tensor], half)
        return self.add("DEQUANTIZE", [tensor], half.astype(np.float32))

    def integers(self, values):
        return self.constant(np.array(values, np.int32))

    def add(self, name, inputs, value, options=None, **fields):
        self.values.append(value)
        self._operators.append((name, inputs, len(self.values) - 1, options, fields))
        return len(self.values) - 1

    def to_bytes(self, outputs):
        out = _Writer()
        unpacked = {output for name, _, output, *_ in self._operators if name in ("DENSIFY", "DEQUANTIZE")}
        buffers, tensors = [out.table("Buffer")], []
        for index, value in enumerate(self.values):
            shape = value.shape if index in self._stored or index in unpacked else (1, *value.shape[1:])
            fields = {
                "Shape": out.integers(shape),
                "Type": getattr(tflite.TensorType, _TYPES[value.dtype.name]),
            }
            if index in self._stored:
                if self._stored[index]:
                    fields["Sparsity"], value = out.sparsity(value), value[value != 0]
                fields["Buffer"] = len(buffers)
                buffers.append(out.table("Buffer", Data=out.CreateByteVector(value.tobytes())))
            tensors.append(out.table("Tensor", **fields))
        numbers = [getattr(tflite.BuiltinOperator, name) for name, *_ in self._operators]
        codes = [out.table("OperatorCode", BuiltinCode=n, DeprecatedBuiltinCode=min(n, 127)) for n in numbers]
        operators = [out.operator(index, *operator[1:]) for index, operator in enumerate(self._operators)]
        graph = out.table(
            "SubGraph",
            Tensors=out.tables(tensors),
            Operators=out.tables(operators),
            Inputs=out.integers([0]),
            Outputs=out.integers(outputs),
        )
        parts = {"OperatorCodes": codes, "Subgraphs": [graph], "Buffers": buffers}
        out.Finish(out.table("Model", **{name: out.tables(part) for name, part in parts.items()}), b"TFL3")
        return bytes(out.Output())


class _Writer(flatbuffers.Builder):
    def table(self, kind, **fields):
        getattr(tflite, f"{kind}Start")(self)
        for name, value in fields.items():
            getattr(tflite, f"{kind}Add{name}")(self, value)
        return getattr(tflite, f"{kind}End")(self)

    def tables(self, offsets):
        self.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.PrependUOffsetTRelative(offset)
        return self.EndVector()

    def integers(self, values, dtype=np.int32):
        return self.CreateNumpyVector(np.array(values, dtype))

    def operator(self, code, inputs, output, options, fields):
        more = {}
        if options:
            kind = getattr(tflite.BuiltinOptions, options)
            more = {"BuiltinOptionsType": kind, "BuiltinOptions": self.table(options, **fields)}
        ends = {"Inputs": self.integers(inputs), "Outputs": self.integers([output])}
        return self.table("Operator", OpcodeIndex=code, **ends, **more)

    def sparsity(self, array):
        rows = array.reshape(-1, array.shape[-1]) != 0
        kind = "Uint8" if array.shape[-1] <= 256 else "Uint16"
        last = self.table(
            "DimensionMetadata",
            Format=tflite.DimensionType.SPARSE_CSR,
            ArraySegmentsType=tflite.SparseIndexVector.Int32Vector,
            ArraySegments=self.table("Int32Vector", Values=self.integers([0, *rows.sum(1).cumsum()])),
            ArrayIndicesType=getattr(tflite.SparseIndexVector, f"{kind}Vector"),
            ArrayIndices=self.table(f"{kind}Vector", Values=self.integers(rows.nonzero()[1], kind.lower())),
        )
        dense = [self.table("DimensionMetadata", DenseSize=size) for size in array.shape[:-1]]
        return self.table("SparsityParameters", DimMetadata=self.tables([*dense, last]))


def windows(x, kernel, strides, dilations, padding, fill):
    """(N, H, W, C, kernel height, kernel width), by TensorFlow's rules for SAME and VALID."""
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    if padding == "SAME":
        sizes = zip(x.shape[1:3], spans, strides, strict=True)
        totals = [max(span - (size % stride or stride), 0) for size, span, stride in sizes]
        x = np.pad(x, [(0, 0), *((n // 2, n - n // 2) for n in totals), (0, 0)], constant_values=fill)
    view = np.lib.stride_tricks.sliding_window_view(x, spans, axis=(1, 2))
    return view[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]


def enlarged(x, factor, mapping):
    for axis in (1, 2):
        size = x.shape[axis]
        new = np.arange(size * factor)
        at = {
            "HalfPixelCenters": (new + 0.5) / factor - 0.5,
            "AlignCorners": new * (size - 1) / (size * factor - 1),
            None: new / factor,
        }[mapping]
        x = np.apply_along_axis(lambda line, at=at: np.interp(at, np.arange(len(line)), line), axis, x)
    return x.astype(np.float32)

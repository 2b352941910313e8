"""Reading a TFLite file into plain operators and arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

from rayjobs.errors import RayjobsError

_DTYPES = {
    tflite.TensorType.FLOAT32: np.float32,
    tflite.TensorType.FLOAT16: np.float16,
    tflite.TensorType.INT32: np.int32,
}
_OPTIONS = {number: name for name, number in vars(tflite.BuiltinOptions).items() if name.endswith("Options")}
# These only unpack a stored constant, which `_constant` does itself.
_UNPACKING = ("DEQUANTIZE", "DENSIFY")


class ConversionError(RayjobsError):
    """A network that uses something which the converter does not know."""


@dataclass(frozen=True)
class Operator:
    name: str  # such as "CONV_2D"
    inputs: list[int]  # tensors, by index
    output: int
    options: Any  # the schema's table for this operator


@dataclass(frozen=True)
class TfliteNetwork:
    shapes: list[tuple[int, ...]]  # of every tensor, channels last
    constants: dict[int, NDArray[Any]]
    operators: list[Operator]  # in the order in which they run
    input: int
    outputs: list[int]


def read_network(data: bytes) -> TfliteNetwork:
    if data[4:8] != b"TFL3":
        raise ConversionError("not a TFLite file")
    model = tflite.Model.GetRootAs(data)
    graph = model.Subgraphs(0)
    tensors = [graph.Tensors(index) for index in range(graph.TensorsLength())]
    shapes = [tuple(map(tensor.Shape, range(tensor.ShapeLength()))) for tensor in tensors]
    constants = {
        index: _constant(tensor, shapes[index], stored.DataAsNumpy())
        for index, tensor in enumerate(tensors)
        if (stored := model.Buffers(tensor.Buffer())).DataLength()
    }
    operators = []
    for index in range(graph.OperatorsLength()):
        operator = _operator(model, graph.Operators(index))
        if operator.name in _UNPACKING and operator.inputs[0] in constants:
            constants[operator.output] = constants[operator.inputs[0]]
        else:
            operators.append(operator)
    return TfliteNetwork(shapes, constants, operators, graph.Inputs(0), graph.OutputsAsNumpy().tolist())


def _operator(model: Any, stored: Any) -> Operator:
    options = None
    if table := stored.BuiltinOptions():
        options = getattr(tflite, _OPTIONS[stored.BuiltinOptionsType()])()
        options.Init(table.Bytes, table.Pos)
    name = tflite.opcode2name(model.OperatorCodes(stored.OpcodeIndex()).BuiltinCode())
    inputs = [index for index in stored.InputsAsNumpy().tolist() if index >= 0]  # -1 is "left out"
    return Operator(name, inputs, stored.Outputs(0), options)


def _constant(tensor: Any, shape: tuple[int, ...], data: NDArray[np.uint8]) -> NDArray[Any]:
    if tensor.Type() not in _DTYPES:
        raise ConversionError("quantised weights are not supported")
    values: NDArray[Any] = data.view(_DTYPES[tensor.Type()])
    if values.dtype == np.float16:
        values = values.astype(np.float32)
    sparsity = tensor.Sparsity()
    return values.reshape(shape) if sparsity is None else _densify(values, shape, sparsity)


def _densify(values: NDArray[Any], shape: tuple[int, ...], sparsity: Any) -> NDArray[Any]:
    """From dense leading axes and a last axis in CSR form."""
    axes = [sparsity.DimMetadata(axis) for axis in range(sparsity.DimMetadataLength())]
    formats = [tflite.DimensionType.DENSE] * (len(shape) - 1) + [tflite.DimensionType.SPARSE_CSR]
    if [axis.Format() for axis in axes] != formats:
        raise ConversionError("only sparse weights whose last axis alone is compressed are supported")
    starts = _indices(axes[-1].ArraySegmentsType(), axes[-1].ArraySegments())
    columns = _indices(axes[-1].ArrayIndicesType(), axes[-1].ArrayIndices())
    dense = np.zeros((len(starts) - 1, shape[-1]), values.dtype)
    dense[np.repeat(np.arange(len(dense)), np.diff(starts)), columns] = values
    return dense.reshape(shape)


def _indices(kind: int, table: Any) -> NDArray[np.int64]:
    vector = {
        tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
        tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
        tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
    }[kind]()
    vector.Init(table.Bytes, table.Pos)
    return np.asarray(vector.ValuesAsNumpy(), np.int64)

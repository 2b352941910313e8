"""A session tied to fixed buffers on a device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rayjobs.device import Array, Device
from rayjobs.pose.sessions import Session

Shape = tuple[int, ...]


class Buffers(NamedTuple):
    input: Array
    outputs: list[Array]

    @staticmethod
    def on(device: Device, input_shape: Shape, output_shapes: Sequence[Shape]) -> "Buffers":
        return Buffers(device.zeros(input_shape), [device.zeros(shape) for shape in output_shapes])


class Binding:
    """ONNX Runtime keeps only the buffers' addresses, so they are kept here."""

    def __init__(self, device: Device, session: Session, buffers: Buffers) -> None:
        self.buffers = buffers
        self._session = session
        self._binding = session.io_binding()
        for bind, tensors, arrays in (
            (self._binding.bind_input, session.get_inputs(), [buffers.input]),
            (self._binding.bind_output, session.get_outputs(), buffers.outputs),
        ):
            for tensor, array in zip(tensors, arrays, strict=True):
                bind(tensor.name, device.kind, 0, np.float32, array.shape, device.address(array))

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)

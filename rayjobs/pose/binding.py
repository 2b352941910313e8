"""A session tied to fixed buffers on a device."""

from collections.abc import Sequence

import numpy as np

from rayjobs.device import Device
from rayjobs.pose.sessions import Session

Shape = tuple[int, ...]


class Binding:
    """ONNX Runtime keeps only the buffers' addresses, so they are made and kept here."""

    def __init__(self, device: Device, session: Session, input_shape: Shape, output_shapes: Sequence[Shape]):
        self.input = device.zeros(input_shape)
        self.outputs = [device.zeros(shape) for shape in output_shapes]
        self._session = session
        self._binding = session.io_binding()
        name = session.get_inputs()[0].name
        self._binding.bind_input(name, device.kind, 0, np.float32, input_shape, device.address(self.input))
        for tensor, array in zip(session.get_outputs(), self.outputs, strict=True):
            self._binding.bind_output(
                tensor.name, device.kind, 0, np.float32, array.shape, device.address(array)
            )

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)

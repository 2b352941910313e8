"""Proof that a GPU works, without any model's weights."""

import tempfile
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from rayjobs.device import DeviceError, Gpu
from rayjobs.people import Floats
from rayjobs.pose.ops.operations import Levels, Rectangle
from rayjobs.pose.runtime.findings import Findings
from rayjobs.pose.runtime.network import Network
from rayjobs.pose.runtime.runtime import starting

_SIDE = 32
_GREY_LEVEL = 100


def probe_gpu(provider: str = "cuda") -> tuple[str, list[str]]:
    """Run the kernels and a convolution on the first visible GPU, the way that an actor does.

    Returns the GPU's name, and a warning for each faster way that it had to give up. Raises DeviceError.
    """
    with starting(provider, batch_size=2, threads=1) as runtime:
        gpu = runtime.device
        if not isinstance(gpu, Gpu):
            raise DeviceError.at_start_up("none is visible")
        with tempfile.TemporaryDirectory(prefix="rayjobs-probe-") as folder:
            path = Path(folder, "probe.onnx")
            path.write_bytes(_averaging_network())
            network = Network(runtime, path, (_SIDE, _SIDE), _findings)
            (image,), place = (
                gpu.upload(np.full((50, 50, 3), _GREY_LEVEL, np.uint8)),
                Rectangle(0, 0, _SIDE, _SIDE),
            )
            gpu.join_uploads()
            ((means,),) = network.run(
                range(1),
                lambda _, inputs: runtime.operations.letterbox([image], [place], 0, Levels(), inputs),
                lambda _, outputs: gpu.download(*outputs),
            )
        if not np.allclose(means, _GREY_LEVEL, rtol=0.01):
            raise DeviceError(f"{gpu.name} gave {means.mean():g} as the mean of {_GREY_LEVEL}s")
    return gpu.name, runtime.warnings


def _findings(outputs: list[Floats]) -> Findings:
    return Findings(outputs[0] / _GREY_LEVEL, outputs[0][..., None], tolerance_px=1)


def _averaging_network() -> bytes:
    """A convolution, since only that loads cuDNN."""
    graph = helper.make_graph(
        [helper.make_node("Conv", ["input", "weights"], ["means"])],
        "probe",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", 3, _SIDE, _SIDE])],
        [helper.make_tensor_value_info("means", TensorProto.FLOAT, ["batch", 8, _SIDE - 2, _SIDE - 2])],
        [numpy_helper.from_array(np.full((8, 3, 3, 3), 1 / 27, np.float32), "weights")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return bytes(model.SerializeToString())

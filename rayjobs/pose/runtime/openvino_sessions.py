"""OpenVINO on a CPU, behind the few calls of an ONNX Runtime session that a network makes."""

import importlib
import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rayjobs import hardware
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.people import Floats
from rayjobs.pose.runtime.sessions import Buffers

_TELEMETRY = "openvino_telemetry"
_NO_BF16 = "this CPU has no bf16, and a dataset never mixes precisions; use other nodes, or --precision fp32"


@cache
def _openvino() -> Any:
    """Importing it reports to Intel, unless its telemetry package seems to be missing."""
    is_hidden = sys.modules.setdefault(_TELEMETRY, None) is None  # type: ignore[arg-type]
    try:
        return importlib.import_module("openvino")
    except ImportError as error:
        raise UsageError(f"--provider openvino needs rayjobs[openvino] ({error})") from None
    finally:
        if is_hidden:
            del sys.modules[_TELEMETRY]


class Port(NamedTuple):
    name: str
    shape: list[int | str]
    type: str


class OpenVinoSession:
    """One copy of the weights, which `callers` threads run at once, each on its own core."""

    def __init__(self, path: Path, callers: int, bf16: bool) -> None:
        openvino = _openvino()
        if bf16 and not hardware.has_bf16():
            raise RayjobsError(_NO_BF16)
        core, wanted = openvino.Core(), openvino.Type.bf16 if bf16 else openvino.Type.f32
        model = core.read_model(path)
        # A fixed shape is a little faster. Open sides stay open, or each would take a copy of the weights.
        if len(model.inputs) == 1 and len(shape := model.input().partial_shape) and shape[0].is_dynamic:
            model.reshape(openvino.PartialShape([openvino.Dimension(1), *list(shape)[1:]]))
        self._inputs = [_port(port.any_name, port) for port in model.inputs]
        self._outputs = [
            _port(port.node.friendly_name.removesuffix("/sink_port_0"), port) for port in model.outputs
        ]
        settings = {
            # Left out, it would be bf16 wherever the CPU has it.
            "INFERENCE_PRECISION_HINT": wanted,
            "NUM_STREAMS": callers,
            "INFERENCE_NUM_THREADS": callers,
            "ENABLE_HYPER_THREADING": True,
            # Every actor of a node would take the same first cores.
            "ENABLE_CPU_PINNING": False,
        }
        self.compiled = core.compile_model(model, "CPU", settings)
        if self.compiled.get_property("INFERENCE_PRECISION_HINT") != wanted:
            raise RayjobsError(_NO_BF16)

    def get_inputs(self) -> list[Port]:
        return self._inputs

    def get_outputs(self) -> list[Port]:
        return self._outputs

    def run(self, _: None, inputs: Mapping[str, Floats]) -> list[Floats]:
        return list(self.compiled.create_infer_request().infer(inputs).to_tuple())


class OpenVinoBinding:
    def __init__(self, session: OpenVinoSession, buffers: Buffers, check: Callable[[Buffers], None]) -> None:
        self.buffers, self._check = buffers, check
        self._request = session.compiled.create_infer_request()
        self._request.set_input_tensor(_openvino().Tensor(buffers.input, shared_memory=True))

    def run(self) -> None:
        answers = self._request.infer(share_outputs=True).to_tuple()
        for output, answer in zip(self.buffers.outputs, answers, strict=True):
            np.copyto(output, answer)
        self._check(self.buffers)


def _port(name: str, port: Any) -> Port:
    shape = [side.get_length() if side.is_static else "any" for side in port.partial_shape]
    kind = port.element_type.to_string()
    return Port(name, shape, f"tensor({'float' if kind == 'f32' else kind})")

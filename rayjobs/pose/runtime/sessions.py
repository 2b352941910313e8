"""ONNX Runtime sessions that run where they were asked to, or fail."""

import contextlib
import ctypes
import importlib
import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rayjobs.device import Array, Device, DeviceError

# Read when ONNX Runtime is imported. Its plain build would otherwise send telemetry.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

Session: TypeAlias = Any
Provider: TypeAlias = tuple[str, dict[str, str]]

CPU: Provider = ("CPUExecutionProvider", {})
_FATAL_ONLY = 4  # Errors are raised as well, and need not be printed twice.


@dataclass(frozen=True)
class Mode:
    """Which of the faster ways to run a network are on."""

    tensorrt: bool = False
    half: bool = False
    graph: bool = False
    nhwc: bool = False

    def __str__(self) -> str:
        names = {"TensorRT": self.tensorrt, "fp16": self.half, "NHWC": self.nhwc, "CUDA graphs": self.graph}
        return " + ".join(name for name, on in names.items() if on) or "plain fp32"

    def steps_down(self) -> list["Mode"]:
        """This mode and every plainer one, the likely fastest first."""
        return [
            Mode(tensorrt, half, graph, nhwc)
            for tensorrt, half, nhwc, graph in product((True, False), repeat=4)
            if tensorrt <= self.tensorrt and half <= self.half and graph <= self.graph
            # TensorRT chooses its own layouts, and ours was chosen for this precision.
            if not nhwc or (self.nhwc and not tensorrt and half == self.half)
        ]


def open_session(
    model: Path | bytes, providers: list[Provider], threads: int = 1, axes: Mapping[str, int] | None = None
) -> Session:
    """`axes` fixes symbolic axes by name, which folds away the shape arithmetic that CUDA graphs refuse."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads
    # An idle thread that spins takes a core from the decoder.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for name, length in (axes or {}).items():
        options.add_free_dimension_override_by_name(name, length)
    wanted = providers[0][0]
    if wanted not in onnxruntime.get_available_providers():
        raise DeviceError.at_start_up(f"this ONNX Runtime has no {wanted}")
    session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
    # A provider whose libraries are missing is dropped without an error, even with the fallback off.
    if session.get_providers()[0] != wanted:
        raise DeviceError.at_start_up(
            f"ONNX Runtime could not load {wanted}, which needs CUDA and cuDNN 9: install rayjobs[gpu]"
        )
    return session


def cuda_provider(stream: int, graph: bool = False, nhwc: bool = False) -> Provider:
    return "CUDAExecutionProvider", {
        "user_compute_stream": str(stream),
        "enable_cuda_graph": str(int(graph)),
        "prefer_nhwc": str(int(nhwc)),
        # Trying every algorithm is slow, and timing noise would let two actors pick different ones.
        "cudnn_conv_algo_search": "HEURISTIC",
        # Shapes are fixed, so doubling the arena would only take memory from actors that share the GPU.
        "arena_extend_strategy": "kSameAsRequested",
    }


def tensorrt_provider(stream: int, graph: bool, cache: Path, profile: str | None) -> Provider:
    """`profile` is the one shape of an input with symbolic axes, such as `input:8x3x384x288`."""
    shapes = {f"trt_profile_{bound}_shapes": profile for bound in ("min", "opt", "max") if profile}
    return "TensorrtExecutionProvider", {
        "user_compute_stream": str(stream),
        # Off, TensorRT keeps the file's own types. On, it could run a head in fp16 too.
        "trt_fp16_enable": "False",
        "trt_cuda_graph_enable": str(graph),
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": str(cache),
        "trt_timing_cache_enable": "True",
        "trt_timing_cache_path": str(cache),
        **shapes,
    }


def load_gpu_libraries(tensorrt: bool) -> None:
    """Load NVIDIA's libraries from their wheels, where the dynamic loader would not look."""
    # It prints what it misses to standard output; opening a session then fails with the remedy.
    with contextlib.redirect_stdout(io.StringIO()):
        onnxruntime.preload_dlls()
    if tensorrt:
        with contextlib.suppress(ImportError):
            importlib.import_module("tensorrt_libs")
        tensorrt_version()


def tensorrt_version() -> int:
    try:
        return int(ctypes.CDLL("libnvinfer.so.10").getInferLibVersion())
    except OSError as error:
        raise DeviceError.at_start_up(f"{error}; install rayjobs[tensorrt]") from error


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
        self._options = onnxruntime.RunOptions()
        # All that reads the outputs follows on the same stream. Version 1.26 waits for a graph anyway.
        self._options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        for bind, tensors, arrays in (
            (self._binding.bind_input, session.get_inputs(), [buffers.input]),
            (self._binding.bind_output, session.get_outputs(), buffers.outputs),
        ):
            for tensor, array in zip(tensors, arrays, strict=True):
                bind(tensor.name, device.kind, 0, np.float32, array.shape, device.address(array))

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding, self._options)

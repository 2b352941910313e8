"""The faster ways to run a network on a GPU, each taken only if it gives the plain way's answers."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rayjobs.device import Device, DeviceError, Gpu
from rayjobs.people import Floats
from rayjobs.pose.binding import Binding
from rayjobs.pose.faults import Fault, classify
from rayjobs.pose.model_cache import engine_folder, half_precision
from rayjobs.pose.runtime import Runtime
from rayjobs.pose.sessions import (
    Mode,
    Session,
    cuda_provider,
    open_session,
    tensorrt_provider,
    tensorrt_version,
)

# Of an output's root mean square. Weights in fp16 move a trained network by about 0.01, a wrong path by 1.
TOLERANCE = 0.05
# An output that is all near zero, such as the chance of a person in a picture of none, is mostly rounding.
_SMALLEST_SCALE = 0.01


class Trial(NamedTuple):
    input: Floats
    outputs: list[Floats]


def fastest_agreeing(
    runtime: Runtime, path: Path, fastest: Mode, bind: Callable[[Mode], Binding], trials: Sequence[Trial]
) -> Binding:
    """Step down from `fastest` until a mode repeats the trials. Two trials catch a graph's stale replay."""
    problems: list[str] = []
    for mode in fastest.steps_down():
        try:
            binding = bind(mode)
            if all(_repeats(runtime.device, binding, trial) for trial in trials):
                if problems:
                    runtime.warn(f"{path.name}: {problems[0]}; using {mode}")
                return binding
            del binding
            problems.append(f"{mode} gave other answers than the plain path")
        except Exception as error:
            if classify(error) is not Fault.OTHER:
                raise
            problems.append(f"{mode} failed ({' '.join(str(error).split())})")
    raise DeviceError.at_start_up(f"{path.name}: with its buffers bound, {problems[-1]}")


def _repeats(device: Device, binding: Binding, trial: Trial) -> bool:
    device.write(binding.input, trial.input)
    binding.run()
    return all(
        _magnitude(device.download(found) - expected)
        <= TOLERANCE * max(_magnitude(expected), _SMALLEST_SCALE)
        for found, expected in zip(binding.outputs, trial.outputs, strict=True)
    )


def _magnitude(values: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


class Accelerator:
    """Opens one network on a GPU in any mode, with the shapes of `trial`."""

    def __init__(self, gpu: Gpu, path: Path, declared_input: Any, trial: Trial) -> None:
        self._gpu = gpu
        self._path = path
        self._shape = trial.input.shape
        self._output_shapes = [values.shape for values in trial.outputs]
        declared = list(declared_input.shape)
        self._axes = {axis: n for axis, n in zip(declared, self._shape, strict=True) if isinstance(axis, str)}
        is_fixed = tuple(declared) == self._shape
        self._profile = None if is_fixed else f"{declared_input.name}:{'x'.join(map(str, self._shape))}"

    def bind(self, mode: Mode) -> Binding:
        stream = self._gpu.stream.ptr
        if not mode.tensorrt:
            path = half_precision(self._path) if mode.half else self._path
            return self._bind(open_session(path, [cuda_provider(stream, mode.graph)], axes=self._axes))
        built_for = (self._gpu.name, tensorrt_version(), self._shape, mode.half)
        with engine_folder(self._path, built_for) as folder:
            providers = [tensorrt_provider(stream, mode, folder, self._profile), cuda_provider(stream)]
            binding = self._bind(open_session(self._path, providers))
            binding.run()  # Some engines are only built by their first run.
        return binding

    def _bind(self, session: Session) -> Binding:
        return Binding(self._gpu, session, self._shape, self._output_shapes)

"""The faster ways to run a network on a GPU, each kept only while it gives the plain way's answers."""

from dataclasses import dataclass, field
from pathlib import Path

from rayjobs.device import DeviceError, Gpu
from rayjobs.errors import Fault, classify
from rayjobs.pose.runtime.findings import NOT_FINITE, Decode
from rayjobs.pose.runtime.model_cache import engine_folder, half_precision
from rayjobs.pose.runtime.runtime import Runtime
from rayjobs.pose.runtime.sessions import (
    Binding,
    Buffers,
    Mode,
    Session,
    cuda_provider,
    open_session,
    tensorrt_provider,
    tensorrt_version,
)

CHECKED_BATCHES = 2
"""In which something is found. One could not show a graph that replays its first answer."""
_RUNS_UNTIL_CAPTURED = 3


@dataclass
class GivenUp:
    """What a network's copies share, so that a fault is met and reported once."""

    modes: set[Mode] = field(default_factory=set)
    unreported: list[str] = field(default_factory=list)

    def add(self, mode: Mode, problem: str) -> None:
        if mode not in self.modes:
            self.unreported.append(f"{mode} {problem}")
            self.modes.add(mode)


class CheckedBinding:
    """A network in its fastest mode. A plain fp32 session repeats each batch until enough have agreed."""

    def __init__(
        self,
        runtime: Runtime,
        gpu: Gpu,
        path: Path,
        plain: Session,
        buffers: Buffers,
        half: bool,
        decode: Decode,
        given_up: GivenUp,
    ) -> None:
        self._given_up = given_up
        self.buffers = buffers
        self._runtime, self._gpu, self._path, self._decode = runtime, gpu, path, decode
        self._plain: Session | None = plain
        self._input = plain.get_inputs()[0].name
        declared, shape = plain.get_inputs()[0].shape, buffers.input.shape
        self._axes = {axis: n for axis, n in zip(declared, shape, strict=True) if isinstance(axis, str)}
        self._profile = None if tuple(declared) == shape else f"{self._input}:{'x'.join(map(str, shape))}"
        # Tensor cores take fp16 as NHWC, and cuDNN would otherwise transpose around each convolution.
        nhwc = half if runtime.layout == "auto" else runtime.layout == "nhwc"
        self._modes = iter(Mode(runtime.provider == "tensorrt", half, graph=True, nhwc=nhwc).steps_down())
        self._bind_next_mode()
        runtime.when_loaded.append(self._close_plain)  # Some shapes are never used.

    def run(self) -> None:
        if self._mode in self._given_up.modes:
            del self._binding
            self._bind_next_mode()
        self._binding.run()
        while self._checks_left and (difference := self._check()):
            self.step_down(difference)
            self._binding.run()
        problems = self._given_up.unreported.copy()
        if problems and self._mode not in self._given_up.modes:
            self._given_up.unreported.clear()
            self._runtime.warn(f"{self._path.name}: {problems[0]}; using {self._mode}")

    def step_down(self, problem: str) -> None:
        """Give up the present mode for the next plainer one, which is checked anew."""
        if self._mode == Mode():
            raise self._error(f"{self._mode} {problem}")
        self._given_up.add(self._mode, problem)
        del self._binding  # Its memory is free for the next.
        self._bind_next_mode()

    def _check(self) -> str | None:
        self._plain = self._plain or open_session(self._path, [cuda_provider(self._gpu.stream.ptr)])
        batch, *outputs = self._gpu.download(self.buffers.input, *self.buffers.outputs)
        found, expected = self._decode(outputs), self._decode(self._plain.run(None, {self._input: batch}))
        if not expected.is_finite:
            raise self._error(f"plain fp32 {NOT_FINITE}")
        if difference := found.difference(expected):
            return difference
        self._checks_left -= not expected.is_empty
        if not self._checks_left:
            self._close_plain()
        return None

    def _close_plain(self) -> None:
        self._plain = None

    def _bind_next_mode(self) -> None:
        self._checks_left = CHECKED_BATCHES
        for mode in self._modes:
            # Later, other threads would break a capture, and building an engine would look like a hang.
            is_too_late = (mode.graph or mode.tensorrt) and not self._runtime.is_loading
            if is_too_late or mode in self._given_up.modes:
                continue
            try:
                self._binding, self._mode = self._bind(mode), mode
                return
            except Exception as error:
                if classify(error) is not Fault.OTHER:
                    raise
                self._gpu.abandon_capture()
                self._given_up.add(mode, f"failed ({' '.join(str(error).split())})")
        problems = self._given_up.unreported.copy()
        raise self._error(problems[-1] if problems else "no way to run it is left")

    def _error(self, problem: str) -> DeviceError:
        conclusion = "so the fault is in the GPU or the network's file, not in the precision"
        return DeviceError(f"{self._path.name}: {problem}, {conclusion}")

    def _bind(self, mode: Mode) -> Binding:
        stream, path = self._gpu.stream.ptr, half_precision(self._path) if mode.half else self._path
        if not mode.tensorrt:
            return self._warm(
                open_session(path, [cuda_provider(stream, mode.graph, mode.nhwc)], axes=self._axes), mode
            )
        with engine_folder(path, (self._gpu.name, tensorrt_version(), self.buffers.input.shape)) as folder:
            providers = [tensorrt_provider(stream, mode.graph, folder, self._profile), cuda_provider(stream)]
            return self._warm(open_session(path, providers, axes=self._axes), mode)

    def _warm(self, session: Session, mode: Mode) -> Binding:
        """Some engines are only built by their first run, and a graph is captured by a later one."""
        binding = Binding(self._gpu, session, self.buffers)
        for _ in range(_RUNS_UNTIL_CAPTURED if mode.graph else 1):
            binding.run()
        return binding

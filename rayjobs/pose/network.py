"""One ONNX network at one input shape: loaded, checked and warmed once, then run in batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar

import numpy as np

from rayjobs.device import Array, DeviceError, Gpu
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.people import Floats
from rayjobs.pose.acceleration import Accelerator, Trial, fastest_agreeing
from rayjobs.pose.binding import Binding, Shape
from rayjobs.pose.faults import Fault, classify
from rayjobs.pose.kernel_check import fixed_picture
from rayjobs.pose.operations import Levels, Size
from rayjobs.pose.runtime import Runtime
from rayjobs.pose.sessions import CPU, Mode, Session, cuda_provider, open_session

Item = TypeVar("Item")
Result = TypeVar("Result")


class Network:
    """A network from one (N, 3, height, width) float32 input to float32 outputs that begin with N.

    `levels` is how it wants its pixels. `size` counts only where the file leaves the size open, and so
    does `rows`, the GPU's padded batch. `half` asks for fp16.
    """

    def __init__(
        self,
        runtime: Runtime,
        path: Path,
        levels: Levels,
        size: Size,
        *,
        half: bool = False,
        rows: int | None = None,
    ) -> None:
        self.path = path
        self.levels = levels
        self._runtime = runtime
        self._bindings: SimpleQueue[Binding] = SimpleQueue()
        with self._explaining_errors():
            runtime.pool.submit(self._load, (rows or runtime.rows, 3, size[1], size[0]), half).result()

    def run(
        self,
        items: Sequence[Item],
        fill: Callable[[Item, Array], None],
        read: Callable[[Sequence[Item], list[Array]], Iterable[Result]],
    ) -> list[Result]:
        """One result for each item. Both functions may be called on several threads at once.

        `fill(item, row)` writes an item's (3, height, width) input. `read(batch, outputs)` turns a batch's
        outputs, which are on the device and soon overwritten, into results on the host.
        """

        def run_batch(batch: Sequence[Item]) -> list[Result]:
            binding = self._bindings.get()
            try:
                for row, item in enumerate(batch):
                    fill(item, binding.input[row])
                binding.run()
                return list(read(batch, [output[: len(batch)] for output in binding.outputs]))
            finally:
                self._bindings.put(binding)

        batches = [items[start : start + self._rows] for start in range(0, len(items), self._rows)]
        return [result for results in self._runtime.pool.map(run_batch, batches) for result in results]

    def unfit(self, expected: str) -> UsageError:
        """The error for a file that holds some other network."""
        found = ", ".join(f"{name} {_spell(shape)}" for name, shape in self.outputs.items())
        return UsageError(f"{self.path}: expected {expected}, but this network gives {found}")

    def _load(self, wanted: Shape, half: bool) -> None:
        runtime, device = self._runtime, self._runtime.device
        session = self._open_plain()
        shape = self._input_shape(session, wanted)
        trial = self._try(session, shape, seed=0)
        self._rows, self.size = shape[0], (shape[3], shape[2])
        self.outputs: dict[str, Shape] = {
            tensor.name: values.shape[1:]
            for tensor, values in zip(session.get_outputs(), trial.outputs, strict=True)
        }
        """The shape of each output for one item, in the file's order."""
        if any(values.dtype != np.float32 or values.shape[:1] != shape[:1] for values in trial.outputs):
            raise self.unfit("float32 outputs with a row for each input")
        if isinstance(device, Gpu):
            trials = [trial, self._try(session, shape, seed=1)]
            accelerator = Accelerator(device, self.path, session.get_inputs()[0], trial)
            del session  # Its memory is free for the faster one.
            fastest = Mode(tensorrt=runtime.provider == "tensorrt", half=half, graph=True)
            self._bindings.put(fastest_agreeing(runtime, self.path, fastest, accelerator.bind, trials))
            return
        if half:
            runtime.warn("fp16 is for GPUs; using fp32 on the CPU")
        for _ in range(runtime.workers):
            self._bindings.put(Binding(device, session, shape, [values.shape for values in trial.outputs]))

    def _open_plain(self) -> Session:
        runtime = self._runtime
        if isinstance(runtime.device, Gpu):
            return open_session(self.path, [cuda_provider(runtime.device.stream.ptr)])
        # On a CPU a change of shape costs nothing, so one copy of the weights serves them all.
        if self.path not in runtime.cpu_sessions:
            runtime.cpu_sessions[self.path] = open_session(self.path, [CPU], runtime.threads_per_session)
        return runtime.cpu_sessions[self.path]

    def _input_shape(self, session: Session, wanted: Shape) -> Shape:
        inputs = session.get_inputs()
        if len(inputs) == 1 and inputs[0].type == "tensor(float)" and len(inputs[0].shape) == len(wanted):
            pairs = zip(inputs[0].shape, wanted, strict=True)
            shape = tuple(fixed if isinstance(fixed, int) and fixed > 0 else free for fixed, free in pairs)
            if shape[1] == 3:
                return shape
        found = ", ".join(f"{tensor.name} {_spell(tensor.shape)} {tensor.type}" for tensor in inputs)
        raise UsageError(
            f"{self.path}: expected one float32 input of Nx3xHxW, but this network takes {found}"
        )

    def _try(self, session: Session, shape: Shape, seed: int) -> Trial:
        """The plain session's answer to fixed pictures. It also warms the session and shows its shapes."""
        pictures = np.stack([fixed_picture((shape[3], shape[2]), seed + row) for row in range(shape[0])])
        levelled = pictures * np.array(self.levels.scale, np.float32) + np.array(
            self.levels.offset, np.float32
        )
        batch: Floats = np.ascontiguousarray(levelled.transpose(0, 3, 1, 2))
        return Trial(batch, session.run(None, {session.get_inputs()[0].name: batch}))

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (RayjobsError, OSError):
            raise
        except Exception as error:  # ONNX Runtime's errors share no base class.
            cause = " ".join(str(error).replace(str(self.path), "the file").split())
            is_fault = classify(error) is not Fault.OTHER
            if self._runtime.on_gpu and (is_fault or _blames_gpu(cause)):
                raise DeviceError.at_start_up(cause) from error
            if is_fault:
                raise RayjobsError(f"{self.path}: {cause}") from error
            raise UsageError(f"{self.path}: not a usable ONNX model: {cause}") from error


def _blames_gpu(cause: str) -> bool:
    return any(word in cause.upper() for word in ("CUDA", "CUDNN", "CUBLAS", "TENSORRT"))


def _spell(shape: Iterable[object]) -> str:
    return "x".join(map(str, shape))

"""One ONNX network at one input shape: loaded, checked and warmed once, then run in batches."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar

import numpy as np

from rayjobs.device import Array, DeviceError, Gpu
from rayjobs.errors import Fault, RayjobsError, UsageError, classify
from rayjobs.people import Floats
from rayjobs.pose.ops.operations import Size
from rayjobs.pose.runtime.acceleration import CheckedBinding, GivenUp
from rayjobs.pose.runtime.findings import NOT_FINITE, Decode
from rayjobs.pose.runtime.openvino_sessions import OpenVinoBinding, OpenVinoSession
from rayjobs.pose.runtime.runtime import Runtime
from rayjobs.pose.runtime.sessions import (
    CPU,
    Binding,
    Buffers,
    Session,
    Shape,
    cuda_provider,
    open_session,
)

Result = TypeVar("Result")

_ONE_REFERENCE = threading.Lock()  # Each is another copy of the weights.


class NotFinite(Exception):
    """A network gave NaN or infinity. Have it step down, and do the work again."""

    def __init__(self, network: "Network") -> None:
        self.network = network


class Network:
    """A network from one (N, 3, height, width) float32 input to float32 outputs that begin with N.

    `size` counts only where the file leaves the size open, and so does `rows`, the GPU's padded batch.
    `half` asks for fp16, and `plain` for ONNX Runtime's fp32 on a CPU. `decode` serves to hold the faster
    ways to the plain one. `sample` makes a (3, height, width) input for the first run, whose outputs are
    then kept in `sample_outputs`.

    ONNX Runtime 1.26 waits for each CUDA graph that it replays, so a GPU idles until the host has queued the
    next. With two `copies`, each on its own thread, one is queued while the other runs.
    """

    def __init__(
        self,
        runtime: Runtime,
        path: Path,
        size: Size,
        decode: Decode,
        *,
        half: bool = False,
        plain: bool = False,
        rows: int | None = None,
        copies: int = 1,
        sample: Callable[[Size], Floats] | None = None,
    ) -> None:
        self._sample = sample
        self.sample_outputs: list[Floats] = []
        self.path = path
        self._runtime = runtime
        self._provider = "cpu" if plain else runtime.provider
        self._bindings: SimpleQueue[Binding | OpenVinoBinding] = SimpleQueue()
        self._copies: list[tuple[ThreadPoolExecutor, CheckedBinding]] = []
        self._turns = itertools.count()
        self._stepping_down = threading.Lock()
        self._stepped_down_at = 0.0
        # A CUDA graph belongs to the thread that captured it.
        threads = (
            [ThreadPoolExecutor(1, "network") for _ in range(copies)] if runtime.on_gpu else [runtime.pool]
        )
        with self._explaining_errors():
            session, shape = (
                threads[0].submit(self._load, (rows or runtime.rows, 3, size[1], size[0])).result()
            )
            if isinstance(runtime.device, Gpu):
                self._bind_on_gpu(runtime.device, threads, session, shape, half, decode)
            else:
                self._bind_on_cpu(session, shape, half, decode)

    def run(
        self, items: range, fill: Callable[[range, Array], None], read: Callable[[range, list[Array]], Result]
    ) -> list[Result]:
        """What `read` gives for each batch. Both functions may be called on several threads at once.

        `fill(batch, inputs)` writes a (3, height, width) row for each item. `read(batch, outputs)` gets
        their outputs, which are on the device and soon overwritten.
        """

        batches = [items[start : start + self.rows] for start in range(0, len(items), self.rows)]
        if not self._copies:
            return list(self._runtime.pool.map(partial(self._run_on_cpu, fill, read), batches))
        calls: list[Future[Result]] = []
        ahead = len(self._copies) + 1
        for batch in batches:
            # Only a few are queued at a time, so that another window's short run gets its turn soon.
            if len(calls) >= ahead:
                calls[-ahead].exception()
            thread, binding = self._copies[next(self._turns) % len(self._copies)]
            calls.append(thread.submit(_run_batch, binding, fill, read, batch))
        wait(calls)  # also after an error, since the others still use the caller's images
        return [call.result() for call in calls]

    def gather(
        self,
        count: int,
        fill: Callable[[range, Array], None],
        reduce: Callable[[list[Array], Array], None],
        shape: Shape,
    ) -> Floats:
        """(count, *shape) on the host, for one wait. `reduce(outputs, out)` writes a batch's rows of it."""
        device = self._runtime.device
        if not count:
            return np.zeros((0, *shape), np.float32)
        rows = device.zeros((count, *shape))

        def read(batch: range, outputs: list[Array]) -> None:
            reduce(outputs, rows[batch.start : batch.stop])

        self.run(range(count), fill, read)
        return device.download(rows)[0]

    def _run_on_cpu(
        self, fill: Callable[[range, Array], None], read: Callable[[range, list[Array]], Result], batch: range
    ) -> Result:
        binding = self._bindings.get()
        try:
            return _run_batch(binding, fill, read, batch)
        finally:
            self._bindings.put(binding)

    def require_finite(self, *decoded: Floats) -> None:
        """Otherwise a NaN would pass for a score too low to count."""
        if not all(np.isfinite(values).all() for values in decoded):
            raise NotFinite(self)

    def step_down(self, started: float) -> None:
        """After NotFinite in work that was begun at that monotonic time. Raises if no plainer way is left."""
        if self._provider == "openvino":
            raise self._openvino_error(NOT_FINITE)
        if not self._copies:
            raise RayjobsError(f"{self.path}: it {NOT_FINITE} in fp32 on the CPU, so the network is at fault")
        with self._stepping_down:
            if self._stepped_down_at < started:  # Otherwise another window has met the same fault.
                thread, binding = self._copies[0]
                thread.submit(binding.step_down, NOT_FINITE).result()
                self._stepped_down_at = time.monotonic()

    def unfit(self, expected: str) -> UsageError:
        """The error for a file that holds some other network."""
        found = ", ".join(f"{name} {_spell(shape)}" for name, shape in self.outputs.items())
        return UsageError(f"{self.path}: expected {expected}, but this network gives {found}")

    def _load(self, wanted: Shape) -> tuple[Session, Shape]:
        """Returns the plain session, and its input's shape."""
        session = self._open_plain()
        shape = self._input_shape(session, wanted)
        # A first run warms the session and shows its shapes.
        self.rows, self.size = shape[0], (shape[3], shape[2])
        inputs = np.zeros(shape, np.float32)
        inputs[0] = self._sample(self.size) if self._sample else 0
        answers = session.run(None, {session.get_inputs()[0].name: inputs})
        self.sample_outputs = [values[:1].copy() for values in answers] if self._sample else []
        self.outputs: dict[str, Shape] = {
            tensor.name: values.shape[1:]
            for tensor, values in zip(session.get_outputs(), answers, strict=True)
        }
        """The shape of each output for one item, in the file's order."""
        if any(values.dtype != np.float32 or values.shape[:1] != shape[:1] for values in answers):
            raise self.unfit("float32 outputs with a row for each input")
        return session, shape

    def _buffers(self, shape: Shape) -> Buffers:
        return Buffers.on(self._runtime.device, shape, [(self.rows, *own) for own in self.outputs.values()])

    def _bind_on_gpu(
        self,
        gpu: Gpu,
        threads: list[ThreadPoolExecutor],
        plain: Session,
        shape: Shape,
        half: bool,
        decode: Decode,
    ) -> None:
        given_up = GivenUp()
        for thread in threads:
            how = self.path, plain, self._buffers(shape), half, decode, given_up
            self._copies.append((thread, thread.submit(CheckedBinding, self._runtime, gpu, *how).result()))

    def _bind_on_cpu(self, session: Session, shape: Shape, half: bool, decode: Decode) -> None:
        if half:
            self._runtime.warn("fp16 is for GPUs; using fp32 on the CPU")
        for _ in range(self._runtime.workers):
            buffers = self._buffers(shape)
            if isinstance(session, OpenVinoSession):
                self._bindings.put(OpenVinoBinding(session, buffers, partial(self._check_openvino, decode)))
            else:
                self._bindings.put(Binding(self._runtime.device, session, buffers))

    def _check_openvino(self, decode: Decode, buffers: Buffers) -> None:
        """At warm-up, against ONNX Runtime. Nothing steps down, or a dataset would mix precisions."""
        if self._runtime.is_loading:
            with _ONE_REFERENCE:
                plain = open_session(self.path, [CPU])
                expected = decode(plain.run(None, {plain.get_inputs()[0].name: buffers.input}))
                del plain
            if difference := decode(buffers.outputs).difference(expected, is_rough=self._runtime.bf16):
                raise self._openvino_error(difference)

    def _openvino_error(self, problem: str) -> RayjobsError:
        precision, remedy = ("bf16", "--precision fp32") if self._runtime.bf16 else ("fp32", "--provider cpu")
        return RayjobsError(f"{self.path.name}: OpenVINO in {precision} {problem}; try {remedy}")

    def _open_plain(self) -> Session:
        runtime = self._runtime
        if isinstance(runtime.device, Gpu):
            return open_session(self.path, [cuda_provider(runtime.device.stream.ptr)])
        # On a CPU a change of shape costs nothing, so one copy of the weights serves them all.
        key = self.path, self._provider
        if key not in runtime.cpu_sessions:
            runtime.cpu_sessions[key] = (
                OpenVinoSession(self.path, runtime.workers, runtime.bf16)
                if self._provider == "openvino"
                else open_session(self.path, [CPU], runtime.threads_per_session)
            )
        return runtime.cpu_sessions[key]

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
                raise DeviceError(cause) from error
            if is_fault:
                raise RayjobsError(f"{self.path}: {cause}") from error
            raise UsageError(f"{self.path}: not a usable ONNX model: {cause}") from error


def _run_batch(
    binding: Binding | CheckedBinding | OpenVinoBinding,
    fill: Callable[[range, Array], None],
    read: Callable[[range, list[Array]], Result],
    batch: range,
) -> Result:
    fill(batch, binding.buffers.input[: len(batch)])
    binding.run()
    return read(batch, [output[: len(batch)] for output in binding.buffers.outputs])


def _blames_gpu(cause: str) -> bool:
    return any(word in cause.upper() for word in ("CUDA", "CUDNN", "CUBLAS", "TENSORRT"))


def _spell(shape: Iterable[object]) -> str:
    return "x".join(map(str, shape))

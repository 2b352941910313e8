"""Where arrays live: NumPy on the host, or CuPy on the first visible GPU."""

import ctypes
import gc
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rayjobs.errors import RayjobsError
from rayjobs.settings import cache_folder

Array: TypeAlias = Any
"""A C-contiguous NumPy or CuPy array. Only its device may read or write it."""

Launch: TypeAlias = Callable[..., None]
"""launch(kernel_name, thread_count, *arguments), with device arrays, and NumPy scalars and structs."""

THREADS_PER_BLOCK = 256
# Fused multiply-adds round differently from the same text on a CPU, where the kernels are also tested.
NVRTC_OPTIONS = ("--fmad=false",)
_UPLOADS_IN_FLIGHT = 8
_SCHEDULE_BLOCKING_SYNC = 4  # CU_CTX_SCHED_BLOCKING_SYNC


class DeviceError(RayjobsError):
    """The GPU cannot be used."""

    @staticmethod
    def at_start_up(cause: object, advice: str = "") -> "DeviceError":
        opening = "the GPU did not start: "
        return DeviceError(f"{opening}{' '.join(str(cause).split()).removeprefix(opening)}{advice}")


class Device(Protocol):
    kind: str
    """ONNX Runtime's name for this memory."""

    def in_use(self) -> AbstractContextManager[None]:
        """To be held around work on the device, by any number of threads."""

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array: ...

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array: ...

    def address(self, array: Array) -> int: ...

    def upload(self, *arrays: NDArray[Any]) -> list[Array]:
        """Begin to copy arrays in the background. Any thread may call this."""

    def join_uploads(self) -> None:
        """Have all later work follow the uploads begun so far. The host does not wait."""

    def write(self, array: Array, values: NDArray[Any]) -> None: ...

    def download(self, *arrays: Array) -> list[NDArray[Any]]:
        """Copies on the host, once all the work before them is done. The host waits once.

        They may lie in pinned memory, so copy what is to be kept for long.
        """


class Cpu:
    kind = "cpu"

    def in_use(self) -> AbstractContextManager[None]:
        return nullcontext()

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        return np.zeros(shape, dtype)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        return np.empty(shape, dtype)

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def upload(self, *arrays: NDArray[Any]) -> list[Array]:
        return [np.ascontiguousarray(array) for array in arrays]

    def join_uploads(self) -> None:
        pass

    def write(self, array: Array, values: NDArray[Any]) -> None:
        array[...] = values

    def download(self, *arrays: Array) -> list[NDArray[Any]]:
        return [np.array(array) for array in arrays]


class _SharedLock:
    """Many threads at once, or one alone. That one may also take it as shared."""

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.RLock())
        self._sharers = 0

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._changed:
            self._sharers += 1
        try:
            yield
        finally:
            with self._changed:
                self._sharers -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._sharers)
            yield


GPU_LOCK = _SharedLock()
"""Held alone while a model loads: any other thread's use of CUDA would break the capture of a graph."""


@dataclass
class _Staging:
    """What an upload reads, and the event that marks when it has been read."""

    finished: Any
    pinned: NDArray[np.uint8]
    borrowed: object = None


def _sleep_while_waiting() -> None:
    """ONNX Runtime waits for its stream, and CUDA would spin meanwhile, on a core that the decoders need."""
    # CuPy has no call for this. If the driver refuses it, only speed is lost.
    ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxSetFlags_v2(0, _SCHEDULE_BLOCKING_SYNC)


class Gpu:
    """The networks and their kernels share `stream`, so they need no other ordering.

    Frames arrive on a second stream, which all decoding threads share.
    """

    kind = "cuda"

    def __init__(self) -> None:
        # CuPy fails as it is imported if it can't make ~/.cupy. The driver would compile anew each time.
        # Each host has its own, since on NFS a file that another host replaces fails to read.
        for variable, name in (("CUPY_CACHE_DIR", "cupy"), ("CUDA_CACHE_PATH", "cuda")):
            if not os.environ.get(variable):
                os.environ[variable] = str(cache_folder(f"{name}/{os.uname().nodename}"))
        try:
            import cupy
            import cupyx

            # First, because a Stream that cannot be made prints a traceback as it is collected.
            properties = cupy.cuda.runtime.getDeviceProperties(0)
            _sleep_while_waiting()
            cupy.cuda.runtime.free(0)  # Creates the context.
            # What an earlier model left must not be freed during a capture, or be kept from ONNX Runtime.
            gc.collect()
            cupy.get_default_memory_pool().free_all_blocks()
            self.stream = cupy.cuda.Stream(non_blocking=True)
            self._upload_stream = cupy.cuda.Stream(non_blocking=True)
        except (ImportError, OSError, RuntimeError) as error:
            raise DeviceError.at_start_up(error) from error
        self.name: str = properties["name"].decode()
        self.capability: int = 10 * properties["major"] + properties["minor"]
        self._cupy, self._empty_pinned = cupy, cupyx.empty_pinned
        self._stagings: SimpleQueue[_Staging] = SimpleQueue()
        for _ in range(_UPLOADS_IN_FLIGHT):
            self._stagings.put(_Staging(self._event(), np.empty(0, np.uint8)))

    def in_use(self) -> AbstractContextManager[None]:
        return GPU_LOCK.shared()

    def make_current(self) -> None:
        """Give this thread the GPU's context, for a library that looks for it there."""
        self._cupy.cuda.runtime.setDevice(0)

    def abandon_capture(self) -> None:
        """A run that fails while its graph is captured can leave the stream capturing."""
        with suppress(RuntimeError):  # It was not, or the capture was spoilt. Either way it is over.
            self.stream.end_capture()

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        with self.stream:
            return self._cupy.zeros(shape, dtype)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        with self.stream:
            return self._cupy.empty(shape, dtype)

    def empty_image(self, width: int, height: int) -> Array:
        """For a kernel of the upload stream to fill."""
        with self._upload_stream:
            return self._cupy.empty((height, width, 3), np.uint8)

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def upload(self, *arrays: NDArray[Any]) -> list[Array]:
        return [self.upload_joined([array], array.shape) for array in arrays]

    def upload_joined(self, parts: Sequence[NDArray[Any]], shape: tuple[int, ...]) -> Array:
        """One array of that shape from the parts' values, in one copy."""
        dtype = parts[0].dtype
        size_bytes = sum(part.nbytes for part in parts)
        with self._staging() as staging, self._upload_stream:
            if len(staging.pinned) < size_bytes:
                staging.pinned = self._empty_pinned(size_bytes, np.uint8)
            pinned = staging.pinned[:size_bytes].view(dtype)
            np.concatenate(parts, axis=None, out=pinned)
            uploaded = self._cupy.empty(shape, dtype)
            uploaded.set(pinned.reshape(shape), stream=self._upload_stream)
        return uploaded

    @contextmanager
    def borrowing(self, owner: object) -> Iterator[None]:
        """Let the upload stream read what another library wrote on CUDA's default stream.

        `owner` is kept, and with it that memory, until the kernels launched meanwhile have finished.
        """
        with self._staging() as staging:
            staging.borrowed = owner
            self._upload_stream.wait_event(self._cupy.cuda.Stream.null.record(self._event()))
            yield

    @contextmanager
    def _staging(self) -> Iterator[_Staging]:
        staging = self._stagings.get()
        try:
            if not staging.finished.done:  # Only if the GPU is that many frames behind.
                staging.finished.synchronize()
            staging.borrowed = None
            yield staging
            self._upload_stream.record(staging.finished)
        finally:
            self._stagings.put(staging)

    def join_uploads(self) -> None:
        self.stream.wait_event(self._upload_stream.record(self._event()))

    def write(self, array: Array, values: NDArray[Any]) -> None:
        values = np.ascontiguousarray(values, array.dtype)
        array.set(values, stream=self.stream)
        self.stream.synchronize()  # The copy is asynchronous, and `values` must outlive it.

    def download(self, *arrays: Array) -> list[NDArray[Any]]:
        # Into any other memory, each copy would wait by itself.
        pinned = [self._empty_pinned(array.shape, array.dtype) for array in arrays]
        for array, target in zip(arrays, pinned, strict=True):
            array.get(stream=self.stream, out=target, blocking=False)
        self.stream.record(self._event()).synchronize()
        return pinned

    def _event(self) -> Any:
        # A thread that waits for it sleeps, and leaves its core to the decoders.
        return self._cupy.cuda.Event(block=True, disable_timing=True)

    def compile(self, source: str, for_uploads: bool = False) -> Launch:
        module = self._cupy.RawModule(code=source, options=NVRTC_OPTIONS)
        try:
            module.compile()
        except Exception as error:  # CuPy reports a missing NVRTC in several unrelated types.
            raise DeviceError.at_start_up(error) from error
        stream = self._upload_stream if for_uploads else self.stream
        kernels: dict[str, Any] = {}

        def launch(name: str, thread_count: int, *arguments: object) -> None:
            if name not in kernels:
                kernels[name] = module.get_function(name)
            with stream:
                kernels[name]((-(-thread_count // THREADS_PER_BLOCK),), (THREADS_PER_BLOCK,), arguments)

        return launch

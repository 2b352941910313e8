"""Where arrays live: NumPy on the host, or CuPy on the first visible GPU."""

import ctypes
import os
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rayjobs.errors import RayjobsError

Array: TypeAlias = Any
"""A C-contiguous NumPy or CuPy array. Only its device may read or write it."""

Launch: TypeAlias = Callable[..., None]
"""launch(kernel_name, thread_count, *arguments), with arrays and NumPy scalars as arguments."""

THREADS_PER_BLOCK = 256
# Fused multiply-adds round differently from the same text on a CPU, where the kernels are also tested.
NVRTC_OPTIONS = ("--fmad=false",)


class DeviceError(RayjobsError):
    """The GPU cannot be used."""

    @staticmethod
    def at_start_up(cause: object) -> "DeviceError":
        return DeviceError(f"the GPU did not start: {str(cause).strip()}")


class Device(Protocol):
    kind: str
    """ONNX Runtime's name for this memory."""

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array: ...

    def address(self, array: Array) -> int: ...

    def start_upload(self, images: Sequence[NDArray[np.uint8]]) -> Callable[[], list[Array]]:
        """Begin to copy images in the background. Call the result to get them, ready for use."""

    def write(self, array: Array, values: NDArray[Any]) -> None: ...

    def download(self, array: Array) -> NDArray[Any]:
        """A copy on the host, once all the work before it is done."""


class Cpu:
    kind = "cpu"

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        return np.zeros(shape, dtype)

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def start_upload(self, images: Sequence[NDArray[np.uint8]]) -> Callable[[], list[Array]]:
        return lambda: list(images)

    def write(self, array: Array, values: NDArray[Any]) -> None:
        array[...] = values

    def download(self, array: Array) -> NDArray[Any]:
        return np.array(array)


@dataclass
class _Staging:
    """Pinned host memory, and the event that marks the end of the last copy out of it."""

    memory: NDArray[np.uint8]
    copied: Any


class Gpu:
    """Kernels and networks share `stream`, so they need no other ordering. Uploads have their own."""

    kind = "cuda"

    def __init__(self) -> None:
        try:
            import cupy
            import cupyx

            # First, because a Stream that cannot be made prints a traceback as it is collected.
            properties = cupy.cuda.runtime.getDeviceProperties(0)
            cupy.cuda.runtime.free(0)  # Creates the context.
            # What an earlier estimator left in CuPy's pool is out of ONNX Runtime's reach.
            cupy.get_default_memory_pool().free_all_blocks()
            self.stream = cupy.cuda.Stream(non_blocking=True)
            self._upload_stream = cupy.cuda.Stream(non_blocking=True)
        except (ImportError, RuntimeError) as error:
            raise DeviceError.at_start_up(error) from error
        self.name: str = properties["name"].decode()
        self._cupy, self._empty_pinned = cupy, cupyx.empty_pinned
        self._stagings = deque(
            _Staging(np.empty(0, np.uint8), cupy.cuda.Event(disable_timing=True)) for _ in range(2)
        )

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        with self.stream:
            return self._cupy.zeros(shape, dtype)

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def start_upload(self, images: Sequence[NDArray[np.uint8]]) -> Callable[[], list[Array]]:
        staging = self._free_staging(sum(image.nbytes for image in images))
        arrays, offset = [], 0
        with self._upload_stream:
            for image in images:
                pinned = staging.memory[offset : offset + image.nbytes].reshape(image.shape)
                pinned[...] = image
                arrays.append(self._cupy.empty(image.shape, np.uint8))
                arrays[-1].set(pinned, stream=self._upload_stream)
                offset += image.nbytes
        staging.copied.record(self._upload_stream)

        def finish() -> list[Array]:
            self.stream.wait_event(staging.copied)
            return arrays

        return finish

    def _free_staging(self, size_bytes: int) -> _Staging:
        self._stagings.rotate()
        staging = self._stagings[0]
        staging.copied.synchronize()
        if len(staging.memory) < size_bytes:
            staging.memory = self._empty_pinned(size_bytes, np.uint8)
        return staging

    def write(self, array: Array, values: NDArray[Any]) -> None:
        values = np.ascontiguousarray(values, array.dtype)
        array.set(values, stream=self.stream)
        self.stream.synchronize()  # The copy is asynchronous, and `values` must outlive it.

    def download(self, array: Array) -> NDArray[Any]:
        with self.stream:
            values: NDArray[Any] = array.get(stream=self.stream, blocking=True)
        return values

    def compile(self, source: str) -> Launch:
        module = self._cupy.RawModule(code=source, options=NVRTC_OPTIONS)
        try:
            module.compile()
        except Exception as error:  # CuPy reports a missing NVRTC in several unrelated types.
            raise DeviceError.at_start_up(error) from error
        kernels: dict[str, Any] = {}

        def launch(name: str, thread_count: int, *arguments: object) -> None:
            if name not in kernels:
                kernels[name] = module.get_function(name)
            with self.stream:
                kernels[name]((-(-thread_count // THREADS_PER_BLOCK),), (THREADS_PER_BLOCK,), arguments)

        return launch


def has_gpu() -> bool:
    """Whether this process was given a GPU, working or not, or the driver reports one."""
    given = os.environ.get("CUDA_VISIBLE_DEVICES")
    if given is not None:
        return given.strip()[:1].isdigit() or given.strip().startswith(("GPU-", "MIG-"))
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0

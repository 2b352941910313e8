"""CuPy without a GPU: host memory behind opaque arrays, and the kernels' own text run on the CPU.

A stream does its work only when something waits for it, and spoils memory once it has been freed. So a
missing wait, or a buffer that is let go too early, gives wrong pixels here too.

With a `clock`, the streams compute nothing, and take the time that it states.
"""

import threading
import time
from collections import deque
from functools import cache, cached_property
from types import SimpleNamespace

import numpy as np

from tests.support.cpu_kernels import is_struct, run_kernel

_GARBAGE = 77


class Stream:
    ptr = 1234
    _entered = threading.local()

    def __init__(self, cuda):
        self.cuda, self.work = cuda, deque()
        self.free_at = self.busy_s = 0.0  # under a clock

    def __enter__(self):
        self._entered.stream = self

    def __exit__(self, *_):
        del self._entered.stream

    @classmethod
    def current(cls):
        """Fails outside a `with`: the default stream is not ordered with the others."""
        return cls._entered.stream

    def add(self, work, seconds=0.0):
        self.cuda.touch()
        if self.cuda.clock:
            self.free_at = max(self.free_at, time.perf_counter()) + seconds
            self.busy_s += seconds
        else:
            self.work.append(work)

    def record(self, event):
        if self.cuda.clock:
            event.reached_at = self.free_at
            return event
        is_reached = []
        self.work.append(lambda: is_reached.append(True))
        event.reach = lambda: self._work_until(is_reached)
        return event

    def _work_until(self, is_reached):
        with self.cuda.working:
            while not is_reached:
                self.work.popleft()()

    def synchronize(self):
        self.record(Event(self.cuda)).synchronize()

    def wait_event(self, event):
        if self.cuda.clock:
            self.free_at = max(self.free_at, event.reached_at)
        else:
            self.work.append(event.reach)

    def end_capture(self):
        raise RuntimeError("cudaErrorIllegalState")


class Event:
    def __init__(self, cuda):
        self.cuda, self.reach = cuda, lambda: None
        self.reached_at = 0.0

    @property
    def done(self):
        if self.cuda.clock:
            return self.reached_at <= time.perf_counter()
        if not self.cuda.lags:
            self.reach()
        return not self.cuda.lags

    def synchronize(self):
        self.cuda.touch()
        self.cuda.waits += 1
        if self.cuda.clock:
            time.sleep(max(self.reached_at - time.perf_counter(), 0))
        self.reach()


class DeviceArray:
    """Has no arithmetic, so that host code which touches the GPU's memory fails."""

    def __init__(self, memory, stream, base=None):
        self.memory, self.shape, self.dtype, self.nbytes = memory, memory.shape, memory.dtype, memory.nbytes
        self._stream, self._base = stream, base

    @cached_property
    def data(self):
        return SimpleNamespace(ptr=self.memory.ctypes.data)

    def __del__(self):
        if self._base is None and not self._stream.cuda.clock:
            self._stream.work.append(lambda memory=self.memory: memory.fill(_GARBAGE))

    def __len__(self):
        return len(self.memory)

    def __getitem__(self, index):
        return DeviceArray(self.memory[index], self._stream, base=self)

    def __array__(self, *_, **__):
        raise TypeError("a device array must be downloaded")

    def set(self, values, stream):
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        stream.cuda.uploads.append((self.shape, self.dtype))
        stream.add(lambda memory=self.memory: np.copyto(memory, values), stream.cuda.copy_s(self.nbytes))

    def get(self, stream, out, blocking):
        assert not blocking and (out.shape, out.dtype) == (self.shape, self.dtype)
        cuda, kind = stream.cuda, self.shape[1:]
        cuda.downloads.append(self.shape)

        def copy(memory=self.memory):
            out[...], cuda.last_rows[kind] = memory, memory[0].copy()

        stream.add(copy, cuda.copy_s(self.nbytes))


@cache
def _no_memory(shape, dtype):
    return np.broadcast_to(np.zeros((), dtype), shape)


class SimulatedCuda:
    """Records what crosses the bus, and how often the host waits."""

    def __init__(self):
        self.uploads, self.downloads, self.waits = deque(maxlen=10_000), deque(maxlen=10_000), 0
        self._pinned = {}
        self.launches = deque(maxlen=10_000)
        self.edit_source = lambda source: source
        self.properties = {"name": b"Simulated GPU", "major": 9, "minor": 0}
        self.lags = False
        """If set, nothing is finished until it is waited for. Otherwise asking is enough."""
        self.clock = None
        """A GpuClock. If set, nothing is computed, and each download repeats an earlier first row."""
        self.capturing_thread = None
        self.with_context = set()  # threads
        self.streams, self.last_rows, self.working = [], {}, threading.RLock()
        self.default_stream = Stream(self)

    def empty_pinned(self, shape, dtype):
        if not self.clock:
            return np.full(shape, _GARBAGE, dtype)
        # As from CuPy's pool, and already filled, since the copy would cost the host nothing.
        if (shape, dtype) not in self._pinned:
            self._pinned[shape, dtype] = np.full(
                shape, self.last_rows[shape[1:]] if np.ndim(shape) else 0, dtype
            )
        return self._pinned[shape, dtype]

    def copy_s(self, size_bytes):
        return self.clock.copy_s(size_bytes) if self.clock else 0

    def touch(self):
        if self.capturing_thread not in (None, threading.get_ident()):
            raise RuntimeError(
                "cudaErrorStreamCaptureUnsupported: operation not permitted when stream is capturing"
            )

    def cupy(self):
        def new_stream(non_blocking):
            self.streams.append(Stream(self))
            return self.streams[-1]

        new_stream.null = self.default_stream
        runtime = SimpleNamespace(
            getDeviceProperties=lambda _: self.properties,
            free=lambda _: None,
            setDevice=lambda _: self.with_context.add(threading.get_ident()),
        )
        return SimpleNamespace(
            zeros=lambda shape, dtype: self._allocate(shape, dtype, 0),
            empty=lambda shape, dtype: self._allocate(shape, dtype, _GARBAGE),
            get_default_memory_pool=lambda: SimpleNamespace(free_all_blocks=lambda: None),
            RawModule=self._module,
            cuda=SimpleNamespace(
                Stream=new_stream, Event=lambda block, disable_timing: Event(self), runtime=runtime
            ),
        )

    def _allocate(self, shape, dtype, value):
        self.touch()
        if self.clock:
            return DeviceArray(_no_memory(shape, dtype), Stream.current())
        return DeviceArray(np.full(shape, value, dtype), Stream.current())

    def _module(self, code, options):
        def get_function(name):
            def kernel(grid, block, arguments):
                assert grid[0] > 0
                assert all(is_struct(value) for value in arguments if isinstance(value, np.ndarray))
                self.launches.append(name)
                values = [value.memory if isinstance(value, DeviceArray) else value for value in arguments]
                seconds = self.clock.kernel_s(grid[0] * block[0]) if self.clock else 0
                Stream.current().add(
                    lambda: run_kernel(self.edit_source(code), name, *grid, *block, values), seconds
                )

            return kernel

        return SimpleNamespace(compile=lambda: None, get_function=get_function)

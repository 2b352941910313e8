"""The product's whole GPU path on a machine without one.

CuPy is replaced by host memory behind opaque arrays, with the kernels' own text run on the CPU, and every
session runs on ONNX Runtime's CPU provider. A copy happens only when something waits for its stream, so a
missing wait gives wrong pixels here too. None of this shows that CUDA itself accepts the calls.
"""

import sys
import threading
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime

from rayjobs.device import Gpu
from rayjobs.pose import acceleration, sessions
from tests.support.cpu_kernels import run_kernel


class Stream:
    ptr = 1234
    _entered = threading.local()

    def __init__(self, non_blocking):
        self.copies = deque()
        self.finished = 0

    def __enter__(self):
        self._entered.stream = self

    def __exit__(self, *_):
        del self._entered.stream

    @classmethod
    def current(cls):
        """Fails outside a `with`: the default stream is not ordered with the networks'."""
        return cls._entered.stream

    def finish(self, count):
        while self.finished < count:
            np.copyto(*self.copies.popleft(), casting="no")
            self.finished += 1

    def synchronize(self):
        self.finish(self.finished + len(self.copies))

    def wait_event(self, event):
        event.synchronize()


class Event:
    def __init__(self, disable_timing):
        self.synchronize = lambda: None

    def record(self, stream):
        count = stream.finished + len(stream.copies)
        self.synchronize = lambda: stream.finish(count)


class DeviceArray:
    """Has no arithmetic, so that host code which touches the GPU's memory fails."""

    def __init__(self, memory):
        self.memory, self.shape, self.dtype = memory, memory.shape, memory.dtype
        self.data = SimpleNamespace(ptr=memory.ctypes.data)

    def __len__(self):
        return len(self.memory)

    def __getitem__(self, index):
        return type(self)(self.memory[index])

    def __array__(self, *_, **__):
        raise TypeError("a device array must be downloaded")


class SimulatedGpu:
    """Records what crosses the bus and which sessions are opened. Tests may set the two hooks."""

    def __init__(self, monkeypatch):
        self.uploads, self.downloads, self.sessions = [], [], []
        self.edit_source = lambda source: source
        self.before_run = lambda session: True  # False leaves the outputs as they were.
        monkeypatch.setitem(sys.modules, "cupy", self._cupy())
        monkeypatch.setitem(sys.modules, "cupyx", SimpleNamespace(empty_pinned=np.empty))
        monkeypatch.setattr(Gpu, "kind", "cpu")
        monkeypatch.setattr(onnxruntime, "InferenceSession", self._session_class())
        monkeypatch.setattr(onnxruntime, "get_available_providers", onnxruntime.get_all_providers)
        monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
        for module in (sessions, acceleration):
            monkeypatch.setattr(module, "tensorrt_version", lambda: 100000)

    def _cupy(self):
        gpu = self

        class Array(DeviceArray):
            def set(self, values, stream):
                assert values.shape == self.shape
                gpu.uploads.append((values.shape, values.dtype))
                stream.copies.append((self.memory, values))

            def get(self, stream, blocking):
                gpu.downloads.append(self.shape)
                return self.memory.copy()

        def full(shape, dtype, value):
            Stream.current()
            return Array(np.full(shape, value, dtype))

        def raw_module(code, options):
            def get_function(name):
                def kernel(grid, block, arguments):
                    Stream.current()
                    assert not any(isinstance(value, np.ndarray) for value in arguments)
                    values = [value.memory if isinstance(value, Array) else value for value in arguments]
                    run_kernel(gpu.edit_source(code), name, *grid, *block, values)

                return kernel

            return SimpleNamespace(compile=lambda: None, get_function=get_function)

        runtime = SimpleNamespace(
            getDeviceProperties=lambda _: {"name": b"Simulated GPU"}, free=lambda _: None
        )
        return SimpleNamespace(
            zeros=lambda shape, dtype: full(shape, dtype, 0),
            empty=lambda shape, dtype: full(shape, dtype, 77),
            get_default_memory_pool=lambda: SimpleNamespace(free_all_blocks=lambda: None),
            RawModule=raw_module,
            cuda=SimpleNamespace(Stream=Stream, Event=Event, runtime=runtime),
        )

    def _session_class(self):
        gpu = self

        class Session(onnxruntime.InferenceSession):
            def __init__(self, model, options, providers, **keywords):
                super().__init__(model, options, ["CPUExecutionProvider"], **keywords)
                self.model = model
                self.provider, self.options = (
                    providers[0] if isinstance(providers[0], tuple) else (providers[0], {})
                )
                self.uses_graph = self.options.get("enable_cuda_graph") == "1"
                self.threads = set()
                gpu.sessions.append(self)
                if folder := self.options.get("trt_engine_cache_path"):
                    self.built_engine = not Path(folder, "network.engine").exists()
                    Path(folder, "network.engine").write_text("engine")

            def get_providers(self):
                return [self.provider]

            def run_with_iobinding(self, binding):
                self.threads.add(threading.get_ident())
                if gpu.before_run(self):
                    super().run_with_iobinding(binding)

        return Session

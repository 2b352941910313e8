"""The product's whole GPU path on a machine without one.

CuPy is replaced by simulated_cuda.py, every session runs on ONNX Runtime's CPU provider, and NVDEC is
the host's decoder behind frames that look like the GPU's. None of this shows that CUDA accepts the calls.
"""

import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime

from rayjobs.device import Gpu
from rayjobs.pose.runtime import acceleration, sessions
from rayjobs.video import decoding, reader
from tests.support.simulated_cuda import SimulatedCuda

ON_A_SIMULATED_GPU = {
    "CUDA_VISIBLE_DEVICES": "0",
    "PYTHONPATH": str(Path(__file__).with_name("simulated_site")),
}
"""The variables that give one to a command and its actors."""


def is_half(session):
    weights = onnx.load(session.model).graph.initializer
    return any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in weights)


def _is_even_420(frame):
    return frame.format.name in ("yuv420p", "yuvj420p") and frame.width % 2 == frame.height % 2 == 0


class SimulatedGpu(SimulatedCuda):
    """Also records the sessions. Tests may set the hooks."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.sessions, self.nvdec_frames = [], 0
        self.before_run = lambda session: True  # False leaves the outputs as they were.
        self.after_run = lambda session, outputs: None
        self.on_nvdec = lambda frame, nv12: _is_even_420(frame)  # False leaves the frame to the host.
        self._monkeypatch = monkeypatch
        monkeypatch.setitem(sys.modules, "cupy", self.cupy())
        monkeypatch.setitem(sys.modules, "cupyx", SimpleNamespace(empty_pinned=self.empty_pinned))
        monkeypatch.setattr(Gpu, "kind", "cpu")
        monkeypatch.setattr("rayjobs.device._sleep_while_waiting", lambda: None, raising=False)
        monkeypatch.setattr(onnxruntime, "InferenceSession", self._session_class())
        monkeypatch.setattr(onnxruntime, "get_available_providers", onnxruntime.get_all_providers)
        monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
        self._run_on_cpu = sessions.Binding.run
        monkeypatch.setattr(sessions.Binding, "run", lambda bound: self._run(bound._session, bound))
        monkeypatch.setattr(reader, "timed_frames", self._timed_frames)
        for module in (sessions, acceleration):
            monkeypatch.setattr(module, "tensorrt_version", lambda: 100000)

    @property
    def bound_sessions(self):
        return [session for session in self.sessions if session.threads]

    def use_real_nvdec(self):
        self._monkeypatch.setattr(reader, "timed_frames", decoding.timed_frames)

    def _run(self, session, bound):
        """A run is queued on the stream, unless it is a graph's: ONNX Runtime waits for those."""
        if session not in self.sessions:
            return self._run_on_cpu(bound)
        stream = bound.buffers.input._stream
        is_capture = session.uses_graph and not session.threads
        session.threads.add(threading.get_ident())
        if self.clock:
            stream.add(None, self.clock.network_s(session, bound.buffers))
            return stream.synchronize() if session.uses_graph else None
        if not session.uses_graph:
            return stream.add(lambda: self._compute(session, bound))
        stream.synchronize()
        self.capturing_thread = threading.get_ident() if is_capture else None
        try:
            return self._compute(session, bound)
        finally:
            self.capturing_thread = None

    def _compute(self, session, bound):
        if self.before_run(session):
            session.run_with_iobinding(bound._binding)
            self.after_run(session, [output.memory for output in bound.buffers.outputs])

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
                self.threads, self.plain_runs = set(), 0
                if self.provider != "CPUExecutionProvider":
                    gpu.sessions.append(self)
                if folder := self.options.get("trt_engine_cache_path"):
                    self.built_engine = not Path(folder, "network.engine").exists()
                    Path(folder, "network.engine").write_text("engine")

            def get_providers(self):
                return [self.provider]

            def run(self, *arguments):
                self.plain_runs += 1
                return super().run(*arguments)

        return Session

    def _timed_frames(self, path, from_s, hwaccel=None, index=()):
        assert not hwaccel or threading.get_ident() in self.with_context
        for timed in decoding.timed_frames(path, from_s, None, index):
            yield timed._replace(frame=self._through_nvdec(timed.frame)) if hwaccel else timed

    def _through_nvdec(self, frame):
        # Its rows are padded, and FFmpeg writes them on the default stream without waiting.
        nv12 = np.zeros((frame.height * 3 // 2, frame.width + 38), np.uint8)
        if _is_even_420(frame):
            luma, chroma = np.split(frame.to_ndarray().ravel(), [frame.width * frame.height])
            nv12[:, : frame.width].flat = np.concatenate([luma, chroma.reshape(2, -1).T.ravel()])
        if not self.on_nvdec(frame, nv12):
            return frame
        self.nvdec_frames += 1
        with self.default_stream:
            surface = self._allocate(nv12.shape, np.uint8, 0)
        self.default_stream.add(lambda memory=surface.memory: np.copyto(memory, nv12))
        planes = (surface[: frame.height], surface[frame.height :])
        return SimpleNamespace(
            **{name: getattr(frame, name) for name in ("width", "height", "colorspace", "interlaced_frame")},
            color_range=2 if frame.format.name == "yuvj420p" else frame.color_range,
            format=SimpleNamespace(name="cuda"),
            sw_format=SimpleNamespace(name="nv12"),
            planes=[
                SimpleNamespace(buffer_ptr=one.data.ptr, line_size=one.shape[1], owner=one) for one in planes
            ],
        )

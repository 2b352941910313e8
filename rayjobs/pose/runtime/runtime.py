"""What a model family runs on: a device, its operations, and the threads that drive its networks."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rayjobs.device import GPU_LOCK, Cpu, Device, DeviceError, Gpu
from rayjobs.errors import RayjobsError
from rayjobs.hardware import visible_gpus
from rayjobs.pose.ops.cuda import CudaOperations, kernel_source
from rayjobs.pose.ops.cuda_frames import CudaFrames
from rayjobs.pose.ops.kernel_check import ThroughHost, differing_operations
from rayjobs.pose.ops.opencv import OpenCvOperations
from rayjobs.pose.ops.operations import Operations
from rayjobs.pose.options import CPU_PROVIDERS, provider_for
from rayjobs.pose.runtime.gpu_install import install_problems
from rayjobs.pose.runtime.sessions import load_gpu_libraries

logger = logging.getLogger(__name__)


class Runtime:
    """A GPU takes a batch as one padded tensor, from the network's own thread, as CUDA graphs require.

    A CPU takes a batch as one item for each thread. Those threads never wait for each other inside a
    network, and an item's arithmetic cannot depend on what else is in its batch.
    """

    def __init__(
        self,
        provider: str,
        device: Device,
        batch_size: int,
        threads: int,
        bf16: bool = False,
        layout: str = "auto",
    ) -> None:
        self.provider, self.bf16 = provider, bf16
        self.layout = layout
        self.device = device
        self.batch_size = batch_size
        self.on_gpu = provider not in CPU_PROVIDERS
        self.rows = batch_size if self.on_gpu else 1
        self.workers = 1 if self.on_gpu else min(batch_size, threads)
        self.threads_per_session = 1 if self.on_gpu else threads - self.workers + 1
        self.pool = ThreadPoolExecutor(self.workers, thread_name_prefix="network")
        self.operations: Operations = OpenCvOperations()
        self.frame_kernels: CudaFrames | None = None
        self.cpu_sessions: dict[tuple[Path, str], Any] = {}
        self.is_loading = True
        self.when_loaded: list[Callable[[], None]] = []
        self.warnings: list[str] = []
        """Each faster way that this device has given up."""
        self.notes: list[str] = []
        """The same, where the cause lies with the run's videos or options."""

    def use_kernels(self, gpu: Gpu) -> None:
        """Take the kernels that give the host's answers on this device."""
        self.operations = CudaOperations(gpu, gpu.compile(kernel_source()))
        if differing := differing_operations(gpu, self.operations):
            self.warn(
                f"the GPU's {' and '.join(differing)} differs from OpenCV's; using OpenCV, which is slower"
            )
            self.operations = ThroughHost(gpu)
        self.frame_kernels = CudaFrames(gpu)
        if not self.frame_kernels.agrees_with_host():
            self.warn("the GPU's working images differ from the host's; using the host, which is slower")
            self.frame_kernels = None

    def warn(self, message: str) -> None:
        _log_once(message, self.warnings)

    def note(self, message: str) -> None:
        _log_once(message, self.notes)


@contextmanager
def starting(
    provider: str, batch_size: int, threads: int, precision: str = "fp32", layout: str = "auto"
) -> Iterator[Runtime]:
    """Networks are loaded inside this. Meanwhile no other thread of ours uses the GPU."""
    provider = provider_for(provider, precision)
    if provider == "auto":
        provider = "cuda" if visible_gpus() else "cpu"
    if provider in CPU_PROVIDERS:
        runtime = Runtime(provider, Cpu(), batch_size, threads, bf16=precision == "bf16")
        yield runtime
        runtime.is_loading = False
        return
    gpu = None
    try:
        with GPU_LOCK.alone():
            gpu = Gpu()
            load_gpu_libraries(tensorrt=provider == "tensorrt")
            runtime = Runtime(provider, gpu, batch_size, threads, layout=layout)
            runtime.use_kernels(gpu)
            yield runtime
            runtime.is_loading = False
            for callback in runtime.when_loaded:
                callback()
    except Exception as error:  # Neither ONNX Runtime's errors nor CuPy's share a base class.
        if isinstance(error, RayjobsError | OSError) and not isinstance(error, DeviceError):
            raise
        problems = (one for one in install_problems(gpu.capability if gpu else None) if one.stops_us)
        advice = "".join(f" (Likely cause: {one.cause}. {one.remedy})" for one in problems)
        raise DeviceError.at_start_up(error, advice) from error


def _log_once(message: str, logged: list[str]) -> None:
    if message not in logged:
        logged.append(message)
        logger.warning(message)

"""What a model family runs on: a device, its operations, and the threads that drive its networks."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rayjobs.device import Cpu, Device, Gpu, has_gpu
from rayjobs.pose.cuda_operations import CudaOperations, kernel_source
from rayjobs.pose.kernel_check import ThroughHost, differing_operations
from rayjobs.pose.opencv_operations import OpenCvOperations
from rayjobs.pose.operations import Operations
from rayjobs.pose.sessions import load_gpu_libraries

logger = logging.getLogger(__name__)


class Runtime:
    """A GPU takes a batch as one padded tensor, always from the same thread, as CUDA graphs require.

    A CPU takes a batch as one item for each thread. Those threads never wait for each other inside a
    network, and an item's arithmetic cannot depend on what else is in its batch.
    """

    def __init__(self, provider: str, device: Device, batch_size: int, threads: int) -> None:
        self.provider = provider
        self.device = device
        self.batch_size = batch_size
        self.on_gpu = provider != "cpu"
        self.rows = batch_size if self.on_gpu else 1
        self.workers = 1 if self.on_gpu else min(batch_size, threads)
        self.threads_per_session = 1 if self.on_gpu else threads - self.workers + 1
        self.pool = ThreadPoolExecutor(self.workers, thread_name_prefix="network")
        self.operations: Operations = OpenCvOperations()
        self.cpu_sessions: dict[Path, Any] = {}
        self.warnings: list[str] = []

    @staticmethod
    def start(provider: str, batch_size: int, threads: int) -> "Runtime":
        if provider == "auto":
            provider = "cuda" if has_gpu() else "cpu"
        if provider == "cpu":
            return Runtime(provider, Cpu(), batch_size, threads)
        gpu = Gpu()
        load_gpu_libraries(tensorrt=provider == "tensorrt")
        runtime = Runtime(provider, gpu, batch_size, threads)
        runtime.use_kernels(CudaOperations(gpu, gpu.compile(kernel_source())))
        return runtime

    def use_kernels(self, kernels: Operations) -> None:
        """Take the kernels if they give OpenCV's answers on this device."""
        self.operations = kernels
        if differing := differing_operations(self.device, kernels):
            self.warn(
                f"the GPU's {' and '.join(differing)} differs from OpenCV's; using OpenCV, which is slower"
            )
            self.operations = ThroughHost(self.device)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            logger.warning(message)

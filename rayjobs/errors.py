"""Errors that are told to the user in one message, and the kinds of a GPU's errors."""

import re
from enum import Enum


class RayjobsError(Exception):
    """Work that could not be done. The message names what, and why.

    Every error that rayjobs raises for its input, its options or its run is one of these.

    Example:
        >>> try:
        ...     rayjobs.load("dataset/missing")
        ... except rayjobs.RayjobsError as error:
        ...     print(error)
        dataset/missing: no such file or folder
    """

    exit_status = 1


class UsageError(RayjobsError):
    """Wrong usage or input: an option, a setting, or a file that the user typed."""

    exit_status = 2


class FileError(RayjobsError):
    """A file that cannot be used. `cause` leaves the path out, so that failures can be grouped."""

    def __init__(self, path: object, cause: str) -> None:
        super().__init__(str(path), cause)
        self.path = str(path)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class VideoError(FileError):
    """A video or a picture that cannot be read. It is a `RayjobsError`.

    Attributes:
        path: The file, as text.
        cause: What is wrong with it. This leaves the path out, so that failures can be grouped.

    Example:
        >>> try:
        ...     model.video("missing.mp4")
        ... except rayjobs.VideoError as error:
        ...     print(error.cause)
        the file is missing
    """


class Fault(Enum):
    """ONNX Runtime raises plain RuntimeErrors, so only an error's text tells its kind."""

    OUT_OF_MEMORY = "out of memory"
    """A smaller batch may work."""
    STICKY = "sticky CUDA error"
    """The CUDA context is lost: only a new process helps."""
    START_UP = "GPU start-up"
    """The driver, a library or the GPU itself is missing or unusable."""
    OTHER = "other"


# ONNX Runtime gives CUDA's codes by number, and CuPy by name: cudaErrorIllegalAddress from the runtime
# and CUDA_ERROR_ILLEGAL_ADDRESS from the driver.
_STICKY = (
    r"CUDA (failure|error|code):? ?(214|226|700|702|710|71[4-9]|721|810|911)\b",
    r"cuda_?error_?(illegal|launch_?(failure|failed|timeout)|assert|hardware_?stack|misaligned)",
    r"cuda_?error_?(invalid_?(address_?space|pc)|ecc_?uncorrectable|contained|tensor_?memory_?leak)",
    r"cuda_?error_?(mps_?client_?terminated|external_?device)",
    r"illegal memory access|unspecified launch failure|device-side assert|uncorrectable ECC",
)
_OUT_OF_MEMORY = (
    r"Available memory of \d+ is smaller than requested bytes",
    r"Failed to allocate memory for requested buffer",
    r"CUDA failure 2\b|out of memory|MemoryError|bad_alloc|cudaErrorMemoryAllocation",
    r"CU(BLAS|DNN)_STATUS_\w*ALLOC(ATION)?_FAILED|CUBLAS failure 3\b|the resource allocation failed",
)
_START_UP = (
    r"the GPU did not start",
    r"CUDA failure (3|34|35|46|100|101|209|222|80[234])\b|CUBLAS failure 1\b",
    r"cuda_?error_?(insufficient_?driver|no_?device|devices_?unavailable|initialization)",
    r"cuda_?error_?(no_?kernel_?image|no_?binary_?for_?gpu|unsupported_?ptx|system_?driver_?mismatch)",
    r"SUBLIBRARY_(LOADING_FAILED|VERSION_MISMATCH)|CU(BLAS|DNN)_STATUS_\w*(ARCH_MISMATCH|NOT_INITIALIZED)",
    r"Failed to create (CUDA|Tensorrt)ExecutionProvider",
    r"lib(cudnn|cublas|cudart|cufft|curand|nvrtc|nvinfer)\w*\.so",
)
# In this order: after a sticky error allocations fail too, and a start can fail for want of memory.
_PATTERNS = {
    Fault.STICKY: re.compile("|".join(_STICKY), re.IGNORECASE),
    Fault.OUT_OF_MEMORY: re.compile("|".join(_OUT_OF_MEMORY), re.IGNORECASE),
    Fault.START_UP: re.compile("|".join(_START_UP), re.IGNORECASE),
}


def classify(error: BaseException | str) -> Fault:
    text = f"{type(error).__name__}: {error}"
    return next((fault for fault, pattern in _PATTERNS.items() if pattern.search(text)), Fault.OTHER)

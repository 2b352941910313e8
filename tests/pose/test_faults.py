import subprocess
import sys

import pytest

from rayjobs.errors import Fault, classify

TEXTS = {
    Fault.OUT_OF_MEMORY: [
        "Available memory of 0 is smaller than requested bytes of 39321600",
        "Failed to allocate memory for requested buffer of size 1024",
        "CUDA failure 2: out of memory ; GPU=0 ; hostname=gpu700",
        "CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED",
        "CUBLAS failure 3: the resource allocation failed ; GPU=0 ; expr=cublasCreate(&cublas_handle_);",
        "CUDNN failure 4003: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "the GPU did not start: cudaErrorMemoryAllocation: out of memory",
    ],
    Fault.STICKY: [
        *(f"CUDA failure {code}: text" for code in (226, 700, 702, 710, *range(714, 720), 721, 810, 911)),
        "cudaErrorIllegalAddress: an illegal memory access was encountered",
        "CUDA_ERROR_LAUNCH_FAILED: unspecified launch failure",
        "CUDA_ERROR_MISALIGNED_ADDRESS: misaligned address",
        "Failed to allocate memory for requested buffer: CUDA failure 700",
    ],
    Fault.START_UP: [
        "CUDA failure 35: CUDA driver version is insufficient for CUDA runtime version",
        "cudaErrorNoDevice: no CUDA-capable device is detected",
        "Failed to create CUDAExecutionProvider.",
        "CUDNN failure 1008: CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED",
        "CUDNN_FE failure 8: HEURISTIC_QUERY_FAILED ; ptrDesc->finalize() SUBLIBRARY_LOADING_FAILED",
        "CUDNN failure 1002: CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH",
        "CUDNN failure 3007: CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH",
        "CUBLAS failure 1: the library was not initialized",
        "CUDA failure 209: no kernel image is available for execution on the device",
        "CUDA error cudaErrorNoKernelImageForDevice:no kernel image is available",
        "cudaErrorInsufficientDriver: CUDA driver version is insufficient for CUDA runtime version",
        "libcudnn.so.9: cannot open shared object file",
        "libcublasLt.so.12: cannot open shared object file",
    ],
    Fault.OTHER: [
        "CUBLAS failure 13: the function failed to launch on the GPU",
        "CUBLAS failure 30",
        "CUDA failure 7000",
        "CUDA failure 900: operation not permitted when stream is capturing",
        "frame 700 of out_of_memory.mp4 is damaged",
    ],
}


@pytest.mark.parametrize(("fault", "text"), [(fault, text) for fault in TEXTS for text in TEXTS[fault]])
def test_an_error_is_classified_by_its_text(fault, text):
    assert classify(RuntimeError(text)) is fault


def test_cupys_own_memory_error_is_out_of_memory():
    cupy = pytest.importorskip("cupy")
    assert classify(cupy.cuda.memory.OutOfMemoryError(1024, 0)) is Fault.OUT_OF_MEMORY


def test_a_driver_can_import_faults_and_options_cheaply():
    code = "import sys, rayjobs.errors, rayjobs.pose.options; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "cv2", "onnxruntime", "cupy"} & set(loaded.split())

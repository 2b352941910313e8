import pytest

from rayjobs.device import NVRTC_OPTIONS, Cpu
from rayjobs.pose.cuda_operations import CudaOperations, kernel_source
from rayjobs.pose.opencv_operations import OpenCvOperations
from tests.support.cpu_kernels import kernel_names, launcher
from tests.support.operation_checks import Body, KnownAnswers, SameAsOpenCv


class TestOpenCv(KnownAnswers):
    @pytest.fixture
    def body(self):
        return Body(Cpu(), OpenCvOperations())


class TestKernelsOnTheCpu(SameAsOpenCv):
    @pytest.fixture
    def body(self):
        return Body(Cpu(), CudaOperations(Cpu(), launcher(kernel_source())))


@pytest.mark.parametrize("architecture", [70, 72, 75, 80, 86, 87, 89, 90])
def test_nvrtc_compiles_every_kernel(architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(kernel_source().encode(), b"kernels.cu", 0, [], [])
    options = [option.encode() for option in (f"--gpu-architecture=sm_{architecture}", *NVRTC_OPTIONS)]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()

    binary = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, binary)
    compiled = [name for name in kernel_names(kernel_source()) if f".text.{name}\0".encode() in binary]
    assert compiled == ["letterbox", "crop", "decode_boxes", "suppress_overlaps", "find_peaks"]

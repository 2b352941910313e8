import pytest

from rayjobs.device import NVRTC_OPTIONS, Cpu
from rayjobs.pose.ops.cuda import CudaOperations, kernel_source
from rayjobs.pose.ops.opencv import OpenCvOperations
from tests.support.cpu_kernels import kernel_names, launcher
from tests.support.operation_checks import Body, KnownAnswers, SameAsOpenCv

KERNELS = {
    "kernels.cu": [
        "letterbox",
        "thumbnail",
        "pick_colours",
        "crop",
        "decode_boxes",
        "suppress_overlaps",
        "find_peaks",
    ],
    "frames.cu": ["yuv_to_rgb", "shrink", "enlarge"],
}


class TestOpenCv(KnownAnswers):
    @pytest.fixture
    def body(self):
        return Body(Cpu(), OpenCvOperations())


class TestKernelsOnTheCpu(SameAsOpenCv):
    @pytest.fixture
    def body(self):
        return Body(Cpu(), CudaOperations(Cpu(), launcher(kernel_source())))


@pytest.mark.parametrize("architecture", [70, 75, 80, 86, 89, 90, 100, 120])
@pytest.mark.parametrize("file", KERNELS)
def test_nvrtc_compiles_every_kernel(file, architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(kernel_source(file).encode(), file.encode(), 0, [], [])
    options = [option.encode() for option in (f"--gpu-architecture=sm_{architecture}", *NVRTC_OPTIONS)]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()

    binary = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, binary)
    compiled = [name for name in kernel_names(kernel_source(file)) if f".text.{name}\0".encode() in binary]
    assert compiled == KERNELS[file]

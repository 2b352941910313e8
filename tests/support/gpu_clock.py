"""How long the simulated GPU takes. These are estimates from published figures, and not measurements.

Networks: Ultralytics gives 2.39 ms for YOLOv8l, which has 165.2 GFLOPs, in fp16 under TensorRT on an A100.
That rate is scaled by the memory bandwidths in NVIDIA's data sheets: 2,039 GB/s for an A100 80GB SXM, and
3,350 GB/s for an H100 SXM. The same sheets give TF32 half of fp16's rate, and PCIe 5 64 GB/s each way.
The papers give YOLOX-l 155.6 GFLOPs at 640x640, and RTMPose-l 10.07 G multiply-adds at 288x384.

ONNX Runtime's CUDA provider is slower than TensorRT, so these times ask more of the host than a real GPU may.
"""

from dataclasses import dataclass

_H100_BYTES_PER_S = 3350e9
_DETECTOR_FLOPS_PER_PIXEL = 155.6e9 / (640 * 640)
_POSE_FLOPS_PER_PIXEL = 2 * 10.07e9 / (288 * 384)
_KERNEL_BYTES_PER_THREAD = 24  # A crop's thread reads 12 and writes 12.


@dataclass(frozen=True)
class GpuClock:
    half_flops_per_s: float
    memory_bytes_per_s: float
    bus_bytes_per_s: float

    def network_s(self, session, buffers):
        rows, _, height, width = buffers.input.shape
        per_pixel = _DETECTOR_FLOPS_PER_PIXEL if len(buffers.outputs) == 1 else _POSE_FLOPS_PER_PIXEL
        is_half = session.model.parent.parent.name.startswith("gpu-")  # the cache of converted networks
        return rows * height * width * per_pixel / self.half_flops_per_s * (1 if is_half else 2)

    def kernel_s(self, threads):
        return threads * _KERNEL_BYTES_PER_THREAD / self.memory_bytes_per_s

    def copy_s(self, size_bytes):
        return size_bytes / self.bus_bytes_per_s


H100 = GpuClock(165.2e9 / 2.39e-3 * _H100_BYTES_PER_S / 2039e9, _H100_BYTES_PER_S, 64e9)
INSTANT = GpuClock(float("inf"), float("inf"), float("inf"))

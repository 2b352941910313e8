"""Working images made on the GPU, so that the host only decodes."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache, partial
from itertools import accumulate

import numpy as np
from av.video.frame import VideoFrame

from rayjobs.device import Array, Gpu
from rayjobs.pose.ops.cuda import floats, ints, kernel_source
from rayjobs.pose.ops.operations import Size, size_of
from rayjobs.pose.ops.scaling import Scaling, Taps, area_taps, block_taps, lanczos_taps
from rayjobs.video.pictures import Converter, Geometry, YuvMatrix, is_on_gpu, is_plain_yuv

# FFmpeg's own conversion differs by this much between kinds of CPU. With x86-64's the kernel agrees exactly.
_MAX_LEVELS_APART = 3
_CHECKED = (
    (Geometry(96, 64), Scaling((64, 48), enlarges=False)),
    (Geometry(96, 64, is_transposed=True, flips_x=True), Scaling((96, 128), enlarges=True)),
)


class CudaFrames:
    """Any thread may call this. The results are ready for whoever has joined the uploads."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._launch = gpu.compile(kernel_source("frames.cu"), for_uploads=True)
        self._taps = lru_cache(maxsize=64)(partial(_uploaded_taps, gpu))

    @staticmethod
    def takes(frame: VideoFrame, geometry: Geometry, scaling: Scaling) -> bool:
        # Rounding can stretch one side of a frame that shrinks, and OpenCV then takes another filter.
        sides = zip(geometry.upright_size, scaling.size, strict=True)
        has_kernel = scaling.enlarges or all(source >= target for source, target in sides)
        return has_kernel and is_plain_yuv(frame, geometry)

    def working_image(self, frame: VideoFrame, geometry: Geometry, scaling: Scaling) -> Array:
        image = self._to_rgb(frame, geometry)
        if size_of(image) == scaling.size:
            return image
        return self._enlarge(image, scaling.size) if scaling.enlarges else self._shrink(image, scaling.size)

    def agrees_with_host(self) -> bool:
        """On fixed frames, with FFmpeg's conversion and OpenCV's filters."""
        planes = np.random.default_rng(0).integers(0, 256, (96, 96), np.uint8)
        for (geometry, scaling), layout in zip(_CHECKED, ("yuv420p", "yuvj420p"), strict=True):
            frame = VideoFrame.from_ndarray(planes, layout)
            images = self._to_rgb(frame, geometry), self.working_image(frame, geometry, scaling)
            self._gpu.join_uploads()
            rgb, scaled = self._gpu.download(*images)
            for found, expected, limit in (
                (rgb, Converter(geometry)(frame), _MAX_LEVELS_APART),
                (scaled, scaling(rgb), 1),
            ):
                if not np.allclose(found.astype(int), expected, rtol=0, atol=limit):
                    return False
        return True

    def _to_rgb(self, frame: VideoFrame, geometry: Geometry) -> Array:
        gpu, planes = self._gpu, frame.planes
        strides = [plane.line_size for plane in planes]
        if is_on_gpu(frame):  # NV12: one plane of U and V in turn.
            addresses = [planes[0].buffer_ptr, planes[1].buffer_ptr, planes[1].buffer_ptr + 1]
            layout = [*strides, strides[1], 2]
        else:
            parts = [np.frombuffer(memoryview(plane), np.uint8) for plane in planes]
            *offsets, size_bytes = accumulate(map(len, parts), initial=0)
            uploaded = gpu.upload_joined(parts, (size_bytes,))
            addresses = [gpu.address(uploaded) + offset for offset in offsets]
            layout = [*strides, 1]
        turns = geometry.is_transposed, geometry.flips_x, geometry.flips_y
        source = [*map(np.uint64, addresses), *ints(*layout, *turns, *YuvMatrix.of(frame))]
        width, height = geometry.upright_size
        image = gpu.empty_image(width, height)
        with gpu.borrowing(frame) if is_on_gpu(frame) else nullcontext():
            self._launch("yuv_to_rgb", width * height, *source, image, *ints(width, height))
        return image

    def _shrink(self, image: Array, size: Size) -> Array:
        (across, spare_x), (down, spare_y) = map(divmod, size_of(image), size)
        if spare_x or spare_y:
            return self._resize("shrink", area_taps, image, size, *floats(1, 0))
        bias = 1 / 8 if across == down == 2 else 0  # Only for such blocks does OpenCV round halves up.
        return self._resize("shrink", block_taps, image, size, *floats(1 / (across * down), bias))

    def _enlarge(self, image: Array, size: Size) -> Array:
        return self._resize("enlarge", lanczos_taps, image, size)

    def _resize(
        self, kernel: str, taps: Callable[[int, int], Taps], image: Array, size: Size, *rounding: object
    ) -> Array:
        (width, height), out = size_of(image), self._gpu.empty_image(*size)
        filters = [*self._taps(taps, width, size[0]), *self._taps(taps, height, size[1]), *rounding]
        self._launch(kernel, 3 * size[0] * size[1], image, *ints(width), *filters, out, *ints(*size))
        return out


def _uploaded_taps(gpu: Gpu, make: Callable[[int, int], Taps], source: int, target: int) -> list[object]:
    taps = make(source, target)
    return [*gpu.upload(*taps), *ints(taps.indices.shape[1])]

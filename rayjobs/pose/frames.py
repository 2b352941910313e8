"""From a video, or an RGB array, to working images on the device."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import TypeAlias

from av.codec.hwaccel import HWAccel

from rayjobs.device import Gpu
from rayjobs.pose.appearance import Appearance
from rayjobs.pose.nvdec import Decoded, NotOnGpu, Nvdec
from rayjobs.pose.ops.operations import Image, Size
from rayjobs.pose.ops.scaling import Scaling
from rayjobs.pose.options import NVDEC_THREADS, PoseOptions
from rayjobs.pose.runtime.runtime import Runtime
from rayjobs.pose.windows import Prepared
from rayjobs.video.pictures import Converter, is_on_gpu
from rayjobs.video.reader import Video

Frames: TypeAlias = Generator[tuple[int, Prepared], None, None]


class FrameReader:
    """Any number of threads may use it at once."""

    def __init__(
        self,
        runtime: Runtime,
        working_size: Callable[[Size], Size],
        options: PoseOptions,
        decoder: str = "host",
    ) -> None:
        self._device, self._kernels = runtime.device, runtime.frame_kernels
        self._working_size, self._options = working_size, options
        self._on_host = None if runtime.on_gpu else Appearance(runtime.device, runtime.operations)
        self._nvdec = None
        if decoder != "host" and isinstance(runtime.device, Gpu):
            self._nvdec = Nvdec(runtime.device, self._decode, runtime.note)
        elif decoder == "nvdec":
            runtime.note("NVDEC needs a GPU, so the host decodes")
        self._prefers_gpu = decoder == "nvdec"
        self.spare_decoders = NVDEC_THREADS if self._nvdec and decoder == "auto" else 0
        """How many threads may call `read_on_gpu`, beside those that call `read`."""

    def read(self, video: Video, numbers: range) -> Frames:
        """A frame that fills several numbers is the same Prepared each time."""
        if self._prefers_gpu:
            return self.read_on_gpu(video, numbers)
        return _numbered(self._decode(video, numbers, None))

    def read_on_gpu(self, video: Video, numbers: range) -> Frames:
        """The same frames, from NVDEC where it can give them."""
        return _numbered(
            self._nvdec.decode(video, numbers) if self._nvdec else self._decode(video, numbers, None)
        )

    def decode_size(self, source: Size) -> Size | None:
        """The size to ask of the host's colour conversion, or None for the source's own."""
        return self._working_size(source) if self._options.decoder_scaling else None

    def prepare(self, image: Image, source_size: Size) -> Prepared:
        scaled = self._scaling(source_size)(image)
        with self._device.in_use():
            (uploaded,) = self._device.upload(scaled)
        # On a CPU, it costs half as much while the image is still in this core's cache.
        thumbnail = self._on_host.thumbnails([uploaded])[0] if self._on_host else None
        return Prepared(uploaded, source_size, thumbnail)

    def _scaling(self, source: Size) -> Scaling:
        return Scaling(self._working_size(source), enlarges=min(source) < self._options.detect_resolution)

    def _decode(self, video: Video, numbers: range, hwaccel: HWAccel | None) -> Decoded:
        geometry, size, kernels = video.geometry, video.geometry.upright_size, self._kernels
        convert, scaling = Converter(geometry, self.decode_size(size)), self._scaling(size)
        with closing(video.select(numbers.start, numbers.stop, numbers.step, hwaccel)) as frames:
            for frame, filled in frames:
                if kernels and kernels.takes(frame, geometry, scaling) and is_on_gpu(frame) == bool(hwaccel):
                    with self._device.in_use():
                        prepared = Prepared(kernels.working_image(frame, geometry, scaling), size)
                elif hwaccel:
                    raise NotOnGpu
                else:
                    prepared = self.prepare(convert(frame), size)
                yield filled, prepared


def _numbered(frames: Decoded) -> Frames:
    with closing(frames):
        for filled, prepared in frames:
            for number in filled:
                yield number, prepared

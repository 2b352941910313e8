"""Decoding on the GPU, for the kinds of video on which it gives the host's pixels."""

import threading
from collections.abc import Callable, Generator
from contextlib import closing
from itertools import islice
from typing import TypeAlias

import numpy as np
from av.codec.hwaccel import HWAccel

from rayjobs.device import Gpu
from rayjobs.errors import VideoError
from rayjobs.pose.windows import Prepared
from rayjobs.video.reader import Video

Decoded: TypeAlias = Generator[tuple[range, Prepared], None, None]
"""Each frame with the numbers that it fills."""

CHECKED_FRAMES = 12  # Past the keyframe, to frames that are predicted from others.
_FLAT_LEVELS = 32
_EXACT_CODECS = ("h264", "hevc", "vp8", "vp9", "av1")
"""Their standards fix every pixel. Older ones leave the rounding open, so decoders drift apart."""


class NotOnGpu(Exception):
    """FFmpeg left a frame to its software decoder, or gave it in a form that the kernels don't take."""


# Only the host's decoder may judge a video, since the fault could be the GPU's.
_FAILURES = NotOnGpu, VideoError, MemoryError


class Nvdec:
    def __init__(
        self, gpu: Gpu, decode: Callable[[Video, range, HWAccel | None], Decoded], note: Callable[[str], None]
    ) -> None:
        self._gpu, self._decode, self._note = gpu, decode, note
        # FFmpeg refuses the primary context once CuPy has started it with other flags than its own.
        self._hwaccel = HWAccel("cuda", is_hw_owned=True, options={"primary_ctx": "0", "current_ctx": "1"})
        self._is_trusted: dict[tuple[str, int, int], bool] = {}
        self._checking = threading.Lock()

    def decode(self, video: Video, numbers: range) -> Decoded:
        """Wherever NVDEC stops, the host carries on."""
        self._gpu.make_current()
        if not video.codec.startswith(_EXACT_CODECS) or not self._trusts(video, numbers):
            yield from self._decode(video, numbers, None)
            return
        try:
            with closing(self._decode(video, numbers, self._hwaccel)) as frames:
                for filled, prepared in frames:
                    yield filled, prepared
                    numbers = numbers[len(filled) :]
            return
        except _FAILURES:
            pass
        yield from self._decode(video, numbers, None)
        self._note(f"NVDEC stopped inside some video of {video.codec}, so the host decoded the rest")

    def _trusts(self, video: Video, numbers: range) -> bool:
        kind = video.codec, video.geometry.width, video.geometry.height
        with self._checking:
            if kind not in self._is_trusted and (agrees := self._compare(video, numbers)) is not None:
                self._is_trusted[kind] = agrees
            return self._is_trusted.get(kind, False)

    def _compare(self, video: Video, numbers: range) -> bool | None:
        """None if these frames are too few or too flat to tell."""
        expected = self._first_images(video, numbers, None)
        try:
            found = self._first_images(video, numbers, self._hwaccel)
        except _FAILURES:
            self._note(f"NVDEC can't decode some video of {video.codec} here, so the host decodes it")
            return False
        if len(found) != len(expected) or not all(map(np.array_equal, found, expected)):
            self._note(f"NVDEC gives other pixels than the host for {video.codec}, so the host decodes it")
            return False
        has_detail = len(expected) == CHECKED_FRAMES and np.ptp(expected[-1][..., 1]) > _FLAT_LEVELS
        return True if has_detail else None

    def _first_images(self, video: Video, numbers: range, hwaccel: HWAccel | None) -> list[np.ndarray]:
        with closing(self._decode(video, numbers, hwaccel)) as frames:
            images = [prepared.image for _, prepared in islice(frames, CHECKED_FRAMES)]
        self._gpu.join_uploads()
        return self._gpu.download(*images)

"""A model, loaded and warm, that turns frames into people."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, overload

import cv2
import numpy as np

from rayjobs.errors import UsageError
from rayjobs.hardware import allowed_cpus, visible_gpus
from rayjobs.models.catalogue import Model, resolve
from rayjobs.people import People
from rayjobs.pose.loading import load_model, load_or_fall_back
from rayjobs.pose.ops.operations import Image, Size, size_of
from rayjobs.pose.options import (
    BATCH_SIZE,
    PROVIDERS,
    PoseOptions,
    best_cpu_provider,
    require_between,
    require_one_of,
)
from rayjobs.pose.windows import Prepared

__all__ = ["Estimator", "Prepared"]


class Estimator:
    """Runs a model on RGB frames, without Ray.

    `model` is a name or a folder, and `pose_options` are PoseOptions' fields. `provider="auto"` takes the
    first visible GPU if there is one, and else OpenVINO if it is installed. A GPU is used or raises: nothing
    falls back to the CPU.
    """

    def __init__(
        self,
        model: str | Path | Model = "dwpose",
        *,
        provider: str = "auto",
        batch_size: int = BATCH_SIZE,
        threads: int | None = None,
        **pose_options: Any,
    ) -> None:
        self.options = PoseOptions(**pose_options)
        require_one_of("provider", provider, PROVIDERS)
        require_between("batch_size", batch_size, 1, 4096)
        if threads is not None:
            require_between("threads", threads, 1, 4096)
            cv2.setNumThreads(1)  # Its own pool would come on top of the threads that were allowed.
        self.model = model if isinstance(model, Model) else resolve(model)
        load = partial(
            load_model, self.model, self.options, batch_size=batch_size, threads=threads or allowed_cpus()
        )
        precision = self.options.precision
        if provider == "auto" and not visible_gpus():
            loaded = load_or_fall_back(load, best_cpu_provider(precision), precision)
        else:
            loaded = load(str(provider))
        self._reader, self._pipeline = loaded.reader, loaded.pipeline
        self.provider = loaded.runtime.provider
        self.batch_size = batch_size
        self.warnings = loaded.runtime.warnings
        """Each faster way that was asked for and given up, in words. They are also logged."""
        self.seconds = self._pipeline.seconds
        """Running totals for "detect", "pose" and "describe", which is for thumbnails."""

    @overload
    def __call__(self, frames: Image) -> People: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, frames: Iterable[Image]) -> list[People]: ...
    def __call__(self, frames: Image | Iterable[Image]) -> People | list[People]:
        """The people in one (height, width, 3) uint8 frame, or in each of several consecutive frames."""
        if not isinstance(frames, Iterable) or (isinstance(frames, np.ndarray) and frames.ndim != 4):
            return self([frames])[0]
        prepared = (self._prepare_copy(frame) for frame in frames)
        return [people for _, people in self.stream(enumerate(prepared))]

    def decode_size(self, width: int, height: int) -> Size | None:
        """The size to ask of the decoder, or None for the source's own."""
        return self._reader.decode_size((width, height))

    def prepare(self, image: Image, source_size: Size) -> Prepared:
        """Scale a frame, and begin to upload it. Any thread may call this."""
        return self._reader.prepare(image, source_size)

    def stream(self, frames: Iterable[tuple[int, Prepared]]) -> Iterator[tuple[int, People]]:
        """Each frame's people under its number, lazily and in order. Repeat a Prepared to repeat a frame.

        With detect_every=N, items 0, N, 2N... and the last are always detected, and the result for any
        other depends only on the items from the detected one before it to the one after.
        """
        return self._pipeline.stream(frames)

    def _prepare_copy(self, frame: object) -> Prepared:
        if not isinstance(frame, np.ndarray):
            raise UsageError(f"a frame must be a NumPy array, not {type(frame).__name__}")
        if frame.dtype != np.uint8 or frame.shape[2:] != (3,) or not frame.size:
            raise UsageError(f"a frame must be (height, width, 3) uint8 RGB, not {frame.shape} {frame.dtype}")
        # Frames are read ahead, and a camera's loop may fill the same array again.
        return self.prepare(frame.copy(), size_of(frame))

"""A model, loaded and warm, that turns frames into people."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2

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

__all__ = ["FrameEstimator", "Prepared"]


class FrameEstimator:
    """Runs a model on RGB arrays. `rayjobs.Estimator` adds presets, files and videos, and has the arguments.

    `pose_options` are PoseOptions' fields.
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
        self._threads = threads or allowed_cpus()
        load = partial(load_model, self.model, self.options, batch_size=batch_size, threads=self._threads)
        precision = self.options.precision
        if provider == "auto" and not visible_gpus():
            loaded = load_or_fall_back(load, best_cpu_provider(precision), precision)
        else:
            loaded = load(str(provider))
        self._loaded = loaded
        self._reader = loaded.reader
        self._pipeline = loaded.pipeline
        self.provider = loaded.runtime.provider
        self.batch_size = batch_size
        self.warnings = loaded.runtime.warnings
        """Each faster way that was asked for and given up, in words. They are also logged."""
        self.seconds = self._pipeline.seconds
        """Running totals for "detect", "pose" and "describe", which is for thumbnails."""

    def people_in(self, frames: Iterable[Image]) -> list[People]:
        """The people in each of several consecutive frames, which are (height, width, 3) uint8."""
        # Frames are read ahead, and a camera's loop may fill the same array again.
        prepared = (self.prepare(frame.copy(), size_of(frame)) for frame in frames)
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

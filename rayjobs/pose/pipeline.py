"""Frames in, people out: the control flow that every model and every device shares."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rayjobs.device import Array, Device
from rayjobs.people import People
from rayjobs.pose.family import Detections, Family
from rayjobs.pose.interpolation import pair_up
from rayjobs.pose.operations import Image, Size, size_of

_ENOUGH_BYTES = 96 * 2**20
"""A window whose pictures take this much is not made longer just to fill the detector's batch."""
_MAX_FRAMES_PER_PICTURE = 4
"""A still scene must not hold back its results, or the caller sees no progress."""


@dataclass(frozen=True, eq=False)
class Prepared:
    """A frame's working image."""

    image: Image
    source_size: Size


@dataclass(eq=False)
class _Picture:
    """One frame, or a run of repeats of it."""

    prepared: Prepared
    is_key: bool = False
    image: Array = None
    detections: Detections = field(init=False)
    people: People = field(init=False)


class _Window(NamedTuple):
    """Frames up to a key frame. What happens to each depends only on the key frames on either side."""

    frames: list[tuple[int, _Picture]]
    previous: _Picture | None
    new: list[_Picture]
    finish_upload: Callable[[], list[Array]]


class Pipeline:
    def __init__(self, family: Family, device: Device, batch_size: int, detect_every: int) -> None:
        self.seconds = {"detect": 0.0, "pose": 0.0}
        self._family = family
        self._device = device
        self._detect_every = detect_every
        self._batch_size = batch_size

    def stream(self, frames: Iterable[tuple[int, Prepared]]) -> Iterator[tuple[int, People]]:
        # One window is read ahead, so that it is uploaded while the networks run on the one before.
        windows = self._windows(frames)
        window = next(windows, None)
        while window:
            following = next(windows, None)
            self._process(window)
            for number, picture in window.frames:
                yield number, _in_source_pixels(picture)
            window = following

    def _windows(self, source: Iterable[tuple[int, Prepared]]) -> Iterator[_Window]:
        frames: list[tuple[int, _Picture]] = []
        new: list[_Picture] = []
        previous = picture = None
        for position, (number, prepared) in enumerate(source):
            if picture is None or picture.prepared is not prepared:
                picture = _Picture(prepared)
                new.append(picture)
            frames.append((number, picture))
            if position % self._detect_every == 0:
                picture.is_key = True
                if self._is_full(len(frames), new):
                    yield self._window(frames, previous, new)
                    frames, previous, new = [], picture, []
        if frames:
            frames[-1][1].is_key = True
            yield self._window(frames, previous, new)

    def _is_full(self, frame_count: int, new: list[_Picture]) -> bool:
        if max(len(new), frame_count // _MAX_FRAMES_PER_PICTURE) >= self._batch_size * self._detect_every:
            return True
        size_bytes = sum(picture.prepared.image.nbytes for picture in new)
        return len(new) >= self._batch_size and size_bytes >= _ENOUGH_BYTES

    def _window(
        self, frames: list[tuple[int, _Picture]], previous: _Picture | None, new: list[_Picture]
    ) -> _Window:
        with self._timing("detect"):
            finish_upload = self._device.start_upload([picture.prepared.image for picture in new])
        return _Window(frames, previous, new, finish_upload)

    def _process(self, window: _Window) -> None:
        for picture, image in zip(window.new, window.finish_upload(), strict=True):
            picture.image = image
        self._detect([picture for picture in window.new if picture.is_key])
        interpolated = self._fill_gaps([window.previous, *window.new] if window.previous else window.new)
        self._estimate(window.new)
        outgrown = [
            picture
            for picture in interpolated
            if self._family.outgrew(picture.detections, picture.people, size_of(picture.image))
        ]
        self._detect(outgrown)
        self._estimate(outgrown)

    def _fill_gaps(self, pictures: list[_Picture]) -> list[_Picture]:
        """Interpolate between detections that agree; elsewhere detect the middle and look at both halves.

        Returns the pictures that were interpolated.
        """
        interpolated = []
        gaps = list(pairwise(index for index, picture in enumerate(pictures) if picture.is_key))
        while gaps := [(start, end) for start, end in gaps if end - start > 1]:
            halves, middles = [], []
            for start, end in gaps:
                first, last = pictures[start], pictures[end]
                one_size = len({picture.image.shape for picture in pictures[start : end + 1]}) == 1
                ends = pair_up(first.detections, last.detections, end - start) if one_size else None
                if ends is None:
                    middle = (start + end) // 2
                    middles.append(pictures[middle])
                    halves += [(start, middle), (middle, end)]
                    continue
                for step, picture in enumerate(pictures[start + 1 : end], start=1):
                    picture.detections = ends.interpolate(step / (end - start))
                    interpolated.append(picture)
            self._detect(middles)
            gaps = halves
        return interpolated

    def _detect(self, pictures: Sequence[_Picture]) -> None:
        if pictures:
            with self._timing("detect"):
                found = self._family.detect([picture.image for picture in pictures])
            for picture, detections in zip(pictures, found, strict=True):
                picture.detections = detections

    def _estimate(self, pictures: Sequence[_Picture]) -> None:
        if pictures:
            images = [picture.image for picture in pictures]
            with self._timing("pose"):
                found = self._family.estimate(images, [picture.detections for picture in pictures])
            for picture, people in zip(pictures, found, strict=True):
                picture.people = people

    @contextmanager
    def _timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - started


def _in_source_pixels(picture: _Picture) -> People:
    (source_width, source_height), (width, height) = picture.prepared.source_size, size_of(picture.image)
    scale = np.array([source_width / width, source_height / height] * 2, np.float32)
    people = picture.people
    return People(
        people.keypoints * scale[:2], people.scores.copy(), people.boxes * scale, people.box_scores.copy()
    )

"""Frames in, people out: the control flow that every model and every device shares."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rayjobs.device import Array, Device
from rayjobs.people import People
from rayjobs.pose.family import Detections, Family
from rayjobs.pose.interpolation import pair_up
from rayjobs.pose.ops.operations import Size, size_of
from rayjobs.pose.runtime.network import NotFinite

_ENOUGH_BYTES = 96 * 2**20
"""A window whose pictures take this much is not made longer just to fill the detector's batch."""
_MAX_FRAMES_PER_PICTURE = 4
"""A still scene must not hold back its results, or the caller sees no progress."""


@dataclass(frozen=True, eq=False)
class Prepared:
    """A frame's working image, on the device or on its way there."""

    image: Array
    source_size: Size


@dataclass(eq=False)
class Picture:
    """One frame, or a run of repeats of it."""

    prepared: Prepared
    detections: Detections = field(init=False)
    people: People = field(init=False)

    @property
    def image(self) -> Array:
        return self.prepared.image


class Interval(NamedTuple):
    """The frames after one that is detected, up to and with the next. Their people depend on no others."""

    frames: list[tuple[int, Picture]]
    previous: Picture | None
    new: list[Picture]

    @property
    def size_bytes(self) -> int:
        return sum(picture.image.nbytes for picture in self.new)

    def results(self) -> Iterator[tuple[int, People]]:
        """Once a pipeline has processed it."""
        return ((number, _in_source_pixels(picture)) for number, picture in self.frames)


def intervals(source: Iterable[tuple[int, Prepared]], detect_every: int) -> Iterator[Interval]:
    """Items 0, N, 2N... and the last each end one."""
    interval, picture = Interval([], None, []), None
    for position, (number, prepared) in enumerate(source):
        if picture is None or picture.prepared is not prepared:
            picture = Picture(prepared)
            interval.new.append(picture)
        interval.frames.append((number, picture))
        if position % detect_every == 0:
            yield interval
            interval = Interval([], picture, [])
    if interval.frames:
        yield interval


class Pipeline:
    """Works on a window at a time: intervals of any videos, those of one stream in their order."""

    def __init__(self, family: Family, device: Device, batch_size: int, detect_every: int) -> None:
        self.seconds = {"detect": 0.0, "pose": 0.0}
        self._family = family
        self._device = device
        self._detect_every = detect_every
        self._batch_size = batch_size

    def stream(self, frames: Iterable[tuple[int, Prepared]]) -> Iterator[tuple[int, People]]:
        source = intervals(frames, self._detect_every)
        while window := self.take_window(source)[0]:
            self.process(window)
            for interval in window:
                yield from interval.results()

    def take_window(self, source: Iterable[Interval]) -> tuple[list[Interval], bool]:
        """The first intervals, and whether they are enough to fill the networks' batches."""
        window, detected, pictures, frames, size_bytes = [], 0, 0, 0, 0
        for interval in source:
            window.append(interval)
            detected, pictures = detected + bool(interval.new), pictures + len(interval.new)
            frames, size_bytes = frames + len(interval.frames), size_bytes + interval.size_bytes
            repeats = frames // (_MAX_FRAMES_PER_PICTURE * self._detect_every)
            if max(detected, repeats, pictures if size_bytes >= _ENOUGH_BYTES else 0) >= self._batch_size:
                return window, True
        return window, False

    def process(self, window: Sequence[Interval]) -> None:
        window = [interval for interval in window if interval.new]
        with self._device.in_use():
            self._device.join_uploads()
            while window:
                try:
                    self._process(window)
                    return
                except NotFinite as error:
                    error.network.step_down()

    def _process(self, window: Sequence[Interval]) -> None:
        pictures = [picture for interval in window for picture in interval.new]
        if self._detect_every == 1:  # Nothing here looks at the boxes, so they can stay on the device.
            self._estimate(pictures, self._find(pictures))
            return
        self._detect([interval.new[-1] for interval in window])
        interpolated = self._fill_gaps([[one.previous, *one.new] for one in window if one.previous])
        self._estimate(pictures, [picture.detections for picture in pictures])
        outgrown = [
            picture
            for picture in interpolated
            if self._family.outgrew(picture.detections, picture.people, size_of(picture.image))
        ]
        self._detect(outgrown)
        self._estimate(outgrown, [picture.detections for picture in outgrown])

    def _fill_gaps(self, gaps: list[list[Picture]]) -> list[Picture]:
        """Interpolate between detected ends that agree; elsewhere detect the middle and look at both halves.

        Returns the pictures that were interpolated.
        """
        interpolated = []
        while gaps := [gap for gap in gaps if len(gap) > 2]:
            halves, middles = [], []
            for gap in gaps:
                steps, one_size = len(gap) - 1, len({picture.image.shape for picture in gap}) == 1
                ends = pair_up(gap[0].detections, gap[-1].detections, steps) if one_size else None
                if ends is None:
                    middles.append(gap[steps // 2])
                    halves += [gap[: steps // 2 + 1], gap[steps // 2 :]]
                    continue
                for step, picture in enumerate(gap[1:-1], start=1):
                    picture.detections = ends.interpolate(step / steps)
                    interpolated.append(picture)
            self._detect(middles)
            gaps = halves
        return interpolated

    def _find(self, pictures: Sequence[Picture]) -> Sequence[Detections]:
        with self._timing("detect"):
            return self._family.detect([picture.image for picture in pictures])

    def _detect(self, pictures: Sequence[Picture]) -> None:
        if pictures:
            for picture, detections in zip(pictures, self._find(pictures), strict=True):
                picture.detections = detections

    def _estimate(self, pictures: Sequence[Picture], detections: Sequence[Detections]) -> None:
        if pictures:
            with self._timing("pose"):
                found = self._family.estimate([picture.image for picture in pictures], detections)
            for picture, people in zip(pictures, found, strict=True):
                picture.people = people

    @contextmanager
    def _timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - started


def _in_source_pixels(picture: Picture) -> People:
    (source_width, source_height), (width, height) = picture.prepared.source_size, size_of(picture.image)
    scale = np.array([source_width / width, source_height / height] * 2, np.float32)
    people = picture.people
    return People(
        people.keypoints * scale[:2], people.scores.copy(), people.boxes * scale, people.box_scores.copy()
    )

"""Frames in, people out: the control flow that every model and every device shares."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rayjobs.device import Array, Device
from rayjobs.people import Floats, People, Signatures
from rayjobs.pose.appearance import Appearance
from rayjobs.pose.changes import changes_outside, possible_cuts
from rayjobs.pose.cuts import Thumbnails, is_dissolve, reduce
from rayjobs.pose.family import Detections, Family
from rayjobs.pose.interpolation import Ends, pair_up, poses_follow
from rayjobs.pose.ops.operations import Size, size_of
from rayjobs.pose.options import FAST
from rayjobs.pose.runtime.network import NotFinite

_ENOUGH_BYTES = 96 * 2**20
"""A window whose pictures take this much is not made longer just to fill the detector's batch."""
_MAX_FRAMES_PER_PICTURE = 4
"""A still scene must not hold back its results, or the caller sees no progress."""
_SHORT_GAP = FAST.detect_every
"""Its ends alone decide such a gap. In a longer one, adaptive detection tries the poses this far apart."""


@dataclass(frozen=True, eq=False)
class Prepared:
    """A frame's working image, on the device or on its way there."""

    image: Array
    source_size: Size
    thumbnail: Floats | None = None  # if the thread that decoded it could make that


@dataclass(eq=False)
class Picture:
    """One frame, or a run of repeats of it."""

    prepared: Prepared
    detections: Detections = field(init=False)
    people: People = field(init=False)
    thumbnail: Floats = field(init=False)
    small_thumbnail: Thumbnails = field(init=False)
    signatures: Signatures = field(init=False)
    estimated_with: Detections | None = None

    @property
    def image(self) -> Array:
        return self.prepared.image


Gap = list[Picture]
"""Two detected pictures, and those between."""


class Described(NamedTuple):
    """All that an extraction keeps of a frame."""

    number: int
    people: People
    signatures: Signatures
    thumbnail: Thumbnails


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

    def descriptions(self) -> Iterator[Described]:
        """Once a pipeline has processed and described it."""
        for number, picture in self.frames:
            yield Described(number, _in_source_pixels(picture), picture.signatures, picture.small_thumbnail)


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

    def __init__(
        self,
        family: Family,
        device: Device,
        batch_size: int,
        detect_every: int,
        appearance: Appearance,
        is_adaptive: bool = False,
    ) -> None:
        self._appearance = appearance
        self._is_adaptive = is_adaptive
        self.seconds = {"detect": 0.0, "pose": 0.0, "describe": 0.0}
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

    def describe(self, window: Sequence[Interval]) -> None:
        """After `process`: take the thumbnails and signatures by which cuts and tracks are found."""
        pictures = [picture for interval in window for picture in interval.new]
        if not pictures:
            return
        with self._device.in_use():
            if self._detect_every == 1:  # Otherwise `process` has needed them.
                self._take_thumbnails(pictures)
            with self._timing("describe"):
                images = [picture.image for picture in pictures]
                signatures = self._appearance.signatures(images, [picture.people for picture in pictures])
                small = reduce(np.array([picture.thumbnail for picture in pictures]))
        for picture, thumbnail, own in zip(pictures, small, signatures, strict=True):
            picture.small_thumbnail = thumbnail
            picture.signatures = own

    def _process(self, window: Sequence[Interval]) -> None:
        pictures = [picture for interval in window for picture in interval.new]
        if self._detect_every == 1:  # Nothing here looks at the boxes, so they can stay on the device.
            self._estimate(pictures, self._find(pictures))
            return
        self._detect([interval.new[-1] for interval in window])
        gaps = [[one.previous, *one.new] for one in window if one.previous]
        self._take_thumbnails(pictures)
        gaps = self._split_at_cuts(gaps)
        interpolated = self._fill_gaps(gaps)
        self._update_poses(pictures)
        outgrown = list(filter(self._outgrew, interpolated))
        self._detect(outgrown)
        self._update_poses(outgrown)

    def _take_thumbnails(self, pictures: Sequence[Picture]) -> None:
        lacking = [picture.image for picture in pictures if picture.prepared.thumbnail is None]
        with self._timing("describe"):
            made = iter(self._appearance.thumbnails(lacking) if lacking else ())
        for picture in pictures:
            picture.thumbnail = (
                next(made) if picture.prepared.thumbnail is None else picture.prepared.thumbnail
            )

    def _split_at_cuts(self, gaps: list[Gap]) -> list[Gap]:
        shots, sides = [], []
        for gap in gaps:
            with self._timing("describe"):
                found = possible_cuts(np.array([picture.thumbnail for picture in gap]), self._is_adaptive)
            inner = sorted({side for cut in found for side in (cut - 1, cut)} - {0, len(gap) - 1})
            sides += [gap[place] for place in inner]
            shots += [gap[first : last + 1] for first, last in pairwise([0, *inner, len(gap) - 1])]
        self._detect(sides)
        return shots

    def _fill_gaps(self, gaps: list[Gap]) -> list[Picture]:
        """Interpolate between detected ends that agree; elsewhere detect the middle and look at both halves.

        Returns the pictures that were interpolated.
        """
        interpolated = []
        while gaps := [gap for gap in gaps if len(gap) > 2]:
            filled = [gap for gap in gaps if self._interpolate(gap)]
            on_trial = [gap for gap in filled if self._is_long(gap)]
            self._update_poses([one for gap in on_trial for one in (*gap[::_SHORT_GAP], gap[-1])])
            filled = [gap for gap in filled if not self._is_long(gap) or self._poses_hold(gap)]
            interpolated += [picture for gap in filled for picture in gap[1:-1]]
            split = [(gap, (len(gap) - 1) // 2) for gap in gaps if gap not in filled]
            self._detect([gap[middle] for gap, middle in split])
            gaps = [half for gap, middle in split for half in (gap[: middle + 1], gap[middle:])]
        return interpolated

    def _interpolate(self, gap: Gap) -> bool:
        if ends := self._agreeing_ends(gap):
            for step, picture in enumerate(gap[1:-1], start=1):
                picture.detections = ends.interpolate(step / (len(gap) - 1))
        return ends is not None

    def _agreeing_ends(self, gap: Gap) -> Ends | None:
        first, last = gap[0].detections, gap[-1].detections
        if len({picture.image.shape for picture in gap}) > 1:
            return None
        if is_dissolve(gap[0].thumbnail, gap[len(gap) // 2].thumbnail, gap[-1].thumbnail):
            return None
        if not self._is_long(gap):
            return pair_up(first, last, len(gap) - 1, is_strict=self._is_adaptive)
        shown = np.array([picture.thumbnail for picture in gap])
        is_calm = not changes_outside(shown, np.concatenate([first, last]), size_of(gap[0].image))
        # As if the gap were none, since nobody comes into a calm, empty picture.
        return pair_up(first, last, 0, is_strict=True) if is_calm else None

    def _is_long(self, gap: Gap) -> bool:
        return self._is_adaptive and len(gap) - 1 > _SHORT_GAP

    def _poses_hold(self, gap: Gap) -> bool:
        first, last, steps = gap[0].people, gap[-1].people, len(gap) - 1
        return all(
            not self._outgrew(gap[step]) and poses_follow(first, gap[step].people, last, step / steps)
            for step in range(_SHORT_GAP, steps, _SHORT_GAP)
        )

    def _outgrew(self, picture: Picture) -> bool:
        return self._family.outgrew(picture.detections, picture.people, size_of(picture.image))

    def _update_poses(self, pictures: Sequence[Picture]) -> None:
        """Of those whose boxes are new."""
        due = [one for one in dict.fromkeys(pictures) if one.estimated_with is not one.detections]
        self._estimate(due, [picture.detections for picture in due])
        for picture in due:
            picture.estimated_with = picture.detections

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

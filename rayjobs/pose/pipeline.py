"""Frames in, people out: the control flow that every model and every device shares."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress, pairwise

import numpy as np

from rayjobs.device import Device
from rayjobs.people import People
from rayjobs.pose.appearance import Appearance
from rayjobs.pose.changes import changes_outside, may_dissolve, possible_cuts
from rayjobs.pose.cuts import reduce
from rayjobs.pose.family import Family
from rayjobs.pose.interpolation import Ends, pair_up, poses_follow
from rayjobs.pose.ops.operations import size_of
from rayjobs.pose.options import FAST
from rayjobs.pose.runtime.network import NotFinite
from rayjobs.pose.windows import Interval, Picture, Prepared, WindowSize, intervals

_SHORT_GAP = FAST.detect_every
"""Its ends alone decide such a gap. In a longer one, adaptive detection tries the poses this far apart."""

Gap = list[Picture]
"""Two detected pictures, and those between."""


class Pipeline:
    """Takes a window through `detect_ends`, `estimate` and `describe`.

    Windows go through `detect_ends` one after another, in their order, since a gap begins in the window
    before. Meanwhile other threads may be at the later steps of earlier windows.
    """

    def __init__(
        self,
        family: Family,
        device: Device,
        batch_size: int,
        detect_every: int,
        appearance: Appearance,
        is_adaptive: bool = False,
    ) -> None:
        self.seconds = {"detect": 0.0, "pose": 0.0, "describe": 0.0}
        self._appearance = appearance
        self._is_adaptive = is_adaptive
        self._family = family
        self._device = device
        self._detect_every = detect_every
        self._batch_size = batch_size
        self._lock = threading.Lock()

    def stream(self, frames: Iterable[tuple[int, Prepared]]) -> Iterator[tuple[int, People]]:
        """Each frame's people in the source's pixels, a window at a time."""
        source = intervals(frames, self._detect_every)
        size = WindowSize(self._batch_size, self._detect_every, self._batch_size)
        while window := size.take(source)[0]:
            self.detect_ends(window)
            self.estimate(window)
            for interval in window:
                for number, picture in interval.frames:
                    yield number, picture.people.scaled(np.array(picture.scale, np.float32))

    def detect_ends(self, window: Sequence[Interval]) -> None:
        """Give the last picture of each interval its boxes."""
        self._run(self._detect_ends, window)

    def estimate(self, window: Sequence[Interval]) -> None:
        """Give the other pictures their boxes, detected or interpolated, and all of them their people."""
        self._run(self._estimate, window)

    def describe(self, window: Sequence[Interval]) -> None:
        """Take the thumbnails and signatures by which cuts and tracks are found."""
        self._run(self._describe, window)

    def _run(self, step: Callable[[list[Interval]], None], window: Sequence[Interval]) -> None:
        window = [interval for interval in window if interval.frames]
        with self._device.in_use():
            while window:
                started = time.monotonic()
                try:
                    step(window)
                    return
                except NotFinite as error:
                    error.network.step_down(started)

    def _detect_ends(self, window: list[Interval]) -> None:
        self._device.join_uploads()
        self._detect([interval.new[-1] for interval in window if interval.new])
        if self._detect_every > 1:
            self._take_thumbnails([picture for interval in window for picture in interval.new])

    def _estimate(self, window: list[Interval]) -> None:
        if self._detect_every > 1:
            gaps = [[one.previous, *one.new] for one in window if one.previous and one.new]
            self._fill_gaps(self._split_at_cuts(gaps))
        pictures = _pictures(window)
        self._update_poses(pictures)
        outgrown = self._outgrown([picture for picture in pictures if picture.is_interpolated])
        self._detect(outgrown)
        self._update_poses(outgrown)

    def _describe(self, window: list[Interval]) -> None:
        pictures = [picture for picture in _pictures(window) if not picture.is_described]
        if self._detect_every == 1:  # Otherwise `detect_ends` has needed them.
            self._take_thumbnails(pictures)
        with self._timing("describe"):
            images = [picture.image for picture in pictures]
            signatures = self._appearance.signatures(images, [picture.people for picture in pictures])
        for picture, own in zip(pictures, signatures, strict=True):
            picture.signatures = own
            picture.is_described = True

    def _take_thumbnails(self, pictures: Sequence[Picture]) -> None:
        if not pictures:
            return
        with self._timing("describe"):
            if any(picture.prepared.thumbnail is None for picture in pictures):
                thumbnails = self._appearance.thumbnails([picture.image for picture in pictures])
            else:
                thumbnails = np.array([picture.prepared.thumbnail for picture in pictures])
            for picture, thumbnail, small in zip(pictures, thumbnails, reduce(thumbnails), strict=True):
                picture.thumbnail = thumbnail
                picture.small_thumbnail = small

    def _split_at_cuts(self, gaps: list[Gap]) -> list[Gap]:
        """Detect both sides of what may be a cut, and all of what may be a dissolve."""
        shots, sides = [], []
        for gap in gaps:
            with self._timing("describe"):
                small = np.array([picture.small_thumbnail for picture in gap], np.float32)
                shown = [picture.thumbnail for picture in gap] if self._is_adaptive else None
                found = [*possible_cuts(small, shown), *may_dissolve(small)]
            inner = sorted({side for cut in found for side in (cut - 1, cut)} - {0, len(gap) - 1})
            sides += [gap[place] for place in inner]
            shots += [gap[first : last + 1] for first, last in pairwise([0, *inner, len(gap) - 1])]
        self._detect(sides)
        return shots

    def _fill_gaps(self, gaps: list[Gap]) -> None:
        """Interpolate between detected ends that agree; elsewhere detect the middle and judge both halves."""
        while gaps := [gap for gap in gaps if len(gap) > 2]:
            filled = [gap for gap in gaps if self._interpolate(gap)]
            on_trial = [gap for gap in filled if self._is_long(gap)]
            self._update_poses([one for gap in on_trial for one in (*gap[::_SHORT_GAP], gap[-1])])
            filled = [gap for gap in filled if not self._is_long(gap) or self._poses_hold(gap)]
            split = [(gap, (len(gap) - 1) // 2) for gap in gaps if gap not in filled]
            self._detect([gap[middle] for gap, middle in split])
            gaps = [half for gap, middle in split for half in (gap[: middle + 1], gap[middle:])]

    def _interpolate(self, gap: Gap) -> bool:
        ends = self._agreeing_ends(gap)
        if ends is None:
            return False
        steps = len(gap) - 1
        for picture, boxes in zip(gap[1:-1], ends.interpolate(np.arange(1, steps) / steps), strict=True):
            picture.detections = boxes
            picture.is_interpolated = True
        return True

    def _agreeing_ends(self, gap: Gap) -> Ends | None:
        first, last = gap[0].detections, gap[-1].detections
        if len({picture.image.shape for picture in gap}) > 1:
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
        steps = range(_SHORT_GAP, len(gap) - 1, _SHORT_GAP)
        tried = [gap[step] for step in steps]
        between = [picture.people for picture in tried]
        shares = [step / (len(gap) - 1) for step in steps]
        return not self._outgrown(tried) and poses_follow(gap[0].people, between, gap[-1].people, shares)

    def _outgrown(self, pictures: Sequence[Picture]) -> list[Picture]:
        if not pictures:
            return []
        images = [picture.image for picture in pictures]
        detections = [picture.detections for picture in pictures]
        people = [picture.people for picture in pictures]
        return list(compress(pictures, self._family.outgrown(images, detections, people)))

    def _detect(self, pictures: Sequence[Picture]) -> None:
        if not pictures:
            return
        with self._timing("detect"):
            found = self._family.detect([picture.image for picture in pictures])
        for picture, detections in zip(pictures, found, strict=True):
            picture.detections = detections
            picture.is_interpolated = False

    def _update_poses(self, pictures: Sequence[Picture]) -> None:
        """Of those whose boxes are new."""
        finished = threading.Event()
        with self._lock:
            stale = [one for one in dict.fromkeys(pictures) if one.estimated_with is not one.detections]
            # Two windows may want the picture between them at once, and only one estimates it.
            elsewhere = [one.being_estimated for one in stale if one.being_estimated]
            due = [one for one in stale if not one.being_estimated]
            for picture in due:
                picture.being_estimated = finished
        try:
            self._estimate_poses(due)
        finally:
            with self._lock:
                for picture in due:
                    picture.being_estimated = None
            finished.set()
        if elsewhere:
            for other in elsewhere:
                other.wait()
            self._update_poses(stale)  # in case the other window failed

    def _estimate_poses(self, pictures: Sequence[Picture]) -> None:
        if not pictures:
            return
        with self._timing("pose"):
            found = self._family.estimate(
                [one.image for one in pictures], [one.detections for one in pictures]
            )
        for picture, people in zip(pictures, found, strict=True):
            picture.people = people
            picture.estimated_with = picture.detections

    @contextmanager
    def _timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        with self._lock:
            self.seconds[stage] += time.perf_counter() - started


def _pictures(window: Sequence[Interval]) -> list[Picture]:
    """A repeated frame may show a picture of the window before, which may not have got to it yet."""
    return list(dict.fromkeys(picture for interval in window for _, picture in interval.frames))

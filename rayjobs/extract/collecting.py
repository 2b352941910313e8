"""What a segment gets from each window: its frames, and its share of the time."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.people import People, Signatures
from rayjobs.pose.cuts import Thumbnails
from rayjobs.pose.windows import Interval


class Described(NamedTuple):
    """All that an extraction keeps of a frame. Its image is let go."""

    number: int
    people: People  # in the working image's pixels
    scale: tuple[float, float]
    signatures: Signatures
    thumbnail: Thumbnails


def described_frames(interval: Interval, stop: int) -> list[Described]:
    """Those before `stop`, once the pipeline is through with them."""
    return [
        Described(number, picture.people, picture.scale, picture.signatures, picture.small_thumbnail)
        for number, picture in interval.frames
        if number < stop
    ]


def joined(described: list[Described]) -> PoseFrames:
    """In order, and in the source's pixels."""
    described = sorted(described, key=lambda frame: frame.number)
    frames = PoseFrames.from_frames((one.number, one.people) for one in described)
    if not described:
        return frames
    scales = np.array([one.scale for one in described], np.float32)
    return replace(
        frames,
        people=frames.people.scaled(scales.repeat(np.diff(frames.person_offsets), axis=0)),
        signatures=np.concatenate([one.signatures for one in described]),
        thumbnails=np.array([one.thumbnail for one in described]),
    )


class WindowClock:
    """Counts each second once, though windows overlap. Callers hold a lock."""

    def __init__(self, stage_totals: Mapping[str, float]) -> None:
        self.counted_until = 0.0
        self._totals = stage_totals
        self._counted = dict(stage_totals)
        self._in_flight = 0
        self._waited_s = 0.0

    def start(self, wanted_since: float) -> None:
        """A window begins, whose first segment came at `wanted_since`."""
        if not self._in_flight:
            self.counted_until = max(self.counted_until, wanted_since)
            self._waited_s = time.perf_counter() - self.counted_until
        self._in_flight += 1

    def stop(self) -> dict[str, float]:
        """A window ends. Gives the seconds since the last: "busy", and of those "wait" and each stage."""
        now = time.perf_counter()
        totals = dict(self._totals)
        stages = {stage: total - self._counted[stage] for stage, total in totals.items()}
        spent = {"busy": now - self.counted_until, "wait": self._waited_s}
        overlap = max(sum(stages.values()) / max(spent["busy"] - spent["wait"], 1e-9), 1)
        self.counted_until = now
        self._counted = totals
        self._waited_s = 0.0
        self._in_flight -= 1
        return spent | {stage: seconds / overlap for stage, seconds in stages.items()}

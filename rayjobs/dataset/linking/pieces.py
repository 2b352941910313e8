"""Splitting tracks wherever the person may have changed: at a cut, and where the looks do.

Distances are in sizes of the person (the root of the box's area), and times in seconds.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.linking.signatures import colours_of, distance, typical
from rayjobs.people import Floats, Rows, Signatures, sizes_of

WINDOW_S = 0.4
"""Looks and speeds are taken over so long."""
_NEAR = 1.3
_EDGE = 0.3
# The change of looks that splits a track: beside somebody else or at a gap, and anywhere else.
_CHANGE_IN_DOUBT, _CHANGE_ALONE = 16.0, 45.0
_TIE_BREAK = 0.1  # A large change reaches the limit of a distance some frames early, and must still peak.
_BLOCK_ROWS = 4096


class Sightings(NamedTuple):
    """A row for each person in each frame, in the frames' order."""

    frames: NDArray[np.int32]
    boxes: Floats
    signatures: Signatures
    layouts: NDArray[np.uint8]  # of their frames
    tracks: NDArray[np.int32]  # as `Tracker` linked them


class End(NamedTuple):
    """Where a piece begins or ends, and how it moves there."""

    time_s: float
    place: complex
    speed: complex
    size: float
    is_at_edge: bool
    track: int


@dataclass(frozen=True)
class Piece:
    """Rows that surely show one person, within one shot."""

    rows: Rows
    shot: int
    first: End
    last: End
    colours: Floats
    layout: Floats
    length_s: float


class Splitter:
    """Cuts a video's tracks into pieces. Its arrays have a value for each row."""

    def __init__(self, seen: Sightings, cuts: NDArray[np.int32], meta: Meta) -> None:
        self.seen = seen
        self._meta = meta
        self.window = max(round(WINDOW_S * meta.fps / meta.frame_stride), 2)
        self.times_s = seen.frames / meta.fps
        self.shots = np.searchsorted(cuts, seen.frames, side="right")
        corners = np.ascontiguousarray(seen.boxes).view(np.complex64)
        self.places = corners.mean(axis=1)
        self.sizes = sizes_of(seen.boxes)
        self.heights = np.maximum(seen.boxes[:, 3] - seen.boxes[:, 1], 1)
        self.is_near_another = self._near_others()

    def split(self) -> Iterator[Rows]:
        order = np.argsort(self.seen.tracks, kind="stable")
        is_new = (np.diff(self.seen.tracks[order]) != 0) | (np.diff(self.shots[order]) != 0)
        for rows in np.split(order, np.flatnonzero(is_new) + 1):
            yield from np.split(rows, self._changes_of_looks(rows))

    def piece(self, rows: Rows) -> Piece:
        return Piece(
            rows,
            int(self.shots[rows[0]]),
            self._end(rows[: self.window], 0),
            self._end(rows[-self.window :], -1),
            self.looks(rows),
            np.median(self.seen.layouts[self._sample(rows)], axis=0).astype(np.float32),
            self.seconds(rows),
        )

    def seconds(self, rows: Rows) -> float:
        return len(rows) * self._meta.frame_stride / self._meta.fps

    def looks(self, rows: Rows) -> Floats:
        return typical(colours_of(self.seen.signatures[self._sample(rows)]))

    def _sample(self, rows: Rows) -> Rows:
        apart = rows[~self.is_near_another[rows]]  # where no neighbour's colours get in
        sample = apart if len(apart) >= self.window / 2 else rows
        return sample[:: len(sample) // _BLOCK_ROWS + 1]

    def _end(self, rows: Rows, side: int) -> End:
        """From a straight line through those rows. A few of them say little of the speed."""
        times = self.times_s[rows]
        places = self.places[rows]
        offsets = times - times.mean()
        speed = complex(offsets @ places / (offsets @ offsets + 0.01))
        place = complex(places.mean() + speed * offsets[side])
        size = float(self.sizes[rows].mean())
        box = self.seen.boxes[rows[side]]
        to_edge = min(box[0], self._meta.width - box[2])
        return End(
            float(times[side]),
            place,
            speed,
            size,
            bool(to_edge < _EDGE * size),
            int(self.seen.tracks[rows[side]]),
        )

    def _near_others(self) -> NDArray[np.bool_]:
        frames, places, sizes = self.seen.frames, self.places, self.sizes
        is_near = np.zeros(len(frames), bool)
        for lag in range(1, len(frames)):
            rows = np.flatnonzero(frames[lag:] == frames[:-lag])
            if not len(rows):
                break
            rows = rows[
                np.abs(places[rows] - places[rows + lag]) < _NEAR * (sizes[rows] + sizes[rows + lag]) / 2
            ]
            is_near[rows] = is_near[rows + lag] = True
        return is_near

    def _changes_of_looks(self, rows: Rows) -> list[int]:
        """The places among a track's rows at which another person may begin."""
        window = self.window
        margin = max(window // 4, 2)
        if len(rows) < 2 * margin:
            return []
        changes = np.concatenate([self._changes(rows, start) for start in range(0, len(rows), _BLOCK_ROWS)])
        changes[:margin] = changes[len(rows) - margin + 1 :] = 0
        in_doubt = self.is_near_another[rows]
        in_doubt[1:] |= np.diff(self.seen.frames[rows]) > self._meta.frame_stride
        in_doubt = np.convolve(in_doubt, np.ones(2 * margin + 1))[margin:-margin] > 0
        found = np.flatnonzero(changes > np.where(in_doubt, _CHANGE_IN_DOUBT, _CHANGE_ALONE))
        places = set()
        for at in found.tolist():
            low = max(at - window // 2, 0)
            if low + changes[low : at + window // 2 + 1].argmax() == at:
                # In doubt, the rows about a change may be either person's, so they are pieces of their own.
                places |= {at - margin, at, at + margin} if in_doubt[at] else {at}
        return sorted(at for at in places if 0 < at < len(rows))

    def _changes(self, rows: Rows, start: int) -> Floats:
        """For a block of rows, how the looks before each differ from the looks from it on."""
        window, low = self.window, max(start - self.window, 0)
        colours = colours_of(self.seen.signatures[rows[low : start + _BLOCK_ROWS + window]])
        is_seen = ~np.isnan(colours)
        padding = ((1, 0), (0, 0), (0, 0))
        totals = np.pad(np.where(is_seen, colours, 0).cumsum(axis=0), padding)
        counts = np.pad(is_seen.cumsum(axis=0, dtype=np.float32), padding)
        at = np.arange(start, min(start + _BLOCK_ROWS, len(rows))) - low
        before, after = np.maximum(at - window, 0), np.minimum(at + window, len(colours))
        with np.errstate(invalid="ignore"):
            means = [
                (totals[b] - totals[a]) / (counts[b] - counts[a]) for a, b in ((before, at), (at, after))
            ]
        return np.nan_to_num(
            distance(means[0], means[1]) + _TIE_BREAK * distance(means[0], means[1], most=math.inf)
        )

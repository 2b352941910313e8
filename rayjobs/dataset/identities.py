"""Who is who in a whole video.

Tracks are split where the person may have changed, and the pieces are joined by looks and motion.
Distances are in sizes of the person (the root of the box's area), and times in seconds.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.signatures import ALIKE, colours_of, distance, typical
from rayjobs.people import Floats, Signatures, sizes_of

Rows = NDArray[np.intp]

_WINDOW_S = 0.5
"""Looks and speeds are taken over so long."""
_NEAR = 1.3
# The change of looks that splits a track: beside somebody else or at a gap, and anywhere else.
_CHANGE_IN_DOUBT, _CHANGE_ALONE = 20.0, 45.0

# Within a shot, a person may be hidden for so long. One who goes out at the side may be followed by another.
_MAX_GAP_S, _MAX_GAP_AT_EDGE_S, _EDGE = 2.5, 0.75, 0.3
# How far from their course they may turn up, at once and for each second unseen, and how unlike themselves.
_REACH, _REACH_PER_S, _GROWTH, _UNLIKE = 1.2, 0.5, 2.0, 38.0
_BRIEF_S = 1.0
"""A briefer piece may owe its looks to a flash or to a passer-by."""

# Across a cut, looks alone would confuse many people, so the scene or the place must be the same too.
_SAME_SCENE_LEVELS = 14
_SHORTEST_S = 0.25
_SAME_PLACE, _SAME_SIZE = 0.75, 1.6
_UNMOVED, _UNGROWN = 0.15, 1.15
_VERY_ALIKE = 15.0

_REMEMBERED_PIECES = 64
_BLOCK_ROWS = 4096


class Sightings(NamedTuple):
    """A row for each person in each frame, in the frames' order."""

    frames: NDArray[np.int32]
    boxes: Floats
    signatures: Signatures
    palettes: NDArray[np.uint8]  # of their frames
    tracks: NDArray[np.int32]  # as `Tracker` linked them


def identify(seen: Sightings, cuts: NDArray[np.int32], meta: Meta) -> NDArray[np.int32]:
    """Return each row's track. Ids count from 0 in order of appearance."""
    if not len(seen.frames):
        return seen.tracks
    video = _Video(seen, cuts, meta)
    pieces = sorted(map(video.piece, video.split()), key=lambda piece: piece.rows[0])
    people = [_Person(piece) for piece in pieces]
    links = sorted(_links(pieces))

    def join(chosen: Iterable[_Link], agree: Callable[[_Person, _Person, _Link], bool]) -> None:
        for link in chosen:
            one, other = sorted((people[link.earlier].root(), people[link.later].root()), key=_Person.seconds)
            if one is not other and agree(one, other, link) and not other.overlaps(one):
                other.absorb(one)

    def look_alike(one: _Person, other: _Person, link: _Link) -> bool:
        return bool(distance(one.colours(), other.colours()) < link.limit)

    join((link for link in links if not link.crosses_a_cut), look_alike)
    join(_neighbours(pieces), lambda briefer, _, __: briefer.seconds() < _BRIEF_S)
    join((link for link in links if link.crosses_a_cut), look_alike)

    ids = np.empty(len(seen.frames), np.int32)
    numbers: dict[_Person, int] = {}
    for piece, person in zip(pieces, people, strict=True):
        ids[piece.rows] = numbers.setdefault(person.root(), len(numbers))
    return ids


class _End(NamedTuple):
    """Where a piece begins or ends, and how it moves there."""

    time_s: float
    place: complex
    speed: complex
    size: float
    is_at_edge: bool


@dataclass(frozen=True)
class _Piece:
    """Rows that surely show one person, within one shot."""

    rows: Rows
    track: int
    shot: int
    first: _End
    last: _End
    colours: Floats
    palette: Floats
    length_s: float


class _Video:
    def __init__(self, seen: Sightings, cuts: NDArray[np.int32], meta: Meta) -> None:
        self._seen = seen
        self._meta = meta
        self._window = max(round(_WINDOW_S * meta.fps / meta.frame_stride), 2)
        self._shots = np.searchsorted(cuts, seen.frames, side="right")
        corners = np.ascontiguousarray(seen.boxes).view(np.complex64)
        self._places = corners.mean(axis=1)
        self._sizes = sizes_of(seen.boxes)
        self._is_near_another = self._near_others()

    def split(self) -> Iterator[Rows]:
        order = np.argsort(self._seen.tracks, kind="stable")
        is_new = (np.diff(self._seen.tracks[order]) != 0) | (np.diff(self._shots[order]) != 0)
        for rows in np.split(order, np.flatnonzero(is_new) + 1):
            yield from np.split(rows, self._changes_of_looks(rows))

    def piece(self, rows: Rows) -> _Piece:
        apart = rows[~self._is_near_another[rows]]  # where no neighbour's colours get in
        sample = apart if len(apart) >= self._window / 2 else rows
        sample = sample[:: len(sample) // _BLOCK_ROWS + 1]
        return _Piece(
            rows,
            int(self._seen.tracks[rows[0]]),
            int(self._shots[rows[0]]),
            self._end(rows[: self._window], 0),
            self._end(rows[-self._window :], -1),
            typical(colours_of(self._seen.signatures[sample])),
            np.median(self._seen.palettes[sample], axis=0).astype(np.float32),
            len(rows) * self._meta.frame_stride / self._meta.fps,
        )

    def _end(self, rows: Rows, side: int) -> _End:
        """From a straight line through those rows. A few of them say little of the speed."""
        times, places = self._seen.frames[rows] / self._meta.fps, self._places[rows]
        offsets = times - times.mean()
        speed = complex(offsets @ places / (offsets @ offsets + 0.01))
        place = complex(places.mean() + speed * offsets[side])
        size = float(self._sizes[rows].mean())
        box = self._seen.boxes[rows[side]]
        to_edge = min(box[0], self._meta.width - box[2])
        return _End(float(times[side]), place, speed, size, bool(to_edge < _EDGE * size))

    def _near_others(self) -> NDArray[np.bool_]:
        frames, places, sizes = self._seen.frames, self._places, self._sizes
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
        window = self._window
        margin = max(window // 4, 2)
        if len(rows) < 2 * margin:
            return []
        changes = np.concatenate([self._changes(rows, start) for start in range(0, len(rows), _BLOCK_ROWS)])
        changes[:margin] = changes[len(rows) - margin + 1 :] = 0
        in_doubt = self._is_near_another[rows]
        in_doubt[1:] |= np.diff(self._seen.frames[rows]) > self._meta.frame_stride
        in_doubt = np.convolve(in_doubt, np.ones(2 * margin + 1))[margin:-margin] > 0
        found = np.flatnonzero(changes > np.where(in_doubt, _CHANGE_IN_DOUBT, _CHANGE_ALONE))
        return [
            at
            for at in found.tolist()
            if at - (low := max(at - window // 2, 0)) == changes[low : at + window // 2 + 1].argmax()
        ]

    def _changes(self, rows: Rows, start: int) -> Floats:
        """For a block of rows, how the looks before each differ from the looks from it on."""
        window, low = self._window, max(start - self._window, 0)
        colours = colours_of(self._seen.signatures[rows[low : start + _BLOCK_ROWS + window]])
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
        return np.nan_to_num(distance(*means))


class _Link(NamedTuple):
    """Two pieces that may be one person."""

    cost: float
    earlier: int
    later: int
    limit: float  # of the distance between the two people's looks
    crosses_a_cut: bool = False


def _links(pieces: list[_Piece]) -> Iterator[_Link]:
    """Each piece is compared with those that ended last before it."""
    by_end = sorted(range(len(pieces)), key=lambda place: pieces[place].last.time_s)
    ends_s = [pieces[place].last.time_s for place in by_end]
    colours = np.array([pieces[place].colours for place in by_end])
    for later, piece in enumerate(pieces):
        stop = bisect_left(ends_s, piece.first.time_s)
        start = max(min(stop - _REMEMBERED_PIECES, bisect_left(ends_s, piece.first.time_s - _MAX_GAP_S)), 0)
        distances = distance(colours[start:stop], piece.colours)
        for place in np.flatnonzero(distances < 2 * _UNLIKE).tolist():
            earlier = by_end[start + place]
            unlike = float(distances[place])
            if pieces[earlier].shot != piece.shot:
                limit = _limit_across_a_cut(pieces[earlier], piece)
                if unlike < limit:
                    cost = unlike / limit + min(_moved(pieces[earlier].last, piece.first), 1)
                    yield _Link(cost, earlier, later, limit, crosses_a_cut=True)
            elif (cost := _cost_of_gap(pieces[earlier].last, piece.first)) is not None:
                briefness = max(1 - min(pieces[earlier].length_s, piece.length_s) / _WINDOW_S, 0)
                yield _Link(unlike / _UNLIKE + (cost + briefness) / 4, earlier, later, _UNLIKE)


def _neighbours(pieces: list[_Piece]) -> Iterator[_Link]:
    """The pieces that followed each other in one of the tracker's tracks, within a shot."""
    latest: dict[tuple[int, int], int] = {}
    for later, piece in enumerate(pieces):
        if (piece.track, piece.shot) in latest:
            yield _Link(0, latest[piece.track, piece.shot], later, math.inf)
        latest[piece.track, piece.shot] = later


def _cost_of_gap(last: _End, first: _End) -> float | None:
    """From 0 to 2, or None if nobody gets from one to the other."""
    gap_s = first.time_s - last.time_s
    if gap_s > (_MAX_GAP_AT_EDGE_S if last.is_at_edge and first.is_at_edge else _MAX_GAP_S):
        return None
    expected = last.place + (last.speed + first.speed) / 2 * gap_s
    miss = abs(first.place - expected) / ((first.size + last.size) / 2) / (_REACH + _REACH_PER_S * gap_s)
    growth = abs(math.log(first.size / last.size, _GROWTH))
    return miss + gap_s / _MAX_GAP_S if max(miss, growth) <= 1 else None


def _limit_across_a_cut(earlier: _Piece, later: _Piece) -> float:
    """The distance of looks below which they are one person."""
    if min(earlier.length_s, later.length_s) < _SHORTEST_S:
        return 0
    last, first = earlier.last, later.first
    moved = _moved(last, first)
    growth = max(first.size / last.size, last.size / first.size)
    if np.abs(earlier.palette - later.palette).mean() < _SAME_SCENE_LEVELS:
        return ALIKE if moved < _SAME_PLACE and growth < _SAME_SIZE else _VERY_ALIKE
    # As an interpreter does, while the programme behind them cuts.
    stays = earlier.track == later.track and moved < _UNMOVED and growth < _UNGROWN
    return _VERY_ALIKE if stays else 0


def _moved(last: _End, first: _End) -> float:
    return abs(first.place - last.place) / min(first.size, last.size)


class _Person:
    """Pieces that have been joined."""

    def __init__(self, piece: _Piece) -> None:
        self._spans = [(piece.first.time_s, piece.last.time_s)]
        self._length_s = piece.length_s
        self._weights = piece.length_s * ~np.isnan(piece.colours)
        self._totals = piece.length_s * np.nan_to_num(piece.colours)
        self._joined_to: _Person | None = None

    def root(self) -> "_Person":
        person = self
        while person._joined_to:
            person = person._joined_to
        return person

    def seconds(self) -> float:
        return self._length_s

    def colours(self) -> Floats:
        return np.asarray(self._totals / np.where(self._weights > 0, self._weights, np.nan), np.float32)

    def overlaps(self, other: "_Person") -> bool:
        """In time."""
        places = ((start_s, bisect_left(self._spans, (end_s, math.inf))) for start_s, end_s in other._spans)
        return any(place and self._spans[place - 1][1] >= start_s for start_s, place in places)

    def absorb(self, other: "_Person") -> None:
        for span in other._spans:
            insort(self._spans, span)
        self._length_s += other._length_s
        self._weights += other._weights
        self._totals += other._totals
        other._joined_to = self

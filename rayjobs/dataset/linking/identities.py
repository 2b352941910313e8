"""Joining pieces of tracks into people: by looks and motion, and then across cuts and long absences.

Distances are in sizes of the person (the root of the box's area), and times in seconds.
"""

import heapq
import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.linking.courses import settle
from rayjobs.dataset.linking.pieces import WINDOW_S, End, Piece, Sightings, Splitter
from rayjobs.dataset.linking.signatures import ALIKE, distance, is_same_scene
from rayjobs.people import Floats, Rows

# Within a shot, a person may be hidden for so long. One who goes out at the side may be followed by another.
_MAX_GAP_S, _MAX_GAP_AT_EDGE_S = 2.5, 0.75
# How far from their course they may turn up, at once and for each second unseen.
_REACH, _REACH_PER_S = 1.2, 0.5
_GROWTH = 2.0
_TRUST = 0.1
"""Off the cost of a link that the tracker made too. Twice that for a brief piece, whose looks say little."""
_LINKS_PER_PIECE = 8
_UNLIKE = 40.0
_BRIEF_S = 0.5
"""A briefer piece may owe its looks to a flash or to a passer-by."""

# Across a cut, looks alone would confuse many people, so the scene or the place must be the same too.
_SAME_PLACE, _SAME_SIZE = 0.75, 1.6
_UNMOVED, _UNGROWN = 0.15, 1.15
_VERY_ALIKE = 15.0
_SHORTEST_S = 0.25
_REMEMBERED = 64
"""Of the people who were seen earlier."""


def identify(seen: Sightings, cuts: NDArray[np.int32], meta: Meta) -> NDArray[np.int32]:
    """Return each row's track. Ids count from 0 in order of appearance."""
    ids = np.empty(len(seen.frames), np.int32)
    if not len(ids):
        return ids
    splitter = Splitter(seen, cuts, meta)
    pieces = sorted(map(splitter.piece, splitter.split()), key=lambda piece: piece.rows[0])
    people = _People(pieces)
    people.join_alike(_links_within_shots(pieces))
    people.join_brief(_neighbours(pieces))
    joined = people.rows()
    settled = settle(joined, _sure_rows(pieces, joined, splitter), splitter)

    pieces = list(map(splitter.piece, settled))
    people = _People(pieces)
    people.join_alike(_links_of_returns(pieces))
    for number, rows in enumerate(people.rows()):
        ids[rows] = number
    return ids


def _sure_rows(pieces: list[Piece], people: list[Rows], splitter: Splitter) -> NDArray[np.bool_]:
    """Those of pieces that are long enough to have looks and a speed of their own."""
    is_sure = np.zeros(len(splitter.seen.frames), bool)
    for piece in pieces:
        is_sure[piece.rows] = len(piece.rows) > splitter.window
    # Somebody who makes a short appearance may have no such piece, and is still nobody else.
    for rows in people:
        if splitter.seconds(rows) >= _BRIEF_S and not is_sure[rows].any():
            is_sure[rows] = ~splitter.is_near_another[rows]
    return is_sure


class _Link(NamedTuple):
    """Two pieces that may be one person."""

    cost: float
    earlier: int
    later: int
    limit: float  # of the distance between the two people's looks


def _links_within_shots(pieces: list[Piece]) -> Iterator[_Link]:
    for earlier, later, unlike in _pairs(pieces, at_least=0):
        first, second = pieces[earlier], pieces[later]
        gap = _cost_of_gap(first.last, second.first) if first.shot == second.shot else None
        if gap is not None:
            briefness = max(1 - min(first.length_s, second.length_s) / WINDOW_S, 0)
            trust = _TRUST * (first.last.track == second.first.track) * (1 + briefness)
            yield _Link(unlike / _UNLIKE + (gap + briefness) / 4 - trust, earlier, later, _UNLIKE)


def _links_of_returns(pieces: list[Piece]) -> Iterator[_Link]:
    """Across a cut, or after a long absence."""
    for earlier, later, unlike in _pairs(pieces, at_least=_REMEMBERED):
        first, second = pieces[earlier], pieces[later]
        limit = _limit_of_a_return(first, second) if unlike < ALIKE else 0
        if unlike < limit:
            yield _Link(unlike / limit + min(_moved(first.last, second.first), 1), earlier, later, limit)


def _pairs(pieces: list[Piece], at_least: int) -> Iterator[tuple[int, int, float]]:
    """Each piece after those that ended shortly before it, or so many of the latest; and how unlike."""
    by_end = sorted(range(len(pieces)), key=lambda place: pieces[place].last.time_s)
    ends_s = [pieces[place].last.time_s for place in by_end]
    colours = np.array([pieces[place].colours for place in by_end])
    for later, piece in enumerate(pieces):
        stop = bisect_left(ends_s, piece.first.time_s)
        start = max(min(stop - at_least, bisect_left(ends_s, piece.first.time_s - _MAX_GAP_S)), 0)
        distances = distance(colours[start:stop], piece.colours).tolist()
        for earlier, unlike in zip(by_end[start:stop], distances, strict=True):
            if not math.isnan(unlike):
                yield earlier, later, unlike


def _neighbours(pieces: list[Piece]) -> Iterator[tuple[int, int]]:
    """The pieces that followed each other in one of the tracker's tracks, within a shot."""
    latest: dict[tuple[int, int], int] = {}
    for later, piece in enumerate(pieces):
        key = piece.first.track, piece.shot
        if key in latest:
            yield latest[key], later
        latest[key] = later


def _cost_of_gap(last: End, first: End) -> float | None:
    """From 0 to 2, or None if nobody gets from one to the other."""
    gap_s = first.time_s - last.time_s
    if gap_s > (_MAX_GAP_AT_EDGE_S if last.is_at_edge and first.is_at_edge else _MAX_GAP_S):
        return None
    expected = last.place + (last.speed + first.speed) / 2 * gap_s
    miss = abs(first.place - expected) / ((first.size + last.size) / 2) / (_REACH + _REACH_PER_S * gap_s)
    growth = abs(math.log(first.size / last.size, _GROWTH))
    return miss + gap_s / _MAX_GAP_S if max(miss, growth) <= 1 else None


def _limit_of_a_return(earlier: Piece, later: Piece) -> float:
    """The distance of looks below which they are one person."""
    if min(earlier.length_s, later.length_s) < _SHORTEST_S:
        return 0
    last, first = earlier.last, later.first
    moved = _moved(last, first)
    growth = max(first.size / last.size, last.size / first.size)
    if earlier.shot == later.shot:
        # Whoever vanishes in the middle of the picture is still there, hidden or missed by the detector.
        is_hidden = not (last.is_at_edge or first.is_at_edge) and moved < _REACH and growth < _SAME_SIZE
        return ALIKE if is_hidden and is_same_scene(earlier.layout, later.layout) else 0
    if is_same_scene(earlier.layout, later.layout):
        return ALIKE if moved < _SAME_PLACE and growth < _SAME_SIZE else _VERY_ALIKE
    # As an interpreter does, while the programme behind them cuts.
    stays = last.track == first.track and moved < _UNMOVED and growth < _UNGROWN
    return _VERY_ALIKE if stays else 0


def _moved(last: End, first: End) -> float:
    return abs(first.place - last.place) / min(first.size, last.size)


class _People:
    """Of pieces in order of appearance. Each is a person until it is joined, and nobody is in two places."""

    def __init__(self, pieces: list[Piece]) -> None:
        self._pieces = pieces
        self._people = [_Person(piece) for piece in pieces]

    def join_alike(self, links: Iterable[_Link]) -> None:
        """The cheapest first. All that is joined so far must look alike, so that no chain drifts."""
        by_piece = (heapq.nsmallest(_LINKS_PER_PIECE, own) for _, own in groupby(links, attrgetter("later")))
        for link in sorted(chain.from_iterable(by_piece)):
            briefer, longer = self._pair(link.earlier, link.later)
            if not longer.overlaps(briefer) and distance(briefer.colours(), longer.colours()) < link.limit:
                longer.absorb(briefer)

    def join_brief(self, pairs: Iterable[tuple[int, int]]) -> None:
        for pair in pairs:
            briefer, longer = self._pair(*pair)
            if briefer.seconds() < _BRIEF_S and not longer.overlaps(briefer):
                longer.absorb(briefer)

    def rows(self) -> list[Rows]:
        """Each person's, in order of appearance."""
        groups = defaultdict(list)
        for piece, person in zip(self._pieces, self._people, strict=True):
            groups[person.root()].append(piece.rows)
        return [np.concatenate(group) for group in groups.values()]

    def _pair(self, first: int, second: int) -> list["_Person"]:
        return sorted((self._people[first].root(), self._people[second].root()), key=_Person.seconds)


class _Person:
    """Pieces that have been joined."""

    def __init__(self, piece: Piece) -> None:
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
        """In time, as anybody does with themselves."""
        if other is self:
            return True
        places = ((start_s, bisect_left(self._spans, (end_s, math.inf))) for start_s, end_s in other._spans)
        return any(place and self._spans[place - 1][1] >= start_s for start_s, place in places)

    def absorb(self, other: "_Person") -> None:
        for span in other._spans:
            insort(self._spans, span)
        self._length_s += other._length_s
        self._weights += other._weights
        self._totals += other._totals
        other._joined_to = self

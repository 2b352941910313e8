"""Giving each doubtful row to the person on whose course it lies.

Where people pass each other or go behind something, a box may hold two of them or half of one, and its
colours may be anybody's. But the whole video shows where each person went in and where they came out.

Distances are in sizes of the person (the root of the box's area), and times in seconds.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.linking.pieces import Splitter
from rayjobs.dataset.linking.signatures import ALIKE, colours_of, distance
from rayjobs.people import Rows

# How far people usually are off their course: at once, and for each second from where they were seen.
_SPREAD = 0.25
_SPREAD_PER_S = 0.6
# A cost is a negative log likelihood. That of growth is bounded, since a person may be half hidden.
_MAX_COST = 3.0
_COST_OF_GROWTH = 3.0
_MAX_COST_OF_GROWTH = 2.0
_ROUNDS = 8


class _Bid(NamedTuple):
    cost: float
    row: int
    person: int


def settle(people: list[Rows], is_sure: NDArray[np.bool_], video: Splitter) -> list[Rows]:
    """Return each person's rows anew, in order of appearance. Each person is within one shot.

    A row on nobody's course stays with its person, unless they get another row in that frame.
    """
    frames = video.seen.frames
    doubtful = np.flatnonzero(~is_sure)
    ids = np.empty(len(frames), np.intp)
    courses: dict[int, _Course] = {}
    for person, rows in enumerate(people):
        ids[rows] = person
        sure = rows[is_sure[rows]]
        if len(sure):
            # Others' rows only between sure ones, or a course would creep on through a dissolve.
            start, stop = np.searchsorted(doubtful, sure[[0, -1]])
            meanwhile = np.union1d(doubtful[start:stop], rows)
            candidates = meanwhile[~np.isin(frames[meanwhile], frames[sure])]
            if len(candidates):
                courses[person] = _Course(person, sure, candidates, video)

    is_settled = is_sure.copy()
    filled: set[tuple[int, int]] = set()  # a person and a frame
    # The clearest rows go first, and make the courses more exact for the rest.
    for limit in np.linspace(0, _MAX_COST, _ROUNDS):
        for _, row, person in sorted(bid for course in courses.values() for bid in course.bids(limit)):
            if not is_settled[row] and (person, frames[row]) not in filled:
                is_settled[row] = True
                filled.add((person, frames[row]))
                ids[row] = person
                courses[person].take(row)

    displaced = [row for row in np.flatnonzero(~is_settled) if (ids[row], frames[row]) in filled]
    ids[displaced] += len(people)
    order = np.argsort(ids, kind="stable")
    return sorted(np.split(order, np.flatnonzero(np.diff(ids[order])) + 1), key=lambda rows: rows[0])


class _Course:
    """Straight lines between a person's rows, and the doubtful rows of frames in which they are missing."""

    def __init__(self, person: int, rows: Rows, candidates: Rows, video: Splitter) -> None:
        self._person = person
        self._rows = rows
        self._taken: list[int] = []
        self._candidates = candidates
        self._video = video
        unlike = distance(colours_of(video.seen.signatures[candidates]), video.looks(rows))
        self._costs_of_looks = np.nan_to_num(unlike / ALIKE - 1)

    def take(self, row: int) -> None:
        self._taken.append(row)

    def bids(self, limit: float) -> list[_Bid]:
        """For the candidates that cost less than that."""
        costs = self._costs(np.sort(np.append(self._rows, self._taken).astype(np.intp)))
        cheap = np.flatnonzero(costs < limit)
        pairs = zip(costs[cheap].tolist(), self._candidates[cheap].tolist(), strict=True)
        return [_Bid(cost, row, self._person) for cost, row in pairs]

    def _costs(self, known: Rows) -> NDArray[np.float64]:
        video = self._video
        rows = self._candidates
        times_s = video.times_s[rows]
        known_s = video.times_s[known]
        place = np.interp(times_s, known_s, video.places[known])
        size = np.interp(times_s, known_s, video.sizes[known])
        height = np.interp(times_s, known_s, video.heights[known])

        spread = _SPREAD + _SPREAD_PER_S * _seconds_unseen(times_s, known_s)
        miss = np.abs(video.places[rows] - place) / size
        of_place = (miss / spread) ** 2 / 2 + 2 * np.log(spread / _SPREAD)
        # The height, since a walker's width changes with each step.
        growth = np.abs(np.log(video.heights[rows] / height))
        of_growth = np.minimum(_COST_OF_GROWTH * growth, _MAX_COST_OF_GROWTH)
        return np.asarray(of_place + of_growth + self._costs_of_looks)


def _seconds_unseen(times_s: NDArray[np.float64], known_s: NDArray[np.float64]) -> NDArray[np.float64]:
    """The time to the nearest known one; less, down to half, if the one on the other side is near too."""
    bounds_s = np.concatenate([[-np.inf], known_s, [np.inf]])
    following = np.searchsorted(bounds_s, times_s)
    since_s = times_s - bounds_s[following - 1]
    until_s = bounds_s[following] - times_s
    with np.errstate(divide="ignore"):
        return np.asarray(1 / (1 / since_s + 1 / until_s))

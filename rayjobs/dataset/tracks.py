"""Linking people across frames.

Each track coasts at its own speed, which carries it through gaps and crossings. Distances are in
sizes of the person (the root of the box's area) and times in seconds, so nothing depends on the
picture's size, the rate or the stride.
"""

import math
from dataclasses import dataclass
from itertools import repeat
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.people import BODY, CONFIDENT, People

_MEMORY_S = 0.75
_SPEED_SMOOTHING_S = 0.3
# How far from its expected place a person may turn up: at once, and for each second unseen.
_REACH, _REACH_PER_S, _REACH_PER_S_AT_UNKNOWN_SPEED = 0.75, 1.75, 5.0
_MAX_LOG_GROWTH = math.log(2.5)
# Costs are squared distances.
_COST_OF_STOPPING = 0.25
_COST_OF_AN_ECHO = 0.5
_COST_OF_RETURNING = 0.003  # where two coincide, the one in view is likelier to stay in view
_CLEAR_MARGIN = 0.1
_COST_OF_A_NEW_TRACK = 4.0
# A box that a hidden track fits this well may be of either person or of both. So for a while it does not
# steer the track that takes it, and both come out of the crossing on the course on which they went in.
_CONTESTED_COST, _CONTESTED_S = 0.05, 0.5
# A detector sometimes boxes a person twice. A track that begins this near an older one is taken for such
# an echo until it has lasted this long: it yields to others, and is forgotten as soon as it is missed.
_ECHO_DISTANCE, _ECHO_S = 0.4, 0.2
# Up to here, plain floats are quicker than NumPy.
_FEW_PAIRS = 48
_ON_FLOATS = SimpleNamespace(log=math.log, hypot=math.hypot, minimum=min, where=lambda a, b, c: b if a else c)

_Course = tuple[float, ...]
_Indices = NDArray[np.intp]


class _Sighting(NamedTuple):
    x: float
    y: float
    size: float
    people: People
    row: int


@dataclass(slots=True, eq=False)
class _Track:
    id: int
    last: _Sighting  # that steered it
    last_s: float
    first_s: float
    seen_s: float
    is_echo: bool
    is_hidden: bool = False
    speed_x: float = 0.0
    speed_y: float = 0.0

    @property
    def course(self) -> _Course:
        reach_per_s = _REACH_PER_S if self.last_s > self.first_s else _REACH_PER_S_AT_UNKNOWN_SPEED
        penalty = _COST_OF_AN_ECHO * self.is_echo + _COST_OF_RETURNING * self.is_hidden
        return *self.last[:3], self.last_s, self.speed_x, self.speed_y, reach_per_s, penalty

    def extend(self, seen: _Sighting, now_s: float, is_contested: bool) -> None:
        self.seen_s, elapsed_s = now_s, now_s - self.last_s
        if is_contested and elapsed_s < _CONTESTED_S:
            return
        # A plain mean while the track is new, then a fading one.
        weight = max(elapsed_s / (now_s - self.first_s), -math.expm1(-elapsed_s / _SPEED_SMOOTHING_S))
        self.speed_x += weight * ((seen.x - self.last.x) / elapsed_s - self.speed_x)
        self.speed_y += weight * ((seen.y - self.last.y) / elapsed_s - self.speed_y)
        self.last, self.last_s = seen, now_s
        self.is_echo &= now_s - self.first_s < _ECHO_S


def _cost(course: Any, place: Any, now_s: float, ops: Any) -> Any:
    """Of a track taking a sighting. On floats, or with `ops=np` on arrays that broadcast."""
    last_x, last_y, last_size, last_s, speed_x, speed_y, reach_per_s, penalty = course
    x, y, seen_size = place
    elapsed_s, size, growth = now_s - last_s, (seen_size + last_size) / 2, ops.log(seen_size / last_size)
    moved_x, moved_y = x - last_x, y - last_y
    coasting = ops.hypot(moved_x - speed_x * elapsed_s, moved_y - speed_y * elapsed_s) / size
    stopped = ops.hypot(moved_x, moved_y) / size
    is_near = ops.minimum(coasting, stopped) <= _REACH + elapsed_s * reach_per_s
    cost = ops.minimum(coasting**2, stopped**2 + _COST_OF_STOPPING) + growth**2 + penalty
    return ops.where(is_near & (abs(growth) <= _MAX_LOG_GROWTH), cost, math.inf)


def _costs(sightings: list[_Sighting], tracks: list[_Track], now_s: float) -> Any:
    """A row for each sighting: lists of floats, or for a crowd an array."""
    courses, places = [track.course for track in tracks], [seen[:3] for seen in sightings]
    if len(courses) * len(places) <= _FEW_PAIRS:
        return [[_cost(course, place, now_s, _ON_FLOATS) for course in courses] for place in places]
    with np.errstate(all="ignore"):
        return _cost(np.array(courses).T[:, None], np.array(places).T[..., None], now_s, np)


class Tracker:
    """Give it a video's frames in order, cut anywhere: the ids do not depend on the cuts."""

    def __init__(self, fps: float, frame_stride: int = 1) -> None:
        self._fps = fps
        # However slow the rate, a short gap can hide a sample.
        self._memory_s = _MEMORY_S + 2 * frame_stride / fps
        self._tracks: list[_Track] = []
        self._next_id = 0

    def link(self, frames: PoseFrames) -> NDArray[np.int32]:
        """Each person's track. Ids count from 0 in order of appearance."""
        people, offsets = frames.people, frames.person_offsets.tolist()
        sightings = [
            _Sighting((x0 + x1) / 2, (y0 + y1) / 2, math.sqrt(max(1, x1 - x0) * max(1, y1 - y0)), people, row)
            for row, (x0, y0, x1, y1) in enumerate(np.nan_to_num(people.boxes).tolist())
        ]
        ids: list[int] = []
        for index, first, stop in zip(frames.frame_index.tolist(), offsets, offsets[1:], strict=False):
            if first < stop:
                ids += self._link_frame(sightings[first:stop], index / self._fps)
        return np.array(ids, np.int32)

    def _link_frame(self, sightings: list[_Sighting], now_s: float) -> list[int]:
        self._tracks = [track for track in self._tracks if now_s - track.seen_s <= self._memory_s]
        matches = _match(sightings, self._tracks, now_s)
        matched = set(matches)
        for track in self._tracks:
            track.is_hidden = track not in matched
        rivals = _costs(sightings, [track for track in self._tracks if track.is_hidden], now_s)
        lowest = [min(row, default=math.inf) for row in rivals] if type(rivals) is list else rivals.min(1)
        for seen, match, rival in zip(sightings, matches, lowest, strict=True):
            if match:
                match.extend(seen, now_s, rival < _CONTESTED_COST)
        self._tracks = [track for track in self._tracks if not (track.is_hidden and track.is_echo)]
        present = [track.last[:2] for track in matches if track]
        pairs = zip(sightings, matches, strict=True)
        return [(track or self._begin(seen, now_s, present)).id for seen, track in pairs]

    def _begin(self, seen: _Sighting, now_s: float, present: list[tuple[float, float]]) -> _Track:
        is_echo = (
            min(map(math.dist, present, repeat(seen[:2])), default=math.inf) < _ECHO_DISTANCE * seen.size
        )
        self._tracks.append(_Track(self._next_id, seen, now_s, now_s, now_s, is_echo))
        self._next_id += 1
        return self._tracks[-1]


def _match(sightings: list[_Sighting], tracks: list[_Track], now_s: float) -> list[_Track | None]:
    costs = _costs(sightings, tracks, now_s)
    columns = [*map(_clear_choice, costs)] if type(costs) is list else _clear_choices(costs)
    if -1 in columns or len(set(columns)) < len(columns):
        columns = _careful_choices(sightings, tracks, costs)
    return [tracks[column] if column < len(tracks) else None for column in columns]


def _clear_choice(costs: list[float]) -> int:
    """The one track that stands out, or -1."""
    best, second, *_ = sorted([*costs, math.inf, math.inf])
    return costs.index(best) if second - best > _CLEAR_MARGIN else -1


def _clear_choices(costs: NDArray[np.float64]) -> list[int]:
    best, second = np.partition(np.pad(costs, ((0, 0), (0, 1)), constant_values=np.inf), 1)[:, :2].T
    with np.errstate(invalid="ignore"):
        return list(np.where(second - best > _CLEAR_MARGIN, costs.argmin(axis=1), -1).tolist())


def _careful_choices(sightings: list[_Sighting], tracks: list[_Track], costs: Any) -> list[int]:
    """Weigh postures too, and pair everybody at once. Columns past the tracks stand for new ones."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and most videos never get here

    if not tracks:
        return list(range(len(sightings)))
    totals = np.array(costs)
    near = np.nonzero(np.isfinite(totals))
    totals[near] += _posture_costs(sightings, [track.last for track in tracks], *near)
    # Whoever is within a track's reach joins it rather than start another.
    new_track = max(_COST_OF_A_NEW_TRACK, 1.01 * float(totals[np.isfinite(totals)].max(initial=0)))
    _, columns = linear_sum_assignment(np.hstack([totals, np.full((len(totals), len(totals)), new_track)]))
    return list(map(int, columns))


def _posture_costs(
    now: list[_Sighting], before: list[_Sighting], rows: _Indices, columns: _Indices
) -> NDArray[np.float64]:
    """The mean squared difference of the body points that both show, each taken about its box's centre."""
    both = now + before
    points = np.array([seen.people.keypoints[seen.row, BODY] for seen in both], np.float64)
    shown = np.array([seen.people.scores[seen.row, BODY] for seen in both]) > CONFIDENT
    places = np.array([(seen.x, seen.y, seen.size) for seen in both])[:, None]
    points = (np.nan_to_num(points, posinf=0, neginf=0) - places[..., :2]) / places[..., 2:]
    columns = columns + len(now)
    shared = shown[rows] & shown[columns]
    squares = sum(np.square(axis[rows] - axis[columns]) for axis in np.moveaxis(points, -1, 0).copy())
    mean: NDArray[np.float64] = (squares * shared).sum(axis=-1) / np.maximum(shared.sum(axis=-1), 1)
    return np.minimum(mean, 1.0)

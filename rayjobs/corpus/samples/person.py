"""Whom to follow. A tracker forgets a person in under a second, so tracks are joined first."""

import math
import pkgutil
import runpy
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.formats.frames import PoseFrames, select
from rayjobs.dataset.poses import Poses, frames_of, poses_of
from rayjobs.errors import UsageError
from rayjobs.files import refresh_code
from rayjobs.people import CONFIDENT, LEFT_SHOULDER, LEFT_WRIST, RIGHT_SHOULDER, RIGHT_WRIST

Choose = Callable[[Poses], int | None]
Person = str | int | Choose
"""A name of _RULES, a track's id, a function, or where to find one."""
Rows = NDArray[np.intp]
DOMINANT = "dominant"
"""The first of `poses.tracks`, joined with no other."""

# How far a person may have moved, in their own sizes, and grown, when they are back. Among others, less.
_REACH, _GROWTH = 0.5, 1.5
_REACH_ALONE, _GROWTH_ALONE = 1.0, 2.0
_MAX_OVERLAP_FRAMES = 2  # A detector sometimes boxes a person twice as their track changes.
_END_FRAMES = 12
_LISTED_TRACKS = 5
_GESTURE_S, _JITTER = 0.15, 0.03


class _End(NamedTuple):
    """Where a track begins or ends."""

    frame: int
    x: float
    y: float
    size: float
    is_alone: bool


def checked(person: Person) -> Person:
    """As it was typed, or given."""
    if isinstance(person, str) and person.isdecimal():
        return int(person)
    if isinstance(person, str) and ":" in person:
        _function_at(person)
    elif not (
        callable(person) or (isinstance(person, Integral) and person >= 0) or person in (*_RULES, DOMINANT)
    ):
        raise UsageError(
            f"person must be largest, signer, dominant, a track's id or a function, not {person!r}"
        )
    return person


def rows_of(poses: Poses, person: Person) -> Rows:
    """That person's rows, at most one a frame. None of them if there is nobody.

    Raises BadResult if a track that is named by its id is not there.
    """
    ids = poses.track_id
    if not isinstance(person, str) and not callable(person):
        return _rows_of_track(poses, person)
    if person == DOMINANT:
        return np.flatnonzero(ids == next(iter(poses.tracks), -1))
    if not len(ids) or (person in _RULES and not np.count_nonzero(ids != ids[0])):
        return np.arange(len(ids))
    choose = person if callable(person) else _RULES.get(person) or _function_at(person)
    people = joined(poses)
    chosen = choose(people)
    if not (chosen is None or isinstance(chosen, Integral)):
        raise UsageError(f"the function for person must return a track's id or None, not {chosen!r}")
    rows = np.empty(0, np.intp) if chosen is None else _rows_of_track(people, chosen)
    return rows[np.unique(frame_of_row(poses)[rows], return_index=True)[1]]


def takes_a_lone_track(person: Person) -> bool:
    """Whether it is sure to choose the one track of a result that has no other."""
    return person in (*_RULES, DOMINANT)


def _rows_of_track(poses: Poses, track: int) -> Rows:
    rows = np.flatnonzero(poses.track_id == track)
    if not len(rows):
        tracks = ", ".join(map(str, poses.tracks[:_LISTED_TRACKS])) or "none"
        raise BadResult(poses.meta.video_id, f"it has no track {track}; its largest tracks are: {tracks}")
    return rows


def only(poses: Poses, rows: Rows) -> Poses:
    """Those rows, as one track."""
    offsets = np.searchsorted(rows, poses.person_offsets).astype(np.int64)
    frames = PoseFrames(poses.frame_index, offsets, select(frames_of(poses).people, rows))
    return poses_of(poses.meta, frames, poses.track_id[rows[:1]].repeat(len(rows)), poses.stored_times)


def frame_of_row(poses: Poses) -> Rows:
    return np.repeat(np.arange(len(poses)), np.diff(poses.person_offsets))


def joined(poses: Poses) -> Poses:
    """A track that begins where an earlier one ended, and at its size, takes that one's id."""
    frames, counts = frame_of_row(poses), np.diff(poses.person_offsets)
    places = np.c_[(poses.boxes[:, :2] + poses.boxes[:, 2:]) / 2, _sizes(poses)]

    def end(rows: Rows, frame: int) -> _End:
        x, y, size = places[rows].mean(axis=0).tolist()
        return _End(frame, x, y, size, bool(counts[frames[rows]].max() == 1))

    ids, last_seen = poses.track_id.copy(), dict[int, _End]()
    for rows in sorted(_by_track(poses).values(), key=lambda rows: rows[0]):
        first = end(rows[:_END_FRAMES], int(frames[rows[0]]))
        cost, person = min(((_cost(last, first), key) for key, last in last_seen.items()), default=(1, 0))
        person = person if cost < 1 else int(ids[rows[0]])
        ids[rows], last = person, end(rows[-_END_FRAMES:], int(frames[rows[-1]]))
        last_seen[person] = max(last, last_seen.get(person, last))
    return replace(poses, track_id=ids)


def _cost(last: _End, first: _End) -> float:
    """Below 1 if they are one person."""
    if first.frame <= last.frame - _MAX_OVERLAP_FRAMES:
        return math.inf
    reach, growth = (_REACH_ALONE, _GROWTH_ALONE) if last.is_alone and first.is_alone else (_REACH, _GROWTH)
    moved = math.hypot(first.x - last.x, first.y - last.y) / min(first.size, last.size)
    return max(moved / reach, abs(math.log(first.size / last.size, growth)))


def _largest(poses: Poses) -> int:
    return poses.tracks[0]


def _signer(poses: Poses) -> int:
    """Whose wrists move most against their shoulders, in their own sizes. If nobody's do, the largest."""
    wrists, shoulders = [LEFT_WRIST, RIGHT_WRIST], [LEFT_SHOULDER, RIGHT_SHOULDER]
    places = poses.keypoints[:, wrists] - poses.keypoints[:, shoulders]
    seen, sizes = np.minimum(poses.scores[:, wrists], poses.scores[:, shoulders]) > CONFIDENT, _sizes(poses)
    step = max(1, round(_GESTURE_S * poses.meta.fps / poses.meta.frame_stride))

    def movement(rows: Rows) -> float:
        lag = min(step, max(1, len(rows) - 1))
        now, then = rows[lag:], rows[:-lag]
        moved = np.linalg.norm(places[now] - places[then], axis=-1) / sizes[now, None]
        return float(np.maximum(moved - _JITTER, 0)[seen[now] & seen[then]].sum())

    tracks = _by_track(poses)
    return max(poses.tracks, key=lambda track: movement(tracks[track]))


_RULES: dict[Person, Choose] = {"largest": _largest, "signer": _signer}


def _sizes(poses: Poses) -> NDArray[np.float32]:
    sizes: NDArray[np.float32] = np.sqrt(np.maximum(poses.boxes[:, 2:] - poses.boxes[:, :2], 1).prod(axis=1))
    return sizes


def _by_track(poses: Poses) -> dict[int, Rows]:
    order = np.argsort(poses.track_id, kind="stable")
    ids, firsts = np.unique(poses.track_id[order], return_index=True)
    return dict(zip(ids.tolist(), np.split(order, firsts[1:]), strict=True))


@cache
def _function_at(place: str) -> Choose:
    module, _, name = place.rpartition(":")
    refresh_code(Path(module).parent)
    try:
        found: Choose = (
            runpy.run_path(module)[name] if module.endswith(".py") else pkgutil.resolve_name(place)
        )
    except (OSError, ImportError, AttributeError, KeyError, ValueError) as error:
        raise UsageError(f"person: no function at {place} ({type(error).__name__}: {error})") from None
    return found

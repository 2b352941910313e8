"""Whom to follow. Somebody who is away for long comes back under a new id, so tracks are joined first."""

import pkgutil
import runpy
from collections.abc import Callable
from functools import cache
from numbers import Integral
from pathlib import Path

import numpy as np

from rayjobs.corpus.samples.joining import joined, rows_by_track
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.poses import Poses, frame_of_row, poses_of, rows_as_frames
from rayjobs.errors import UsageError
from rayjobs.files import refresh_code
from rayjobs.people import CONFIDENT, LEFT_SHOULDER, LEFT_WRIST, RIGHT_SHOULDER, RIGHT_WRIST, Rows, sizes_of

Choose = Callable[[Poses], int | None]
Person = str | int | Choose
"""A name of _RULES, a track's id, a function, or where to find one."""
DEFAULT = "largest"
DOMINANT = "dominant"
"""The first of `poses.tracks`, joined with no other."""

_LISTED_TRACKS = 5
_GESTURE_S, _JITTER = 0.15, 0.03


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
    frames = rows_as_frames(poses, slice(None), offsets, rows)
    track_id = poses.track_id[rows[:1]].repeat(len(rows))
    return poses_of(
        poses.meta, frames, track_id, poses.stored_times, poses.stored_cuts, poses.stored_transitions
    )


def present_throughout(poses: Poses) -> int:
    """Return the person of a clip that was extracted alone, whose tracks were therefore numbered anew.

    A table's person is there throughout the clip. Raises BadResult unless just one person is there for
    most of it.
    """
    tracks, frames = np.unique(poses.track_id, return_counts=True)
    steady = tracks[2 * frames > len(poses)]
    if len(steady) != 1 and len(tracks) > 1:
        raise BadResult(
            poses.meta.video_id,
            "it was extracted as a clip, so the table's track can't tell which of its people is meant; "
            "choose with --person, or cut the clip from its whole video's result",
        )
    return int(steady[0] if len(steady) else tracks[0])


def _largest(poses: Poses) -> int:
    return poses.tracks[0]


def _signer(poses: Poses) -> int:
    """Whose wrists move most against their shoulders, in their own sizes. If nobody's do, the largest."""
    wrists, shoulders = [LEFT_WRIST, RIGHT_WRIST], [LEFT_SHOULDER, RIGHT_SHOULDER]
    places = poses.keypoints[:, wrists] - poses.keypoints[:, shoulders]
    seen = np.minimum(poses.scores[:, wrists], poses.scores[:, shoulders]) > CONFIDENT
    sizes = sizes_of(poses.boxes)
    step = max(1, round(_GESTURE_S * poses.meta.fps / poses.meta.frame_stride))

    def movement(rows: Rows) -> float:
        lag = min(step, max(1, len(rows) - 1))
        now, then = rows[lag:], rows[:-lag]
        moved = np.linalg.norm(places[now] - places[then], axis=-1) / sizes[now, None]
        return float(np.maximum(moved - _JITTER, 0)[seen[now] & seen[then]].sum())

    tracks = rows_by_track(poses)
    return max(poses.tracks, key=lambda track: movement(tracks[track]))


_RULES: dict[Person, Choose] = {"largest": _largest, "signer": _signer}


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

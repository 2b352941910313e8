"""Joining the tracks of somebody who was away, however long, and came back to the same place."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.linking.signatures import ALIKE, colours_of, distance, typical
from rayjobs.dataset.poses import Poses, frame_of_row
from rayjobs.people import Rows, sizes_of

# How far a person may have moved, in their own sizes, and grown, when they are back. Among others, less.
_REACH, _GROWTH = 0.5, 1.5
_REACH_ALONE, _GROWTH_ALONE = 1.0, 2.0
_MAX_OVERLAP_FRAMES = 2  # A detector sometimes boxes a person twice as their track changes.
_END_FRAMES = 12
_LOOKS_FRAMES = 256
_REMEMBERED = 256
"""People. With more, the one who has been away longest is forgotten, so that a crowd's time stays linear."""


class _Ends(NamedTuple):
    """Where each track begins, or where each ends."""

    frames: Rows
    places: NDArray[np.complex128]
    sizes: NDArray[np.float64]
    are_alone: NDArray[np.bool_]
    shots: Rows


def rows_by_track(poses: Poses) -> dict[int, Rows]:
    order = np.argsort(poses.track_id, kind="stable")
    ids, firsts = np.unique(poses.track_id[order], return_index=True)
    return dict(zip(ids.tolist(), np.split(order, firsts[1:]), strict=True))


def joined(poses: Poses) -> Poses:
    """A track that begins where an earlier one ended, and at its size, takes that one's id.

    With signatures, they must look alike too, and lie in one shot: extraction has decided those across cuts.
    """
    tracks = sorted(rows_by_track(poses).values(), key=lambda rows: rows[0])
    starts = _ends(poses, [rows[:_END_FRAMES] for rows in tracks])
    ends = _ends(poses, [rows[: -_END_FRAMES - 1 : -1] for rows in tracks])
    ids = poses.track_id.copy()
    latest = np.empty(0, np.intp)  # each remembered person's last track
    for track, rows in enumerate(tracks):
        costs = _costs(ends, latest, starts, track)
        near = np.flatnonzero(costs < 1)
        near = near[np.argsort(costs[near], kind="stable")].tolist()
        person = next((one for one in near if _look_alike(poses, tracks[latest[one]], rows)), None)
        if person is not None:
            ids[rows] = ids[tracks[latest[person]][0]]
            latest[person] = track if ends.frames[track] >= ends.frames[latest[person]] else latest[person]
        elif len(latest) < _REMEMBERED:
            latest = np.append(latest, track)
        else:
            latest[ends.frames[latest].argmin()] = track
    return replace(poses, track_id=ids)


def _ends(poses: Poses, groups: list[Rows]) -> _Ends:
    """Each group has a track's rows at that end, the outermost first."""
    rows = np.concatenate(groups)
    lengths = np.array([len(group) for group in groups])
    firsts = lengths.cumsum() - lengths
    frames = frame_of_row(poses)[rows]
    boxes = poses.boxes[rows]
    places = (boxes[:, 0] + boxes[:, 2]) / 2 + 1j * (boxes[:, 1] + boxes[:, 3]) / 2
    cuts = poses.cuts if poses.signatures is not None else []
    return _Ends(
        frames[firsts],
        np.add.reduceat(places, firsts) / lengths,
        np.add.reduceat(sizes_of(boxes), firsts) / lengths,
        np.maximum.reduceat(np.diff(poses.person_offsets)[frames], firsts) == 1,
        np.searchsorted(cuts, poses.frame_index[frames[firsts]], side="right"),
    )


def _costs(ends: _Ends, earlier: Rows, starts: _Ends, later: int) -> NDArray[np.float64]:
    """For each earlier track, below 1 if the later one may go on from it."""
    are_alone = ends.are_alone[earlier] & starts.are_alone[later]
    sizes = ends.sizes[earlier]
    moved = np.abs(ends.places[earlier] - starts.places[later]) / np.minimum(sizes, starts.sizes[later])
    grown = np.abs(np.log(sizes / starts.sizes[later]))
    costs = np.maximum(
        moved / np.where(are_alone, _REACH_ALONE, _REACH),
        grown / np.log(np.where(are_alone, _GROWTH_ALONE, _GROWTH)),
    )
    follows = ends.frames[earlier] < starts.frames[later] + _MAX_OVERLAP_FRAMES
    return np.where(follows & (ends.shots[earlier] == starts.shots[later]), costs, np.inf)


def _look_alike(poses: Poses, earlier: Rows, later: Rows) -> bool:
    """Also where their looks are not known."""
    if poses.signatures is None:
        return True
    before = typical(colours_of(poses.signatures[earlier[-_LOOKS_FRAMES:]]))
    after = typical(colours_of(poses.signatures[later[:_LOOKS_FRAMES]]))
    return not distance(before, after) >= ALIKE

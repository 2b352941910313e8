"""Filling gaps and smoothing for everybody in a result, so that the outcome can be drawn."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rayjobs.corpus.samples.cleaning import Cleaning
from rayjobs.corpus.samples.joining import rows_by_track
from rayjobs.dataset.poses import Poses, frame_of_row
from rayjobs.people import CONFIDENT, Floats, People, Rows


class _Stretch(NamedTuple):
    """Consecutive sightings of one track, with a row for each frame that has something to draw."""

    people: People
    frames: Rows
    track_id: Rows
    old_rows: Rows  # past the last one, for a row that filling has added


def cut_positions(poses: Poses) -> list[int]:
    """The positions, from 0, at which new shots begin."""
    return list(np.searchsorted(poses.frame_index, poses.cuts).tolist())


def cleaned(poses: Poses, cleaning: Cleaning, least_drawn: float = 0.0) -> Poses:
    """Clean each track by itself. A filled point gets a score between those at the ends of its gap.

    A point that scores under `least_drawn` is a gap too, since the drawing leaves it out.
    """
    if cleaning == Cleaning() or not len(poses.track_id):
        return poses
    frames = frame_of_row(poses)
    cuts = np.array(cut_positions(poses), np.intp)
    # Nothing reaches across a longer absence, and a track may span hours of them.
    reach = max(cleaning.fill_gaps + 1, cleaning.smooth // 2)
    stretches = [
        _cleaned_stretch(poses, rows, frames[rows], cuts, cleaning, least_drawn)
        for track in rows_by_track(poses).values()
        for rows in np.split(track, np.flatnonzero(np.diff(frames[track]) > reach) + 1)
    ]
    people = People.concatenate([one.people for one in stretches])
    new_frames = np.concatenate([one.frames for one in stretches])
    old_rows = np.concatenate([one.old_rows for one in stretches])
    order = np.lexsort((old_rows, new_frames))  # Who is drawn over whom stays as it was.
    return replace(
        poses,
        person_offsets=np.searchsorted(new_frames[order], np.arange(len(poses) + 1)),
        keypoints=people.keypoints[order],
        scores=people.scores[order],
        boxes=people.boxes[order],
        box_scores=people.box_scores[order],
        track_id=np.concatenate([one.track_id for one in stretches])[order].astype(np.int32),
        signatures=None,
    )


def _cleaned_stretch(
    poses: Poses, rows: Rows, frames: Rows, cuts: Rows, cleaning: Cleaning, least_drawn: float
) -> _Stretch:
    steps = frames - frames[0]
    length = steps[-1] + 1

    def on_every_frame(values: Floats) -> Floats:
        spread = np.zeros((length, *values.shape[1:]), np.float32)
        spread[steps] = values[rows]
        return spread

    keypoints = on_every_frame(poses.keypoints)
    scores = on_every_frame(poses.scores)
    levels = np.where(scores < least_drawn, np.minimum(scores, np.float32(CONFIDENT)), scores)
    pose = cleaning.apply(keypoints, levels, cuts=(cuts - frames[0]).tolist())
    has_place = pose[..., :2].any(axis=-1)
    keypoints[has_place] = pose[has_place, :2]

    is_filled = has_place & (pose[..., 2] == 0)
    for point in np.flatnonzero(is_filled.any(axis=0)):
        seen = np.flatnonzero(levels[:, point] > CONFIDENT)
        filled = np.flatnonzero(is_filled[:, point])
        scores[filled, point] = np.interp(filled, seen, scores[seen, point])

    kept = np.union1d(steps, np.flatnonzero(is_filled.any(axis=1)))
    latest = rows[np.searchsorted(steps, kept, side="right") - 1]  # An added row has the box before it.
    people = People(keypoints[kept], scores[kept], poses.boxes[latest], poses.box_scores[latest])
    old_rows = np.where(np.isin(kept, steps), latest, len(poses.track_id))
    return _Stretch(people, kept + frames[0], poses.track_id[latest].astype(np.intp), old_rows)

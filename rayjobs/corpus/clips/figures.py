"""A clip's figures that its poses alone give. Lengths are in pixels as the video is shown, at its height."""

import numpy as np
from numpy.typing import NDArray

from rayjobs.corpus.framing import faces_camera
from rayjobs.corpus.samples import person as choice
from rayjobs.corpus.stats import Stats, stats_of
from rayjobs.dataset.poses import Poses, frame_of_row
from rayjobs.dataset.quality import measure
from rayjobs.people import (
    BODY,
    CONFIDENT,
    FACE,
    LEFT_HAND,
    LEFT_SHOULDER,
    RIGHT_HAND,
    RIGHT_SHOULDER,
    sizes_of,
)

COLUMNS = (
    "person_height",
    "shoulder_width",
    "face_size",
    "movement",
    "facing",
    "cut_by_edge",
    "cut_by_top_or_side",
)

_REACH_S = 0.1
"""A speed is taken from this long before a frame to this long after it, so that jitter counts for little."""
_EDGE = 0.01  # of the picture's side: a detector's box seldom ends on the very last pixel


def figures_of(clip_id: str, poses: Poses, track: int) -> Stats:
    """Those of `stats --person TRACK`, and COLUMNS. A part that is never seen has the size 0."""
    person = choice.only(poses, choice.rows_of(poses, track))
    meta = poses.meta
    points = person.keypoints * (meta.pixel_ratio, 1)

    has_shoulders = person.scores[:, [LEFT_SHOULDER, RIGHT_SHOULDER]].min(axis=1) > CONFIDENT
    shoulders = np.linalg.norm(points[:, LEFT_SHOULDER] - points[:, RIGHT_SHOULDER], axis=1)
    seen_face = np.ma.masked_where(np.dstack([person.scores[:, FACE] <= CONFIDENT] * 2), points[:, FACE])
    face_sizes = (seen_face.max(axis=1) - seen_face.min(axis=1)).max(axis=1).filled(0)
    has_face = person.scores[:, FACE].mean(axis=1) > CONFIDENT

    left, top, right, bottom = (person.boxes / np.tile([meta.width, meta.height], 2)).clip(0, 1).T
    at_top_or_side = (left < _EDGE) | (top < _EDGE) | (right > 1 - _EDGE)
    at_edge = at_top_or_side | (bottom > 1 - _EDGE)

    known_speeds = speeds(poses, track)
    known_speeds = known_speeds[~np.isnan(known_speeds)]
    facing = faces_camera(np.dstack([person.keypoints, person.scores]))
    return stats_of(clip_id, measure(poses), measure(person)) | {
        "person_height": _usual((bottom - top) * meta.height),
        "shoulder_width": _usual(shoulders[has_shoulders]),
        "face_size": _usual(face_sizes[has_face]),
        "movement": round(float(known_speeds.mean()), 4) if len(known_speeds) else 0.0,
        "facing": round(int(facing.sum()) / len(poses), 4),
        "cut_by_edge": round(int(at_edge.sum()) / len(poses), 4),
        "cut_by_top_or_side": round(int(at_top_or_side.sum()) / len(poses), 4),
    }


def speeds(poses: Poses, track: int) -> NDArray[np.float64]:
    """For each frame, the speed of the fastest of body, face and hands, in the person's sizes a second.

    It is NaN where the person is absent, or no point is seen both before and after.
    """
    meta = poses.meta
    rows = np.flatnonzero(poses.track_id == track)
    frames = frame_of_row(poses)[rows]
    reach = max(round(_REACH_S * meta.fps / meta.frame_stride), 1)
    before = np.maximum(np.arange(len(rows)) - reach, 0)
    after = np.minimum(np.arange(len(rows)) + reach, len(rows) - 1)
    shown = np.array([meta.pixel_ratio, 1], np.float32)

    moved = np.full(len(rows), np.nan)
    for part in (BODY, FACE, LEFT_HAND, RIGHT_HAND):
        points = poses.keypoints[rows, part] * shown
        is_seen = poses.scores[rows, part] > CONFIDENT
        counts = is_seen[before] & is_seen[after]
        distances = np.linalg.norm(points[after] - points[before], axis=-1)
        moved = np.fmax(moved, _ratio((distances * counts).sum(axis=1), counts.sum(axis=1)))

    times = poses.times[frames]
    sizes = sizes_of(poses.boxes[rows] * np.tile(shown, 2))
    by_frame = np.full(len(poses), np.nan)
    by_frame[frames] = _ratio(moved / sizes, times[after] - times[before])
    return by_frame


def _ratio(amounts: NDArray[np.float64], units: NDArray[np.float64]) -> NDArray[np.float64]:
    return amounts / np.where(units > 0, units, np.nan)


def _usual(lengths: NDArray[np.float64]) -> float:
    return round(float(np.median(lengths)), 1) if len(lengths) else 0.0

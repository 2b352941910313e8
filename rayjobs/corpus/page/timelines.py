"""Each listed video's timeline: from its file's note, else from a cache, else by reading its poses."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from rayjobs.console import with_progress
from rayjobs.dataset import layout
from rayjobs.dataset.formats.archive import read_note
from rayjobs.dataset.loading import data_path, read_result
from rayjobs.dataset.presence import ALL, NONE, PRESENCE_KEY, Lane, Presence, levels_of, presence_of
from rayjobs.errors import RayjobsError
from rayjobs.storage.records import convert, read_record, write_record
from rayjobs.storage.retries import briefly
from rayjobs.video.draw import TRACK_COLOURS

_Cached = dict[str, tuple[tuple[int, int], Presence]]
"""By id, each with its file's size and time of change."""


class DrawnLane(NamedTuple):
    label: str
    kind: str  # its class in the style sheet
    outline: str  # an SVG path, with a unit across for each step, and one up for each level


def read_presences(dataset: Path, video_ids: Sequence[str]) -> dict[str, Presence]:
    """Without those whose results can't be read. The cache keeps only these videos, so it stays small."""
    cache_path = layout.state_folder(dataset) / f"{PRESENCE_KEY}.json"
    old = _read_cache(cache_path)
    new: _Cached = {}
    presences = {}
    for video_id in with_progress(video_ids, "traced", "videos"):
        with suppress(RayjobsError, OSError), briefly():
            path = data_path(dataset, video_id)
            presence = convert(read_note(path).get(PRESENCE_KEY), Presence)
            if presence is None:
                status = path.stat()
                stamp = status.st_size, status.st_mtime_ns
                old_stamp, presence = old.get(video_id, (None, None))
                if presence is None or old_stamp != stamp:
                    poses = read_result(path)
                    if not len(poses):
                        continue
                    presence = presence_of(poses)
                new[video_id] = stamp, presence
            presences[video_id] = presence
    if new != old:
        videos = [(video_id, stamp, asdict(presence)) for video_id, (stamp, presence) in new.items()]
        with suppress(RayjobsError, OSError), briefly():  # Somebody else's corpus may be read-only.
            write_record(cache_path, {"videos": videos})
    return presences


def _read_cache(path: Path) -> _Cached:
    try:
        record = read_record(path, dict[str, object], "it is made anew") or {}
    except PermissionError:
        return {}
    videos = convert(record.get("videos"), list[tuple[object, tuple[int, int], Presence]]) or []
    return {str(video_id): (stamp, presence) for video_id, stamp, presence in videos}


def lanes_of(presence: Presence) -> list[DrawnLane]:
    lanes = [] if presence.cuts is None else [DrawnLane("shots", "shots", _shots(presence.cuts))]
    for track, lane in presence.tracks:
        lanes.append(DrawnLane(f"track {track}", f"t{track % len(TRACK_COLOURS)}", _outline(lane)))
    if presence.other_count:
        lanes.append(DrawnLane(f"{presence.other_count:,} more", "others", _outline(presence.others)))
        lanes.append(DrawnLane("new track", "marks", _outline(presence.new_tracks)))
    parts = {"left hand": presence.left_hand, "right hand": presence.right_hand, "face": presence.face}
    return lanes + [DrawnLane(label, "part", _outline(lane)) for label, lane in parts.items()]


def _outline(lane: Lane) -> str:
    runs = ((level, len(list(run))) for level, run in groupby(levels_of(lane)))
    return f"M0 {ALL}" + "".join(f"V{ALL - level}h{length}" for level, length in runs) + f"V{ALL}"


def _shots(cuts: Lane) -> str:
    """A bar for each shot, with a gap before the next."""
    levels = levels_of(cuts)
    starts = [0, *(step for step, level in enumerate(levels) if level != NONE and step)]
    ends = [*(start - 0.6 for start in starts[1:]), len(levels)]
    return "".join(f"M{start} 0H{end:g}V{ALL}H{start}z" for start, end in zip(starts, ends, strict=True))

"""When a video shows whom and what, in a hundred steps. It is kept with the poses, for the report."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.formats.frames import Links, PoseFrames
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.poses import Poses, frames_of, times_of
from rayjobs.people import CONFIDENT, FACE, LEFT_HAND, RIGHT_HAND
from rayjobs.storage.records import Amount, Count

PRESENCE_KEY = "presence_1"
"""Names it in a result's note. Change it whenever Presence changes its meaning."""
STEPS = 100
NONE, SOME, MOST, ALL = range(4)
"""How many of a step's frames show something."""
_OWN_LANES = 4
_PARTS = (LEFT_HAND, RIGHT_HAND, FACE)

Lane = Annotated[str, msgspec.Meta(pattern=f"^[0-9a-f]{{1,{STEPS // 2}}}$")]
"""A level for each step, as the digits of a number in base 4, which is written in hex. See `levels_of`."""


@dataclass(frozen=True)
class Presence:
    start_s: Amount  # in the source video
    end_s: Amount
    cuts: Lane | None  # None where they were not looked for
    tracks: list[tuple[Count, Lane]]  # those with the most frames, by id
    other_count: Count
    others: Lane  # where any of the other tracks is
    new_tracks: Lane  # where one begins, after the first frame
    left_hand: Lane  # anybody's, as in `stats`
    right_hand: Lane
    face: Lane


def levels_of(lane: Lane) -> list[int]:
    number = int(lane, 16)
    return [number >> 2 * step & 3 for step in reversed(range(STEPS))]


def _lane(levels: NDArray[np.int_]) -> Lane:
    return f"{int(''.join(map(str, levels.tolist())), 4):x}"


class PresenceMeter:
    """It keeps a few bytes for each frame, so a long video's poses can be streamed through it."""

    def __init__(self, meta: Meta, times: NDArray[np.float64] | None) -> None:
        self._meta = meta
        self._times = times
        self._numbers: list[NDArray[np.int32]] = []
        self._counts: list[NDArray[np.int64]] = []
        self._parts: list[NDArray[np.bool_]] = []  # (people, _PARTS)

    def add(self, frames: PoseFrames) -> None:
        scores = np.clip(frames.people.scores, 0, 1)
        self._numbers.append(frames.frame_index)
        self._counts.append(np.diff(frames.person_offsets))
        self._parts.append(np.column_stack([scores[:, part].mean(axis=1) > CONFIDENT for part in _PARTS]))

    def summary(self, links: Links) -> Presence:
        numbers = np.concatenate(self._numbers)
        times = times_of(self._meta, numbers) if self._times is None else self._times
        last_s = times[-1] - times[-2] if len(times) > 1 else 1 / self._meta.fps
        steps = _Steps(times, times[-1] + last_s)
        frame_of_row = np.repeat(np.arange(len(numbers)), np.concatenate(self._counts))
        left_hand, right_hand, face = np.concatenate(self._parts).T

        ids, first_rows, lengths = np.unique(links.track_id, return_index=True, return_counts=True)
        longest = np.sort(ids[np.argsort(-lengths, kind="stable")[:_OWN_LANES]])
        beginnings = frame_of_row[first_rows]
        return Presence(
            start_s=max(0.0, round(float(times[0]), 3)),
            end_s=max(0.0, round(float(times[-1] + last_s), 3)),
            cuts=None if links.cuts is None else steps.marks(np.searchsorted(numbers, links.cuts)),
            tracks=[(int(one), steps.shares(frame_of_row[links.track_id == one])) for one in longest],
            other_count=len(ids) - len(longest),
            others=steps.shares(frame_of_row[~np.isin(links.track_id, longest)]),
            new_tracks=steps.marks(beginnings[beginnings > 0]),
            left_hand=steps.shares(frame_of_row[left_hand]),
            right_hand=steps.shares(frame_of_row[right_hand]),
            face=steps.shares(frame_of_row[face]),
        )


class _Steps:
    """Even steps of time. Each has the frames from the one shown at its start, so none is left out."""

    def __init__(self, times: NDArray[np.float64], end_s: float) -> None:
        starts_s = np.linspace(times[0], end_s, STEPS, endpoint=False)
        self._frame_count = len(times)
        self._firsts = np.searchsorted(times, starts_s + 1e-9, side="right") - 1
        self._firsts[0] = 0  # Times may repeat.
        self._stops = np.maximum(np.append(self._firsts[1:], len(times)), self._firsts + 1)

    def shares(self, positions: NDArray[np.intp]) -> Lane:
        """For each step, how many of its frames are among these."""
        is_among = np.bincount(positions, minlength=self._frame_count) > 0
        before = np.append(0, np.cumsum(is_among))
        seen = before[self._stops] - before[self._firsts]
        frames = self._stops - self._firsts
        return _lane(np.select([seen == frames, 2 * seen > frames, seen > 0], [ALL, MOST, SOME], NONE))

    def marks(self, positions: NDArray[np.intp]) -> Lane:
        """The first step of each of these frames."""
        steps = np.searchsorted(self._stops, positions, side="right")
        return _lane(np.where(np.isin(np.arange(STEPS), steps), ALL, NONE))


def presence_of(poses: Poses) -> Presence:
    meter = PresenceMeter(poses.meta, poses.stored_times)
    meter.add(frames_of(poses))
    return meter.summary(Links(poses.track_id, poses.stored_cuts))

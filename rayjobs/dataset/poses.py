"""A video's poses, as `rayjobs.load` gives them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.formats.frames import PoseFrames, select
from rayjobs.dataset.formats.meta import Meta
from rayjobs.people import PARTS, POINT_COUNT, Floats, People, Signatures
from rayjobs.settings import suggestion
from rayjobs.video.timeline import Timeline

Part = Literal["body", "feet", "face", "left_hand", "right_hand"]
_ROUNDED_S = 0.002  # Matroska keeps times in milliseconds.


@dataclass(frozen=True, eq=False)
class Frame(People):
    """The P people of one frame. Each named part is (P, points, 3): x, y and score."""

    index: int  # from 1
    track_id: NDArray[np.int32]  # (P,)
    video_size: tuple[int, int] | None = None

    @property
    def body(self) -> Floats:
        return _with_scores(self, "body")

    @property
    def feet(self) -> Floats:
        return _with_scores(self, "feet")

    @property
    def face(self) -> Floats:
        return _with_scores(self, "face")

    @property
    def left_hand(self) -> Floats:
        return _with_scores(self, "left_hand")

    @property
    def right_hand(self) -> Floats:
        return _with_scores(self, "right_hand")


@dataclass(frozen=True, eq=False, repr=False)
class Poses:
    """F frames and the P people in them, summed over frames. The arrays are the native format's."""

    meta: Meta
    frame_index: NDArray[np.int32]  # (F,)
    person_offsets: NDArray[np.int64]  # (F + 1,)
    keypoints: Floats  # (P, 133, 2)
    scores: Floats  # (P, 133)
    boxes: Floats  # (P, 4)
    box_scores: Floats  # (P,)
    track_id: NDArray[np.int32]  # (P,)
    stored_times: NDArray[np.float64] | None = None  # (F,), where the frames are the source's own
    stored_cuts: NDArray[np.int32] | None = None  # None where they were not looked for
    signatures: Signatures | None = None  # (P, 7, 3)

    def __repr__(self) -> str:
        return f"<Poses of {self.meta.video_id!r}: {len(self)} frames, {len(self.tracks)} tracks>"

    def __len__(self) -> int:
        return len(self.frame_index)

    def __iter__(self) -> Iterator[Frame]:
        return map(self._frame_at, range(len(self)))

    def frame(self, index: int) -> Frame:
        """The people of the frame with this number. Frames count from 1."""
        position = int(np.searchsorted(self.frame_index, index))
        if position == len(self) or self.frame_index[position] != index:
            kept = self.meta.kept_frames
            raise KeyError(f"no frame {index}: frames run from 1 to {kept[-1]} in steps of {kept.step}")
        return self._frame_at(position)

    @property
    def times(self) -> NDArray[np.float64]:
        """(F,): when the source video shows each frame, in seconds. A clip's begin at its start."""
        return times_of(self.meta, self.frame_index) if self.stored_times is None else self.stored_times

    @property
    def cuts(self) -> list[int]:
        """The number of the first frame of each shot after the first. Older results have none."""
        return [] if self.stored_cuts is None else list(self.stored_cuts.tolist())

    @property
    def has_variable_rate(self) -> bool:
        """Whether its frames are the source's own, and do not come at even steps."""
        return self.stored_times is not None and is_uneven(self.stored_times, self.meta)

    @property
    def tracks(self) -> list[int]:
        """The tracks' ids, the dominant one first: the most picture covered, summed over the frames."""
        ids, rows = np.unique(self.track_id, return_inverse=True)
        areas = np.prod(np.maximum(self.boxes[:, 2:] - self.boxes[:, :2], 1), axis=1)
        return [int(id_) for id_ in ids[np.argsort(-np.bincount(rows, areas), kind="stable")]]

    def track(self, track_id: int | None = None, part: Part | None = None) -> Floats:
        """One person as (F, 133, 3), or one part's points: x, y and score, all 0 where they are absent.

        Without an id, the dominant track; in a video with nobody in it, that is all zeros.
        """
        if track_id is None:
            track_id = next(iter(self.tracks), None)
        elif track_id not in self.track_id:
            raise KeyError(f"no track {track_id}: the ids are in `tracks`")
        rows = np.flatnonzero(self.track_id == track_id)
        points = _with_scores(select(frames_of(self).people, rows), part)
        track = np.zeros((len(self), *points.shape[1:]), np.float32)
        track[np.searchsorted(self.person_offsets, rows, side="right") - 1] = points
        return track

    def _frame_at(self, position: int) -> Frame:
        rows = slice(*self.person_offsets[position : position + 2])
        arrays = self.keypoints[rows], self.scores[rows], self.boxes[rows], self.box_scores[rows]
        return Frame(
            *arrays, int(self.frame_index[position]), self.track_id[rows], (self.meta.width, self.meta.height)
        )


def times_of(meta: Meta, frame_index: NDArray[np.int32]) -> NDArray[np.float64]:
    """At a fixed rate."""
    whole, clip = Timeline(meta.fps), meta.clip
    return (whole.clipped(clip.start_s, clip.end_s) if clip else whole).times_of(frame_index)


def is_uneven(times: NDArray[np.float64], meta: Meta) -> bool:
    even = times[:1] + np.arange(len(times)) * meta.frame_stride / meta.fps
    return not np.allclose(times, even, rtol=0, atol=_ROUNDED_S)


def duration_s(meta: Meta, times: NDArray[np.float64] | None) -> float:
    """At a variable rate, the last frame is taken to last as long as the one before it."""
    if times is None or len(times) < 2 or not is_uneven(times, meta):
        return meta.total_frames / meta.fps
    return float(2 * times[-1] - times[-2] - times[0])


def poses_of(
    meta: Meta,
    frames: PoseFrames,
    track_id: NDArray[np.int32],
    times: NDArray[np.float64] | None = None,
    cuts: NDArray[np.int32] | None = None,
) -> Poses:
    """Of the `cuts`, it keeps those that lie between these frames."""
    if cuts is not None and len(cuts) and len(frames):
        cuts = cuts[(cuts > frames.frame_index[0]) & (cuts <= frames.frame_index[-1])]
    people = frames.people
    arrays = people.keypoints, people.scores, people.boxes, people.box_scores
    return Poses(
        meta, frames.frame_index, frames.person_offsets, *arrays, track_id, times, cuts, frames.signatures
    )


def frames_of(poses: Poses) -> PoseFrames:
    people = People(poses.keypoints, poses.scores, poses.boxes, poses.box_scores)
    return PoseFrames(poses.frame_index, poses.person_offsets, people, poses.signatures)


def frame_of_row(poses: Poses) -> NDArray[np.intp]:
    """The position of each row's frame, from 0."""
    return np.repeat(np.arange(len(poses)), np.diff(poses.person_offsets))


def rows_as_frames(
    poses: Poses, positions: slice, offsets: NDArray[np.int64], rows: slice | NDArray[np.intp]
) -> PoseFrames:
    """Some of its frames, with some of their people."""
    signatures = None if poses.signatures is None else poses.signatures[rows]
    return PoseFrames(
        poses.frame_index[positions], offsets, select(frames_of(poses).people, rows), signatures
    )


def _with_scores(people: People, part: Part | None) -> Floats:
    if part is not None and part not in PARTS:
        raise KeyError(f"no part '{part}'{suggestion(part, PARTS)}")
    points = PARTS[part] if part else slice(POINT_COUNT)
    return np.concatenate([people.keypoints[:, points], people.scores[:, points, None]], axis=-1)

"""A video's poses, as `rayjobs.load` gives them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rayjobs.console import counted
from rayjobs.dataset.formats.frames import PoseFrames, select
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.source import backgrounds
from rayjobs.people import PARTS, POINT_COUNT, Floats, People, Signatures, with_scores
from rayjobs.settings import suggestion
from rayjobs.video import previews
from rayjobs.video.timeline import Timeline

Part = Literal["body", "feet", "face", "left_hand", "right_hand"]
_ROUNDED_S = 0.002  # Matroska keeps times in milliseconds.
_PREVIEWED_FRAMES = 6


@dataclass(frozen=True, eq=False, repr=False)
class Frame(People):
    """The people of one frame of a video. It has all that `People` has, such as `left_hand`.

    In a notebook it shows itself as a picture: on its video's frame if that can be read, and else on black.

    Attributes:
        index: The frame's number. Frames count from 1.
        track_id: (people,) int32: each person's track.
        video_size: The video's width and height.
        meta: The `Meta` of the video's poses.

    Example:
        >>> frame = rayjobs.load("dataset/walk").frame(1)
        >>> frame
        <Frame 1 of 'walk': 1 person, track 0>
        >>> frame.right_hand.shape
        (1, 21, 3)
    """

    index: int
    track_id: NDArray[np.int32]
    video_size: tuple[int, int] | None = None
    meta: Meta | None = None

    def __repr__(self) -> str:
        video = f" of {self.meta.video_id!r}" if self.meta else ""
        tracks = ", ".join(map(str, self.track_id))
        if len(self) > 1:
            who = f"{len(self)} people, tracks {tracks}"
        else:
            who = f"1 person, track {tracks}" if len(self) else "nobody"
        return f"<Frame {self.index}{video}: {who}>"

    def _repr_png_(self) -> bytes | None:
        meta = self.meta
        return previews.png_of(lambda: _pictures([self], meta, previews.LONG_SIDE)[0]) if meta else None


@dataclass(frozen=True, eq=False, repr=False)
class Poses:
    """A video's poses, as `load` and `Estimator.video` give them.

    `len` gives the number of frames, and a loop gives each `Frame`. In a notebook it shows a few of its
    frames. Its arrays are those of the native format, with F frames and P people summed over the frames.

    Attributes:
        meta: A `Meta`, which describes the video and how its poses were made.
        frame_index: (F,) int32: each frame's number, from 1.
        person_offsets: (F + 1,) int64: where each frame's rows begin in the arrays below.
        keypoints: (P, 133, 2) float32: x and y, in pixels of the upright video.
        scores: (P, 133) float32: the model's confidence, or 0 for a point that it did not give.
        boxes: (P, 4) float32: left, top, right and bottom.
        box_scores: (P,) float32: the detector's confidence.
        track_id: (P,) int32: each person's track, from 0 in order of appearance.
        signatures: (P, 7, 3) uint8: the colours by which people are recognised. None in older results.

    Example:
        >>> poses = rayjobs.load("dataset/walk")
        >>> poses
        <Poses of 'walk': 12 frames of 270x480 at 24 fps, 1 track, 0 cuts>
        >>> [len(frame) for frame in poses][:3]
        [1, 1, 1]
    """

    meta: Meta
    frame_index: NDArray[np.int32]
    person_offsets: NDArray[np.int64]
    keypoints: Floats
    scores: Floats
    boxes: Floats
    box_scores: Floats
    track_id: NDArray[np.int32]
    stored_times: NDArray[np.float64] | None = None  # (F,), where the frames are the source's own
    stored_cuts: NDArray[np.int32] | None = None  # None where they were not looked for
    signatures: Signatures | None = None
    stored_transitions: NDArray[np.int32] | None = None  # as `Links` has them

    def __repr__(self) -> str:
        meta = self.meta
        rate = meta.fps / meta.frame_stride
        parts = [f"{counted(len(self), 'frame')} of {meta.width}x{meta.height} at {rate:.4g} fps"]
        parts.append(counted(len(self.tracks), "track"))
        if self.stored_cuts is not None:
            parts.append(counted(len(self.cuts), "cut"))
        return f"<Poses of {meta.video_id!r}: {', '.join(parts)}>"

    def _repr_png_(self) -> bytes | None:
        def sheet() -> previews.Image:
            places = previews.spread(len(self), _PREVIEWED_FRAMES)
            frames = [self._frame_at(place) for place in places]
            captions = [f"frame {self.frame_index[place]}, {self.times[place]:.1f} s" for place in places]
            pictures = _pictures(frames, self.meta, previews.TILE_SIDE)
            return previews.sheet(list(zip(pictures, captions, strict=True)))

        return previews.png_of(sheet) if len(self) else None

    def __len__(self) -> int:
        return len(self.frame_index)

    def __iter__(self) -> Iterator[Frame]:
        return map(self._frame_at, range(len(self)))

    def frame(self, index: int) -> Frame:
        """Give the people of one frame.

        Args:
            index: The frame's number. Frames count from 1.

        Returns:
            A `Frame`.

        Raises:
            KeyError: There is no frame with that number.

        Example:
            >>> poses.frame(12).body.shape
            (1, 17, 3)
        """
        position = int(np.searchsorted(self.frame_index, index))
        if position == len(self) or self.frame_index[position] != index:
            kept = self.meta.kept_frames
            raise KeyError(f"no frame {index}: frames run from 1 to {kept[-1]} in steps of {kept.step}")
        return self._frame_at(position)

    @property
    def times(self) -> NDArray[np.float64]:
        """When the source video shows each frame, in seconds, as (frames,) float64.

        A clip's times begin at its start, not at 0.

        Example:
            >>> poses.times[[0, 6]]
            array([0.  , 0.25])
        """
        return times_of(self.meta, self.frame_index) if self.stored_times is None else self.stored_times

    @property
    def cuts(self) -> list[int]:
        """The number of the first frame of each new shot, as a list. Older results have no cuts.

        Example:
            >>> starts = [1, *poses.cuts]  # of all the shots
            >>> starts
            [1]
        """
        return [] if self.stored_cuts is None else list(self.stored_cuts.tolist())

    @property
    def has_variable_rate(self) -> bool:
        """Whether its frames come at uneven steps, as they can under `fps="source"`. Go by `times` then.

        Example:
            >>> poses.has_variable_rate
            False
        """
        return self.stored_times is not None and is_uneven(self.stored_times, self.meta)

    @property
    def tracks(self) -> list[int]:
        """The tracks' ids, as a list with the dominant one first.

        The dominant track is the one whose boxes cover the most picture, summed over the frames.

        Example:
            >>> poses.tracks
            [0]
        """
        ids, rows = np.unique(self.track_id, return_inverse=True)
        areas = np.prod(np.maximum(self.boxes[:, 2:] - self.boxes[:, :2], 1), axis=1)
        return [int(id_) for id_ in ids[np.argsort(-np.bincount(rows, areas), kind="stable")]]

    def track(self, track_id: int | None = None, part: Part | None = None) -> Floats:
        """Give one person in every frame.

        Args:
            track_id: One of `tracks`. By default it is the dominant one.
            part: "body", "feet", "face", "left_hand" or "right_hand". By default it is all 133 points.

        Returns:
            (frames, points, 3) float32: x, y and score. A frame is all zeros where the person is absent, and
            so is every frame of a video with nobody in it.

        Raises:
            KeyError: There is no such track or part.

        Example:
            >>> hand = poses.track(poses.tracks[0], "right_hand")
            >>> seen = hand[..., 2] > 0.3
            >>> hand.shape, seen.shape
            ((12, 21, 3), (12, 21))
        """
        if track_id is None:
            track_id = next(iter(self.tracks), None)
        elif track_id not in self.track_id:
            raise KeyError(f"no track {track_id}: the ids are in `tracks`")
        rows = np.flatnonzero(self.track_id == track_id)
        points = _part_of(select(frames_of(self).people, rows), part)
        track = np.zeros((len(self), *points.shape[1:]), np.float32)
        track[np.searchsorted(self.person_offsets, rows, side="right") - 1] = points
        return track

    def _frame_at(self, position: int) -> Frame:
        rows = slice(*self.person_offsets[position : position + 2])
        arrays = self.keypoints[rows], self.scores[rows], self.boxes[rows], self.box_scores[rows]
        size = self.meta.width, self.meta.height
        return Frame(*arrays, int(self.frame_index[position]), self.track_id[rows], size, self.meta)


def _pictures(frames: list[Frame], meta: Meta, long_side: int) -> list[previews.Image]:
    size = meta.width, meta.height
    shown = previews.fitted(size, long_side, meta.pixel_ratio)
    found = backgrounds(meta, [frame.index for frame in frames], shown)
    return [
        previews.skeletons(frame, size, found.get(frame.index, previews.black(shown)), frame.track_id)
        for frame in frames
    ]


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
    transitions: NDArray[np.int32] | None = None,
) -> Poses:
    """Of the `cuts`, it keeps those that lie between these frames."""
    if cuts is not None and len(cuts) and len(frames):
        cuts = cuts[(cuts > frames.frame_index[0]) & (cuts <= frames.frame_index[-1])]
    people = frames.people
    arrays = people.keypoints, people.scores, people.boxes, people.box_scores
    optional = times, cuts, frames.signatures, transitions
    return Poses(meta, frames.frame_index, frames.person_offsets, *arrays, track_id, *optional)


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


def _part_of(people: People, part: Part | None) -> Floats:
    if part is not None and part not in PARTS:
        raise KeyError(f"no part '{part}'{suggestion(part, PARTS)}")
    return with_scores(people, PARTS[part] if part else slice(POINT_COUNT))

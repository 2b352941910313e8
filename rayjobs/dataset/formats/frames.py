"""The people of consecutive frames, in flat arrays: a segment's work, and the unit that writers stream."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.formats.archive import BadResult, open_archive
from rayjobs.people import POINT_COUNT, SIGNATURE_PARTS, People, Signatures
from rayjobs.pose.cuts import THUMBNAIL_SHAPE, Thumbnails
from rayjobs.storage.retries import retried
from rayjobs.storage.writing import atomic_writer

SEGMENT_VERSION = 2
SIGNATURE_SHAPE = (len(SIGNATURE_PARTS), 3)
PERSON_SHAPES = {"keypoints": (POINT_COUNT, 2), "scores": (POINT_COUNT,), "boxes": (4,), "box_scores": ()}
_OPTIONAL = ("signatures", "thumbnails")  # Version 1 has neither.


@dataclass(frozen=True, eq=False)
class PoseFrames:
    frame_index: NDArray[np.int32]  # (F,), from 1
    person_offsets: NDArray[np.int64]  # (F + 1,): frame i's people are rows offsets[i]:offsets[i + 1]
    people: People
    signatures: Signatures | None = None
    thumbnails: Thumbnails | None = None  # from which the cuts are found; a result does not keep them

    @staticmethod
    def from_frames(frames: Iterable[tuple[int, People]]) -> "PoseFrames":
        pairs = list(frames)
        return PoseFrames(
            np.array([index for index, _ in pairs], np.int32),
            np.cumsum([0, *(len(people) for _, people in pairs)], dtype=np.int64),
            People.concatenate([people for _, people in pairs]),
        )

    def __len__(self) -> int:
        return len(self.frame_index)

    def __iter__(self) -> Iterator[tuple[int, People]]:
        offsets = self.person_offsets.tolist()
        for position, index in enumerate(self.frame_index.tolist()):
            yield index, select(self.people, slice(offsets[position], offsets[position + 1]))

    def problem(self) -> str | None:
        """Why these arrays do not fit together, if they don't."""
        index, offsets = self.frame_index, self.person_offsets
        if index.ndim != 1 or index.dtype != np.int32:
            return "'frame_index' is not a list of int32"
        if offsets.shape != (len(index) + 1,) or offsets.dtype != np.int64:
            return f"'person_offsets' should be {len(index) + 1} values of int64, for {len(index)} frames"
        if (len(index) and index.item(0) < 1) or np.count_nonzero(index[1:] <= index[:-1]):
            return "the frame numbers do not rise from 1"
        if offsets.item(0) != 0 or np.count_nonzero(offsets[1:] < offsets[:-1]):
            return "'person_offsets' does not rise from 0"
        count = offsets.item(-1)
        for name, shape in PERSON_SHAPES.items():
            array, wanted = getattr(self.people, name), (count, *shape)
            if array.shape != wanted or array.dtype != np.float32:
                return f"'{name}' is {array.shape} {array.dtype}, not {wanted} float32"
        for name, wanted in (
            ("signatures", (count, *SIGNATURE_SHAPE)),
            ("thumbnails", (len(index), *THUMBNAIL_SHAPE)),
        ):
            array = getattr(self, name)
            if array is not None and (array.shape != wanted or array.dtype != np.uint8):
                return f"'{name}' is {array.shape} {array.dtype}, not {wanted} uint8"
        return None

    def non_finite_array(self) -> str | None:
        return next(
            (name for name in PERSON_SHAPES if not np.isfinite(getattr(self.people, name)).all()), None
        )

    @retried
    def save(self, path: Path) -> None:
        with atomic_writer(path) as file:
            np.savez(
                file,
                segment_version=np.int32(SEGMENT_VERSION),
                frame_index=self.frame_index,
                person_offsets=self.person_offsets,
                **{name: getattr(self.people, name) for name in PERSON_SHAPES},
                **{name: getattr(self, name) for name in _OPTIONAL if getattr(self, name) is not None},
            )

    @staticmethod
    @retried
    def read(path: Path) -> "PoseFrames":
        """A saved segment. Raises BadResult if it is missing, damaged or of another version."""
        with open_archive(path) as archive:
            if (version := archive.number("segment_version")) not in (1, SEGMENT_VERSION):
                raise BadResult(path, f"a segment of version {version:g}, which this rayjobs cannot read")
            people = People(*(archive.array(name) for name in PERSON_SHAPES))
            optional = (archive.array(name) if name in archive.names else None for name in _OPTIONAL)
            return PoseFrames(
                archive.array("frame_index"), archive.array("person_offsets"), people, *optional
            )


class Links(NamedTuple):
    """Of a whole video."""

    track_id: NDArray[np.int32]  # (P,)
    cuts: NDArray[np.int32] | None  # the first frame number of each new shot, if they were looked for
    transitions: NDArray[np.int32] | None = (
        None  # (T, 2): each dissolve's or fade's first frame, and the next
    )


Finish = Callable[[], tuple[Links, dict[str, Any]]]
"""Once all of a video's frames are written, it gives their links and the result's note."""


def select(people: People, rows: slice | NDArray[np.intp]) -> People:
    return People(people.keypoints[rows], people.scores[rows], people.boxes[rows], people.box_scores[rows])

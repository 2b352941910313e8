"""The people of consecutive frames, in flat arrays: a segment's work, and the unit that writers stream."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.archive import BadResult, open_archive
from rayjobs.files import atomic_writer
from rayjobs.people import People
from rayjobs.skeleton import POINT_COUNT

SEGMENT_VERSION = 1
PERSON_SHAPES = {"keypoints": (POINT_COUNT, 2), "scores": (POINT_COUNT,), "boxes": (4,), "box_scores": ()}


@dataclass(frozen=True, eq=False)
class PoseFrames:
    frame_index: NDArray[np.int32]  # (F,), from 1
    person_offsets: NDArray[np.int64]  # (F + 1,): frame i's people are rows offsets[i]:offsets[i + 1]
    people: People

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

    def save(self, path: Path) -> None:
        with atomic_writer(path) as file:
            np.savez(
                file,
                segment_version=np.int32(SEGMENT_VERSION),
                frame_index=self.frame_index,
                person_offsets=self.person_offsets,
                **{name: getattr(self.people, name) for name in PERSON_SHAPES},
            )

    @staticmethod
    def read(path: Path) -> "PoseFrames":
        """A saved segment. Raises BadResult if it is missing, damaged or of another version."""
        with open_archive(path) as archive:
            if (version := archive.number("segment_version")) != SEGMENT_VERSION:
                raise BadResult(path, f"a segment of version {version:g}, which this rayjobs cannot read")
            people = People(*(archive.array(name) for name in PERSON_SHAPES))
            return PoseFrames(archive.array("frame_index"), archive.array("person_offsets"), people)


def select(people: People, rows: slice | NDArray[np.intp]) -> People:
    return People(people.keypoints[rows], people.scores[rows], people.boxes[rows], people.box_scores[rows])

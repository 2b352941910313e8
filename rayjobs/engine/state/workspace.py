"""A video's finished segments, kept until its result is whole, so that no run repeats them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rayjobs.dataset.layout import POSES, state_folder
from rayjobs.storage.reading import names_in
from rayjobs.storage.writing import discard, make_folder, rename


class Span(NamedTuple):
    """The frames numbered start <= k < stop. A span without a stop reached the video's end."""

    start: int
    stop: int | None


@dataclass(frozen=True)
class Workspace:
    dataset: Path
    video_id: str
    stamp: str = ""  # of the source file and the settings: segments with another don't count

    @property
    def folder(self) -> Path:
        return _root(self.dataset) / self.video_id

    def segment_path(self, span: Span) -> Path:
        return self.folder / f"{self.stamp}.{span.start}-{span.stop or 'end'}"

    def finished(self) -> list[Span]:
        """The segments that earlier holders have done."""
        pattern = re.compile(rf"{self.stamp}\.(\d+)-(?:(\d+)|end)(\.npz)?")
        spans = set()
        for match in filter(None, map(pattern.fullmatch, names_in(self.folder))):
            span = Span(int(match[1]), int(match[2]) if match[2] else None)
            if match[3]:
                self._move_into_folder(self.folder / match[0], span)
            spans.add(span)
        return list(spans)

    def _move_into_folder(self, file: Path, span: Span) -> None:
        """In version 1 of this state, a segment of poses was a bare file."""
        make_folder(self.segment_path(span))
        rename(file, self.segment_path(span) / POSES)

    def remove(self) -> None:
        discard(self.folder)


def workspaces(dataset: Path) -> list[Workspace]:
    return [Workspace(dataset, name) for name in names_in(_root(dataset))]


def _root(dataset: Path) -> Path:
    return state_folder(dataset) / "work"

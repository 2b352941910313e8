"""A video's finished segments, kept until its result is whole, so that no run repeats them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rayjobs.dataset.layout import state_folder
from rayjobs.storage.reading import names_in
from rayjobs.storage.writing import discard, make_folder


class Span(NamedTuple):
    """The frames numbered start <= k < stop. A span without a stop reached the video's end."""

    start: int
    stop: int | None


@dataclass(frozen=True)
class Workspace:
    dataset: Path
    video_id: str
    stamp: str = ""  # of the source file and the settings: segments with another don't count
    suffix: str = ""

    @property
    def folder(self) -> Path:
        return _root(self.dataset) / self.video_id

    def segment_path(self, span: Span) -> Path:
        return self.folder / f"{self.stamp}.{span.start}-{span.stop or 'end'}{self.suffix}"

    def finished(self) -> list[Span]:
        """The segments that earlier holders have done."""
        pattern = re.compile(rf"{self.stamp}\.(\d+)-(?:(\d+)|end){re.escape(self.suffix)}")
        matches = map(pattern.fullmatch, names_in(self.folder))
        return [Span(int(match[1]), int(match[2]) if match[2] else None) for match in matches if match]

    def create(self) -> None:
        make_folder(self.folder)

    def remove(self) -> None:
        discard(self.folder)


def workspaces(dataset: Path) -> list[Workspace]:
    return [Workspace(dataset, name) for name in names_in(_root(dataset))]


def _root(dataset: Path) -> Path:
    return state_folder(dataset) / "work"

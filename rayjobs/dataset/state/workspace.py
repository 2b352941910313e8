"""A video's finished segments, kept until its result is whole, so that no run repeats them."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rayjobs.dataset.layout import state_folder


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

    def open(self) -> list[Span]:
        """Take over from any earlier holder, and give the segments that are done."""
        self.folder.mkdir(parents=True, exist_ok=True)
        pattern = re.compile(rf"{self.stamp}\.(\d+)-(?:(\d+)|end){re.escape(self.suffix)}")
        matches = (pattern.fullmatch(path.name) for path in self.folder.iterdir())
        return [Span(int(match[1]), int(match[2]) if match[2] else None) for match in matches if match]

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def workspaces(dataset: Path) -> Iterator[Workspace]:
    return (Workspace(dataset, folder.name) for folder in _root(dataset).glob("*"))


def _root(dataset: Path) -> Path:
    return state_folder(dataset) / "work"

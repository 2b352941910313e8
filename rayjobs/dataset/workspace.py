"""A video's finished segments, kept until its result is whole, so that no run repeats them."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rayjobs.dataset.layout import result_folder, state_folder
from rayjobs.files import TEMPORARY_SUFFIX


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

    def segment_file(self, span: Span) -> Path:
        return self.folder / f"{self.stamp}.{span.start}-{span.stop or 'end'}.npz"

    def open(self) -> list[Span]:
        """Take over from any earlier holder, and give the segments that are done."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._remove_half_written_result()
        pattern = re.compile(rf"{self.stamp}\.(\d+)-(?:(\d+)|end)\.npz")
        matches = (pattern.fullmatch(path.name) for path in self.folder.iterdir())
        return [Span(int(match[1]), int(match[2]) if match[2] else None) for match in matches if match]

    def remove(self) -> None:
        self._remove_half_written_result()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _remove_half_written_result(self) -> None:
        result = result_folder(self.dataset, self.video_id)
        for folder in (result, result.parent):
            for path in folder.glob(f".*{TEMPORARY_SUFFIX}"):
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
            with suppress(OSError):
                folder.rmdir()  # only if that emptied it


def workspaces(dataset: Path) -> Iterator[Workspace]:
    return (Workspace(dataset, folder.name) for folder in _root(dataset).glob("*"))


def _root(dataset: Path) -> Path:
    return state_folder(dataset) / "work"

"""What a format must provide, for an export that writes a file or a folder for each video."""

from abc import ABC, abstractmethod
from pathlib import Path

from rayjobs.dataset.poses import Poses
from rayjobs.dataset.provenance import MadeFrom
from rayjobs.storage.reading import exists_now
from rayjobs.storage.writing import publish, remove


class Omitted(Exception):
    """Raised by `write` for a file that a video can do without. The message says why it has none."""


class Writer(ABC):
    """A format that is one file a video needs only `suffix` and `write`.

    A video's `place` is its id and the suffix, in the export's folder.
    """

    suffix = ""

    @abstractmethod
    def write(self, poses: Poses, path: Path) -> None:
        """Write and sync a file or a folder. `path` is in an empty folder, and has its final name."""

    def settings(self) -> dict[str, str | None]:
        """The writer's own options that shape its files. One that is None makes no file outdated."""
        return {}

    def is_unaffected(self, names: set[str], video_id: str) -> bool:
        """Whether this video's file is the same, although the settings with these names have changed."""
        return False

    def outlasts_selection(self, made_from: MadeFrom) -> bool:
        """Whether a file that was made so stays when a later run does not select its result."""
        return False

    def part_of(self, poses: Poses) -> Poses:
        """The frames that it writes, among which the person is chosen. Raises VideoError if there is none."""
        return poses

    def check(self) -> None:  # noqa: B027 (optional)
        """Before anything is changed: raise UsageError if the format can't be written here."""

    def refusal(self, poses: Poses, place: Path) -> str | None:
        """Why this video can't be written, if so."""
        return None

    def publish(self, finished: Path, place: Path) -> None:
        publish(finished, place)

    def exists(self, place: Path) -> bool:
        return exists_now(place)

    def remove(self, place: Path) -> None:
        """Only what `write` made, and none of the user's files beside it."""
        remove(place)

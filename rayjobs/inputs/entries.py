"""One video or clip that a run is asked for."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rayjobs.archives.members import archive_of
from rayjobs.dataset.clips import Clip, FrameClip
from rayjobs.dataset.layout import STATE_FOLDER
from rayjobs.errors import UsageError
from rayjobs.inputs.folders import is_there
from rayjobs.storage.reading import is_folder, status_of
from rayjobs.storage.writing import TEMPORARY_SUFFIX

_MAX_ID_BYTES = 255
_RESERVED_IDS = frozenset(("", ".", "..", STATE_FOLDER, "report.html"))


@dataclass(frozen=True, slots=True)
class Entry:
    video_id: str
    path: str | None
    """Absolute. None for an id whose video was not found; a path that was typed is kept even so."""
    line: int
    """From 1. In a folder, the video's place in order of ids."""
    clip: Clip | FrameClip | None = None
    text: str = ""
    fault: str = ""
    """Why its row can't be used."""
    row: Mapping[str, Any] | None = field(default=None, hash=False, compare=False)
    """Its cells by column, for work that may read them."""
    is_poses: bool = False
    """Whether `path` is the video's result in a dataset."""
    cut_to: str = ""
    """The span of the row's clip, if the file holds just that."""
    track: int | None = None
    """The person that its row names, among the tracks of the whole video's result."""

    @property
    def span(self) -> str:
        """As a result records it. Empty for a whole video."""
        return self.clip.span if self.clip else self.cut_to

    @property
    def row_digest(self) -> str | None:
        """Of its text and cells, for work that may read them."""
        if self.row is None:
            return None
        return hashlib.sha256(ascii([self.text, sorted(self.row.items())]).encode()).hexdigest()[:16]

    @property
    def name(self) -> str:
        """As messages give it."""
        is_file = self.path and not (self.clip or self.fault)
        return str(self.path) if is_file else f"{self.video_id} (manifest line {self.line})"


def distinct(manifest: Path, entries: Iterable[Entry], joins_texts: bool = False) -> list[Entry]:
    """Each id once. A clip that is repeated gets all of its texts, and with `joins_texts` so does a video."""

    def error(entry: Entry, cause: str) -> UsageError:
        return UsageError(f"{manifest}{'' if is_folder(manifest) else f', line {entry.line}'}: {cause}")

    by_id: dict[str, Entry] = {}
    for entry in entries:
        if fault := _id_fault(entry.video_id):
            source = f" of {entry.path}" if entry.path else ""
            raise error(
                entry, f"the id {entry.video_id[:60]!r}{source} cannot name an output folder: {fault}"
            )
        earlier = by_id.setdefault(entry.video_id, entry)
        if earlier is entry or (entry.fault and earlier.fault):
            continue
        if (entry.clip, entry.fault) != (earlier.clip, earlier.fault):
            cause = f"the id '{entry.video_id}' is also that of another clip, on line {earlier.line}"
            raise error(entry, f"{cause}; with --columns clip= ids are made from the videos and times")
        if entry.track != earlier.track:
            cause = f"'{entry.video_id}' has another track on line {earlier.line}"
            raise error(entry, f"{cause}; give each person's clip an id of its own")
        if entry.text and earlier.text not in ("", entry.text) and not (entry.span or joins_texts):
            cause = f"'{entry.video_id}' has another text on line {earlier.line}, and there are no times"
            raise error(entry, f"{cause}; put both on one line, or make it a table of clips")
        if entry.text and f"\n{entry.text}\n" not in f"\n{earlier.text}\n":
            by_id[entry.video_id] = earlier = replace(earlier, text=f"{earlier.text}\n{entry.text}".lstrip())
        if entry.path is None or entry.path == earlier.path:
            continue
        if earlier.path is None:
            by_id[entry.video_id] = replace(earlier, path=entry.path)
        elif not _is_same_file(earlier.path, entry.path):
            raise error(
                entry,
                f"two different files have the id '{entry.video_id}': {earlier.path} and {entry.path}. "
                "Rename one; or if they lie in different folders, --recursive puts those into their ids",
            )
    return list(by_id.values())


def _id_fault(video_id: str) -> str | None:
    if video_id.lower() in _RESERVED_IDS or video_id.endswith(TEMPORARY_SUFFIX):
        return "the name is reserved"
    if "/" in video_id:
        return "it has a slash"
    if not video_id.isprintable() and re.search("[\0\ud800-\udc7f\udd00-\udfff]", video_id):
        return "no file can have such a name"
    if len(video_id.encode(errors="surrogateescape")) > _MAX_ID_BYTES:
        return f"it is longer than {_MAX_ID_BYTES} bytes"
    return None


def _is_same_file(first: str, second: str) -> bool:
    if archive_of(first) or archive_of(second):
        return False
    if not is_there(first) and not is_there(second):  # Two names for a deleted source are no conflict.
        return True
    one, other = status_of(first), status_of(second)
    return bool(one and other and os.path.samestat(one, other))

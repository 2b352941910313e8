"""From a manifest, as people write them, to the videos that it names."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rayjobs.console import printable_lines, say
from rayjobs.dataset.clips import Clip
from rayjobs.dataset.layout import STATE_FOLDER
from rayjobs.errors import UsageError
from rayjobs.inputs.columns import Chooser, Chosen, Row, parse_columns
from rayjobs.inputs.folders import (
    SUFFIXES,
    Folder,
    absolute,
    is_source_name,
    is_there,
)
from rayjobs.inputs.lookup import Finder, found_file
from rayjobs.inputs.rows import read_rows
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import exists, is_folder, status_of
from rayjobs.storage.writing import TEMPORARY_SUFFIX

# Up to here, asking for each spelling of each name is cheaper than listing a folder that may be huge.
_FEW_ROWS = 16
_MAX_ID_BYTES = 255
_RESERVED_IDS = frozenset(("", ".", "..", STATE_FOLDER, "report.html"))


@dataclass(frozen=True, slots=True)
class Entry:
    video_id: str
    path: str | None
    """Absolute. None for an id whose video was not found; a path that was typed is kept even so."""
    line: int
    """From 1. In a folder, the video's place in order of ids."""
    clip: Clip | None = None
    text: str = ""
    fault: str = ""
    """Why its row can't be used."""
    row: Mapping[str, Any] | None = field(default=None, hash=False, compare=False)
    """Its cells by column, for work that may read them."""
    is_poses: bool = False
    """Whether `path` is the video's result in a dataset."""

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


def read_manifest(
    path: Path,
    video_dirs: Sequence[Path] = (),
    lines: range | None = None,
    recursive: bool = False,
    *,
    columns: str | Chosen | None = None,
    image_folders: bool = False,
    keep_rows: bool = False,
) -> list[Entry]:
    """The videos and clips of a list, a table, a folder or a single file, each once, in the order given.

    `lines` keeps only those lines, and may then leave nothing. `recursive` takes subfolders too.
    """
    for given in (path, *video_dirs):
        refresh_from_root(given)
    for folder in video_dirs:
        if not is_folder(folder):
            raise UsageError(f"--video-dir {folder}: not a folder")
    finder = Finder(path, video_dirs, recursive, image_folders)
    try:
        entries = distinct(path, _entries(path, finder, lines, parse_columns(columns), keep_rows))
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}") from None
    if not entries and lines is None:
        if is_folder(path):
            hint = "" if recursive else " (subfolders are not searched without --recursive)"
            hint += "" if image_folders else "; --image-folders takes folders of frames"
            raise UsageError(f"{path}: no {' '.join(SUFFIXES)} files here{hint}")
        raise UsageError(f"{path}: names no videos")
    return entries


def entry_of(row: Row, video_id: str, path: str | None) -> Entry:
    """What a row asks for, once its video is known."""
    video_id, clip, fault = row.video_id or video_id, None, row.fault
    if (row.start or row.end) and not fault:
        try:
            clip = Clip.parse(video_id, row.start, row.end)
        except ValueError as error:
            fault = str(error)
    if not row.name:
        video_id, clip, fault = "no-video", None, "the row names no video"
    own_id = clip.default_id if clip else f"{video_id}_line-{row.line}" if fault else video_id
    return Entry(row.clip_id or own_id, path, row.line, clip, row.text, fault, row.cells)


def _entries(
    path: Path, finder: Finder, lines: range | None, chosen: Chosen, keep_rows: bool
) -> Iterator[Entry]:
    if is_folder(path) or (is_source_name(path.name) and exists(path)):
        parent = Folder(absolute(path.parent, ""), listed=False)
        found = finder.videos_in(path) if is_folder(path) else [found_file(parent, path.name)]
        for line, (video_id, file) in enumerate(found, 1):
            if lines is None or line in lines:
                yield Entry(video_id, file, line)
        return
    chooser = Chooser(path, lambda name: bool(finder.look_up(name)), chosen, keep_rows)
    rows = (row for row in read_rows(path, chooser) if lines is None or row.line in lines)
    first_rows = list(islice(rows, _FEW_ROWS + 1))
    if len(first_rows) > _FEW_ROWS:
        finder.list_folders()
    resolve = lru_cache(2**16)(finder.resolve)  # A video has many clips.
    for row in chain(first_rows, rows):
        found, label = resolve(row.name, row.may_be_title)
        if not found:
            say(printable_lines(f"{path}, line {row.line}: {row.name[:60]!r} is no video, and is skipped"))
        for video_id, file in found:
            yield entry_of(row._replace(text=label) if label and not row.text else row, video_id, file)


def distinct(manifest: Path, entries: Iterable[Entry]) -> list[Entry]:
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
        if earlier is entry:
            continue
        if (entry.clip, entry.fault) != (earlier.clip, earlier.fault):
            cause = f"the id '{entry.video_id}' is also that of another clip, on line {earlier.line}"
            raise error(entry, f"{cause}; with --columns clip= ids are made from the videos and times")
        if entry.text and f"\n{entry.text}\n" not in f"\n{earlier.text}\n":
            by_id[entry.video_id] = earlier = replace(earlier, text=f"{earlier.text}\n{entry.text}".lstrip())
        if entry.path is None or entry.path == earlier.path:
            continue
        if earlier.path is None:
            by_id[entry.video_id] = replace(earlier, path=entry.path)
        elif not _is_same_file(earlier.path, entry.path):
            raise error(
                entry, f"two different files have the id '{entry.video_id}': {earlier.path} and {entry.path}"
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
    if not is_there(first) and not is_there(second):  # Two names for a deleted source are no conflict.
        return True
    one, other = status_of(first), status_of(second)
    return bool(one and other and os.path.samestat(one, other))

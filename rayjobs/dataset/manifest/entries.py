"""From a manifest, as people write them, to the videos that it names."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from rayjobs.dataset.layout import RESULT_FOLDER, STATE_FOLDER
from rayjobs.dataset.manifest.folders import (
    SUFFIXES,
    Folder,
    Folders,
    absolute,
    is_there,
    is_video_name,
    split_suffix,
)
from rayjobs.dataset.manifest.rows import Row, read_rows, readings
from rayjobs.errors import UsageError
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


def read_manifest(path: Path, video_dirs: Sequence[Path] = (), lines: range | None = None) -> list[Entry]:
    """The videos of a list, a table, a folder or a single video file, each once, in the order given.

    `lines` keeps only those lines, and may then leave nothing.
    """
    for folder in video_dirs:
        if not is_folder(folder):
            raise UsageError(f"--video-dir {folder}: not a folder")
    try:
        entries = _distinct(path, _entries(path, video_dirs, lines))
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}") from None
    if not entries and lines is None:
        if is_folder(path):
            raise UsageError(f"{path}: no {' '.join(SUFFIXES)} files here (subfolders are not searched)")
        raise UsageError(f"{path}: names no videos")
    return entries


def _entries(path: Path, video_dirs: Sequence[Path], lines: range | None) -> Iterator[Entry]:
    if is_folder(path) or (is_video_name(path.name) and exists(path)):
        folder = Folder(absolute(path if is_folder(path) else path.parent, ""), listed=False)
        for line, name in enumerate(folder.videos() if is_folder(path) else [path.name], 1):
            if lines is None or line in lines:
                yield _entry(folder, name, line)
        return
    rows = (row for row in read_rows(path) if lines is None or row.line in lines)
    first_rows = list(islice(rows, _FEW_ROWS + 1))
    folders = Folders([*video_dirs, path.parent, Path()], listed=len(first_rows) > _FEW_ROWS)
    for row in chain(first_rows, rows):
        for entry in _resolve(row, folders, path):
            yield Entry(row.video_id, entry.path, row.line) if row.video_id else entry


def _resolve(row: Row, folders: Folders, manifest: Path) -> list[Entry]:
    texts = readings(row.text)
    if len(texts) == 1 and row.text.startswith("/") and is_video_name(row.text):
        parent, _, name = row.text.rpartition("/")  # There is nothing to search for.
        return [_entry(folders.under(parent + "/")[0], name, row.line)]
    for text in texts:
        if found := _look_up(text, folders, row.line):
            return found
    if row.may_be_title:
        print(
            f"{manifest}, line {row.line}: {row.text[:60]!r} is no video; taken for a title", file=sys.stderr
        )
        return []
    text = texts[-1]
    if "/" not in text and not is_video_name(text):
        return [Entry(text, None, row.line)]
    path = absolute(manifest.parent, text)
    return [Entry(split_suffix(Path(path).name)[0], path, row.line)]


def _look_up(text: str, folders: Folders, line: int) -> list[Entry]:
    parent, slash, name = text.rpartition("/")
    if not slash and name in ("", ".", ".."):
        return []
    candidates = folders.under(parent + slash)
    if is_video_name(name):
        for folder in candidates:
            if spelt := folder.find(name):
                return [_entry(folder, spelt, line)]
    for folder in candidates:
        if name and (names := folder.videos_with_id(name)):
            return [_entry(folder, spelt, line) for spelt in names]
    for folder in candidates:
        spelt = folder.find(name) if name else ""
        if spelt is None:
            continue
        if spelt and not is_folder(folder.prefix + spelt):
            return [_entry(folder, spelt, line)]
        if videos := _videos_in(Path(folder.prefix, spelt), line):
            return videos
    return []


def _videos_in(path: Path, line: int) -> list[Entry]:
    # The output folder of an id whose source has been deleted may hold a rendered video.
    if not is_folder(path) or exists(path / RESULT_FOLDER):
        return []
    folder = Folder(absolute(path, ""), listed=False)
    return [_entry(folder, name, line) for name in folder.videos()]


def _entry(folder: Folder, name: str, line: int) -> Entry:
    return Entry(split_suffix(name)[0], folder.prefix + name, line)


def _distinct(manifest: Path, entries: Iterable[Entry]) -> list[Entry]:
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
        if entry.path is None or entry.path == earlier.path:
            continue
        if earlier.path is None:
            by_id[entry.video_id] = Entry(entry.video_id, entry.path, earlier.line)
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
    if len(video_id.encode(errors="surrogateescape")) > _MAX_ID_BYTES:
        return f"it is longer than {_MAX_ID_BYTES} bytes"
    return None


def _is_same_file(first: str, second: str) -> bool:
    if not is_there(first) and not is_there(second):  # Two names for a deleted source are no conflict.
        return True
    one, other = status_of(first), status_of(second)
    return bool(one and other and os.path.samestat(one, other))

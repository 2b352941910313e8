"""From a manifest, as people write them, to the videos that it names."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from rayjobs.console import counted, printable_lines, say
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
from rayjobs.dataset.manifest.rows import Row, read_rows, readings, without_label
from rayjobs.errors import UsageError
from rayjobs.storage.reading import exists, is_folder, real_path, status_of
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


def read_manifest(
    path: Path, video_dirs: Sequence[Path] = (), lines: range | None = None, recursive: bool = False
) -> list[Entry]:
    """The videos of a list, a table, a folder or a single video file, each once, in the order given.

    `lines` keeps only those lines, and may then leave nothing. `recursive` takes subfolders too.
    """
    for folder in video_dirs:
        if not is_folder(folder):
            raise UsageError(f"--video-dir {folder}: not a folder")
    try:
        entries = _distinct(path, _entries(path, video_dirs, lines, recursive))
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}") from None
    if not entries and lines is None:
        if is_folder(path):
            hint = "" if recursive else " (subfolders are not searched without --recursive)"
            raise UsageError(f"{path}: no {' '.join(SUFFIXES)} files here{hint}")
        raise UsageError(f"{path}: names no videos")
    return entries


def _entries(path: Path, video_dirs: Sequence[Path], lines: range | None, recursive: bool) -> Iterator[Entry]:
    if is_folder(path) or (is_video_name(path.name) and exists(path)):
        parent = Folder(absolute(path.parent, ""), listed=False)
        found = _videos_in(path, 0, recursive) if is_folder(path) else [_entry(parent, path.name, 0)]
        for line, entry in enumerate(found, 1):
            if lines is None or line in lines:
                yield Entry(entry.video_id, entry.path, line)
        return
    roots = [*video_dirs, path.parent, Path()]
    asked = Folders(roots, listed=False)
    every_row = read_rows(path, lambda text: bool(_look_up(text, asked, 0, recursive=False)))
    rows = (row for row in every_row if lines is None or row.line in lines)
    first_rows = list(islice(rows, _FEW_ROWS + 1))
    folders = Folders(roots, listed=len(first_rows) > _FEW_ROWS)
    for row in chain(first_rows, rows):
        for entry in _resolve(row, folders, path, recursive):
            yield Entry(row.video_id, entry.path, row.line) if row.video_id else entry


def _resolve(row: Row, folders: Folders, manifest: Path, recursive: bool) -> list[Entry]:
    texts = readings(row.text)
    if len(texts) == 1 and row.text.startswith("/") and is_video_name(row.text):
        parent, _, name = row.text.rpartition("/")  # There is nothing to search for.
        return [_entry(folders.under(parent + "/")[0], name, row.line)]
    for text in texts:
        if found := _look_up(text, folders, row.line, recursive):
            return found
    if not is_video_name(texts[-1]) and (labelled := without_label(texts[-1])):
        return _resolve(Row(row.line, labelled), folders, manifest, recursive)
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


def _look_up(text: str, folders: Folders, line: int, recursive: bool) -> list[Entry]:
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
        path = Path(folder.prefix, spelt)
        # The output folder of an id whose source has been deleted may hold a rendered video.
        if (
            is_folder(path)
            and not exists(path / RESULT_FOLDER)
            and (videos := _videos_in(path, line, recursive))
        ):
            return videos
    for folder in candidates:
        if spelt := folder.download_of(name):
            return [Entry(name, folder.prefix + spelt, line)]
    return []


def _videos_in(path: Path, line: int, recursive: bool) -> list[Entry]:
    entries: list[Entry] = []
    left_out: Counter[str] = Counter()

    def add(folder: Folder, id_prefix: str, above: frozenset[Path]) -> None:
        videos, subfolders, others = folder.contents()
        if id_prefix and (RESULT_FOLDER in subfolders or exists(folder.prefix + STATE_FOLDER)):
            return  # Results, and what was rendered of them.
        entries.extend(
            Entry(id_prefix + split_suffix(name)[0], folder.prefix + name, line) for name in videos
        )
        left_out.update(split_suffix(name)[1].lower() or name for name in others)
        for name in subfolders if recursive else ():
            if (real := real_path(Path(folder.prefix, name))) not in above:  # A link may lead back up.
                add(Folder(folder.prefix + name, listed=False), f"{id_prefix}{name}__", above | {real})

    add(Folder(absolute(path, ""), listed=False), "", frozenset([real_path(path)] if recursive else []))
    if entries and left_out:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in left_out.most_common(3))
        say(
            printable_lines(
                f"{path}: left out {counted(left_out.total(), 'file')} not named as video ({kinds})"
            )
        )
    return entries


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

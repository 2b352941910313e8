"""Finding video files by name, with as few calls as can be to a file system that may be far away."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Sequence
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple

from rayjobs.files import (
    SUFFIX_RANKS,
    SUFFIXES,
    is_archive_name,
    is_source_name,
    is_video_name,
    split_suffix,
)
from rayjobs.inputs.matching import Names, TwoCandidates, folded, place_of
from rayjobs.storage.caches import refresh, refresh_from_root
from rayjobs.storage.reading import entries_in, exists, names_in, real_path, status_of
from rayjobs.storage.retries import retry

_SPELLINGS = (
    ["".join(mix) for suffix in SUFFIXES for mix in product(*zip(suffix, suffix.upper(), strict=True))],
    *([spelling for suffix in rank for spelling in (suffix, suffix.upper())] for rank in SUFFIX_RANKS[1:]),
)
_UNMERGED = re.compile(r"\.f\d+\.\w+$")


class Contents(NamedTuple):
    videos: list[str]  # in order of their ids
    folders: list[str]
    other_files: list[str]


class Folder:
    """One folder's names: listed once, or asked for one by one where few are wanted."""

    def __init__(self, path: str, *, listed: bool) -> None:
        self.prefix = path.rstrip("/") + "/"
        refresh(path)  # Once, so that no name needs a second look.
        self._names = self._list() if listed else None
        present = None if self._names is None else {name[name.rfind(".") :] for name in self._names}
        ranks = (sorted(set(rank) if present is None else present.intersection(rank)) for rank in _SPELLINGS)
        self._suffixes = [rank for rank in ranks if rank]

    def find(self, name: str) -> str | None:
        """`name` as it is spelt here."""
        return next((form for form in _unicode_forms(name) if self._has(form)), None)

    def videos_with_id(self, video_id: str) -> list[str]:
        forms = _unicode_forms(video_id)
        for rank in self._suffixes:
            if names := [form + suffix for form in forms for suffix in rank if self._has(form + suffix)]:
                return names
        return []

    def similar(self, name: str) -> str | None:
        """The one file that `name` means in another case or Unicode form, or as the id of a download."""
        names = self._by_stem.named(place_of(name))
        if is_source_name(name):
            names = [one for one in names if folded(one) == folded(name)]
        else:
            names = preferred(list(filter(is_video_name, names)))
        if names[1:] and all(_UNMERGED.search(one) for one in names):
            return max(sorted(names), key=self._size)  # The sound is in a file of its own.
        if names[1:]:
            raise TwoCandidates(name, [self.prefix + one for one in names])
        return next(iter(names), None)

    def subfolder(self, name: str) -> str | None:
        """The one that `name` means in another case or Unicode form."""
        names = self._by_folded_name.get(folded(name), [])
        if names[1:]:
            raise TwoCandidates(name, [self.prefix + one for one in names])
        return next(iter(names), None)

    def has_archives(self) -> bool:
        return any(map(is_archive_name, self._all_names))

    def contents(self, without: Container[str] = ()) -> Contents:
        """Hidden files, such as the `._` twins that macOS leaves, don't count."""
        by_id: dict[str, list[str]] = {}
        folders, others = [], []
        for entry in entries_in(self.prefix):
            if entry.name.startswith(".") or entry.name in without:
                continue
            if retry(entry.is_dir):
                folders.append(entry.name)
            elif is_video_name(entry.name):
                by_id.setdefault(split_suffix(entry.name)[0], []).append(entry.name)
            else:
                others.append(entry.name)
        videos = [name for video_id in sorted(by_id) for name in sorted(preferred(by_id[video_id]))]
        return Contents(videos, sorted(folders), others)

    @cached_property
    def _all_names(self) -> set[str]:
        return self._names or self._list() or set()

    @cached_property
    def _by_stem(self) -> Names[str]:
        names = (name for name in self._all_names if is_source_name(name) and not name.startswith("."))
        return Names((split_suffix(name)[0], name) for name in names)

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self._all_names:
            found[folded(name)].append(name)
        return found

    def _size(self, name: str) -> int:
        return status.st_size if (status := status_of(self.prefix + name)) else 0

    def _has(self, name: str) -> bool:
        if self._names is None:
            return is_there(self.prefix + name, recheck=False)
        return name in self._names

    def _list(self) -> set[str] | None:
        try:
            return set(names_in(self.prefix))
        except PermissionError:  # Its files may still open by name.
            return None
        except OSError:
            return set()


class Folders:
    """The folders in which a manifest's relative names are looked up, in order."""

    def __init__(self, roots: Sequence[Path], *, listed: bool) -> None:
        self._roots, self._listed = roots, listed
        self._by_path: dict[str, Folder] = {}
        self._by_parent: dict[str, list[Folder]] = {}
        self._refreshed: set[Path] = set()

    def under(self, parent: str) -> list[Folder]:
        """The folders that `parent`, the part of a typed path before its file name, may mean."""
        if parent not in self._by_parent:
            folders = [
                self.at(path) for path in dict.fromkeys(absolute(root, parent) for root in self._roots)
            ]
            if parent and not any(is_there(folder.prefix, recheck=False) for folder in folders):
                respelt = (self._respelt(root, parent) for root in self._roots)
                folders = [self.at(path) for path in dict.fromkeys(filter(None, respelt))]
            self._by_parent[parent] = folders
        return self._by_parent[parent]

    def at(self, path: str) -> Folder:
        if path not in self._by_path:
            refresh_from_root(os.path.dirname(path), self._refreshed)  # noqa: PTH120
            self._by_path[path] = Folder(path, listed=self._listed)
        return self._by_path[path]

    def _respelt(self, root: Path, parent: str) -> str | None:
        """The folder whose names differ from the typed ones only by case or Unicode form."""
        path = absolute(root, "") if not parent.startswith("/") else "/"
        for name in filter(None, parent.split("/")):
            folder = self.at(path)
            spelt = name if is_there(folder.prefix + name, recheck=False) else folder.subfolder(name)
            if spelt is None:
                return None
            path = absolute(Path(path), spelt)
        return path


def is_there(path: str, recheck: bool = True) -> bool:
    """A folder that is closed to us hides its files."""
    try:
        return exists(path, follow_links=False, recheck=recheck)
    except PermissionError:
        return False


def absolute(root: Path, typed: str) -> str:
    """Links are kept, except where `..` must go back through one."""
    path = root.absolute() / os.path.expanduser(typed)  # noqa: PTH111 (pathlib's raises on an unknown user)
    return str(real_path(path)) if ".." in path.parts else str(path)


def _unicode_forms(name: str) -> Sequence[str]:
    # macOS stores an accented letter as two characters, where a keyboard types one.
    if name.isascii():
        return (name,)
    return list(dict.fromkeys((name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))))


def preferred(names: list[str]) -> list[str]:
    """Of videos with one stem, those of the commonest kinds."""
    if len(names) < 2:
        return names
    return next(
        filter(None, ([name for name in names if name.lower().endswith(rank)] for rank in SUFFIX_RANKS))
    )

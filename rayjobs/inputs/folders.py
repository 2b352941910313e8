"""Finding video files by name, with as few calls as can be to a file system that may be far away."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple

from rayjobs.files import is_image_name
from rayjobs.storage.caches import refresh, refresh_from_root
from rayjobs.storage.reading import entries_in, exists, names_in, real_path, status_of
from rayjobs.storage.retries import retry

SUFFIXES = (".mp4", ".mkv", ".webm", ".mov")
# These tend to be the originals of converted copies, so they count only where the id has none of the above.
RARE_SUFFIXES = (".avi", ".m4v", ".mpg", ".mpeg", ".flv", ".wmv", ".mts", ".m2ts", ".ogv")
# And these to be previews or recordings' raw parts.
RAREST_SUFFIXES = (
    *(".ts", ".gif", ".3gp", ".3g2", ".f4v", ".swf", ".asf", ".vob", ".m2v", ".mxf", ".qt", ".dv", ".rm"),
    *(".rmvb", ".nut", ".ivf", ".y4m", ".apng", ".h264", ".hevc"),
)

_RANKS = (SUFFIXES, RARE_SUFFIXES, RAREST_SUFFIXES)
_KNOWN_SUFFIXES = frozenset(chain(*_RANKS))
_SPELLINGS = (
    ["".join(mix) for suffix in SUFFIXES for mix in product(*zip(suffix, suffix.upper(), strict=True))],
    *([spelling for suffix in rank for spelling in (suffix, suffix.upper())] for rank in _RANKS[1:]),
)
# yt-dlp's `Title [ID]`, with `.f137` for a stream that it has not merged.
_DOWNLOADED = re.compile(r"(?:.*\[([^][]+)\](?:\.f\d+)?|(.+)\.f\d+)", re.DOTALL)


def split_suffix(name: str) -> tuple[str, str]:
    """A file name without its last extension, and that extension."""
    dot = name.rfind(".")
    return (name[:dot], name[dot:]) if dot > 0 else (name, "")


def is_video_name(name: str) -> bool:
    return split_suffix(name)[1].lower() in _KNOWN_SUFFIXES


def is_source_name(name: str) -> bool:
    """An image counts only where it is named: beside videos, it is likely their thumbnail."""
    return is_video_name(name) or is_image_name(name)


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

    def download_of(self, video_id: str) -> str | None:
        """The largest, since an unmerged download has its sound in a file of its own."""
        names = self._downloads.get(video_id, [])
        return max(sorted(names), key=self._size) if names[1:] else next(iter(names), None)

    def contents(self) -> Contents:
        """Hidden files, such as the `._` twins that macOS leaves, don't count."""
        by_id: dict[str, list[str]] = {}
        folders, others = [], []
        for entry in (entry for entry in entries_in(self.prefix) if not entry.name.startswith(".")):
            if retry(entry.is_dir):
                folders.append(entry.name)
            elif is_video_name(entry.name):
                by_id.setdefault(split_suffix(entry.name)[0], []).append(entry.name)
            else:
                others.append(entry.name)
        videos = [name for video_id in sorted(by_id) for name in sorted(_preferred(by_id[video_id]))]
        return Contents(videos, sorted(folders), others)

    @cached_property
    def _downloads(self) -> dict[str, list[str]]:
        by_id = defaultdict(list)
        for name in filter(is_video_name, self._names or self._list() or ()):
            if not name.startswith(".") and (match := _DOWNLOADED.fullmatch(split_suffix(name)[0])):
                by_id[match[1] or match[2]].append(name)
        return by_id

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
            paths = dict.fromkeys(absolute(root, parent) for root in self._roots)
            for path in paths.keys() - self._by_path.keys():
                refresh_from_root(os.path.dirname(path), self._refreshed)  # noqa: PTH120
                self._by_path[path] = Folder(path, listed=self._listed)
            self._by_parent[parent] = [self._by_path[path] for path in paths]
        return self._by_parent[parent]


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


def _preferred(names: list[str]) -> list[str]:
    if len(names) < 2:
        return names
    return next(filter(None, ([name for name in names if name.lower().endswith(rank)] for rank in _RANKS)))

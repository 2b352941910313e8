"""Finding video files by name, with as few calls as can be to a file system that may be far away."""

import os
import unicodedata
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from rayjobs.storage.reading import entries_in, exists, names_in, real_path
from rayjobs.storage.retries import retry

SUFFIXES = (".mp4", ".mkv", ".webm", ".mov")
# These tend to be the originals of converted copies, so they count only where the id has none of the above.
RARE_SUFFIXES = (".avi", ".m4v", ".mpg", ".mpeg", ".flv", ".wmv", ".mts", ".m2ts", ".ogv")

_KNOWN_SUFFIXES = frozenset(SUFFIXES + RARE_SUFFIXES)
_EVERY_SPELLING = frozenset(
    ["".join(mix) for suffix in SUFFIXES for mix in product(*zip(suffix, suffix.upper(), strict=True))]
    + [spelling for suffix in RARE_SUFFIXES for spelling in (suffix, suffix.upper())]
)


def split_suffix(name: str) -> tuple[str, str]:
    """A file name without its last extension, and that extension."""
    dot = name.rfind(".")
    return (name[:dot], name[dot:]) if dot > 0 else (name, "")


def is_video_name(name: str) -> bool:
    return split_suffix(name)[1].lower() in _KNOWN_SUFFIXES


class Folder:
    """One folder's names: listed once, or asked for one by one where few are wanted."""

    def __init__(self, path: str, *, listed: bool) -> None:
        self.prefix = path.rstrip("/") + "/"
        self._names = self._list() if listed else None
        present = (
            _EVERY_SPELLING if self._names is None else {name[name.rfind(".") :] for name in self._names}
        )
        self._suffixes = sorted(_EVERY_SPELLING & present)

    def find(self, name: str) -> str | None:
        """`name` as it is spelt here."""
        return next((form for form in _unicode_forms(name) if self._has(form)), None)

    def videos_with_id(self, video_id: str) -> list[str]:
        names = [form + suffix for form in _unicode_forms(video_id) for suffix in self._suffixes]
        return _preferred([name for name in names if self._has(name)])

    def videos(self) -> list[str]:
        """In order of their ids. Hidden files, such as the `._` twins that macOS leaves, are no videos."""
        by_id: dict[str, list[str]] = {}
        for entry in entries_in(self.prefix):
            if is_video_name(entry.name) and not entry.name.startswith(".") and not retry(entry.is_dir):
                by_id.setdefault(split_suffix(entry.name)[0], []).append(entry.name)
        return [name for video_id in sorted(by_id) for name in sorted(_preferred(by_id[video_id]))]

    def _has(self, name: str) -> bool:
        return is_there(self.prefix + name) if self._names is None else name in self._names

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

    def under(self, parent: str) -> list[Folder]:
        """The folders that `parent`, the part of a typed path before its file name, may mean."""
        if parent not in self._by_parent:
            paths = dict.fromkeys(absolute(root, parent) for root in self._roots)
            for path in paths.keys() - self._by_path.keys():
                self._by_path[path] = Folder(path, listed=self._listed)
            self._by_parent[parent] = [self._by_path[path] for path in paths]
        return self._by_parent[parent]


def is_there(path: str) -> bool:
    """A folder that is closed to us hides its files."""
    try:
        return exists(path, follow_links=False)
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
    return [name for name in names if name.lower().endswith(SUFFIXES)] or names

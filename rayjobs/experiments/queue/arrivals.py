"""Which queued configs are whole, and in what order they run."""

import os
import random
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rayjobs.experiments.queue.folder import configs_in
from rayjobs.storage.caches import refresh


class _Version(NamedTuple):
    modified_ns: int
    size: int
    inode: int


class Arrivals:
    """A config is whole once it has been seen unchanged for `settle_s`. That takes no trust in any clock."""

    def __init__(self, root: Path, settle_s: float, shuffle: bool) -> None:
        self._root = root
        self._settle_s = settle_s
        self._shuffle = shuffle
        self._seen: dict[Path, tuple[_Version, float]] = {}

    def __len__(self) -> int:
        return len(self._seen)

    def look(self) -> None:
        before, self._seen = self._seen, {}
        for path in configs_in(self._root):
            if version := _version(path):
                unchanged = path in before and before[path][0] == version
                self._seen[path] = before[path] if unchanged else (version, 0.0)
        # One time for all, or the configs of one look would settle in the order of their names.
        now = time.monotonic()
        self._seen = {path: (version, since or now) for path, (version, since) in self._seen.items()}

    def whole(self) -> Iterator[Path]:
        settled_before = time.monotonic() - self._settle_s
        paths = [path for path, (_, since) in self._seen.items() if since <= settled_before]
        if self._shuffle:
            random.shuffle(paths)
        else:
            paths.sort(key=lambda path: self._seen[path][0].modified_ns)
        for path in paths:
            if _version(path) != self._seen[path][0]:
                continue
            if _is_open_for_writing(path):
                self._seen[path] = (self._seen[path][0], time.monotonic())
            else:
                yield path


def _version(path: Path) -> _Version | None:
    refresh(path)  # A cached size would make a file that another host is writing seem finished.
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode) and not stat.S_ISLNK(status.st_mode):
        return None  # reading a pipe would never end
    return _Version(status.st_mtime_ns, status.st_size, status.st_ino)


def _is_open_for_writing(path: Path) -> bool:
    """Catches a writer on this host however long it pauses."""
    wanted = os.path.realpath(path)
    for descriptors in Path("/proc").glob("[0-9]*"):
        with suppress(OSError), os.scandir(descriptors / "fd") as links:
            for link in links:
                with suppress(OSError):
                    # The link's own mode tells how the file was opened.
                    if os.readlink(link) == wanted and os.lstat(link).st_mode & stat.S_IWUSR:  # noqa: PTH115
                        return True
    return False

"""Looking at files without taking a failed call for a missing or a damaged file.

`Path.exists`, `glob`, `os.access` and `realpath` hide errors, and so do zipfile and FFmpeg.

"Missing" is always the server's answer here, not that of this host's cache. "Present" may be the cache's, so
call `caches.refresh` first where another host may have removed or replaced the file.
"""

import errno
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

from rayjobs.storage.caches import AnyPath, recheck_if_missing, refresh
from rayjobs.storage.retries import is_transient, naming, retried, retry

_BLOCK_BYTES = 2**17
_NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


@retried
def status_of(path: AnyPath, follow_links: bool = True, recheck: bool = True) -> os.stat_result | None:
    """None only if there is no such file. Turn `recheck` off for a folder that was just refreshed."""
    look = partial(os.stat, path, follow_symlinks=follow_links)
    try:
        return recheck_if_missing(path, look) if recheck else look()
    except ValueError:  # a NUL in the name
        return None
    except OSError as error:
        if error.errno in _NO_SUCH_FILE:
            return None
        raise


def exists(path: AnyPath, follow_links: bool = True, recheck: bool = True) -> bool:
    return status_of(path, follow_links, recheck) is not None


def exists_now(path: AnyPath, follow_links: bool = True) -> bool:
    """For a file that another host may have just removed."""
    refresh(path)
    return exists(path, follow_links, recheck=False)


def is_folder(path: AnyPath) -> bool:
    return (status := status_of(path)) is not None and stat.S_ISDIR(status.st_mode)


def modified_ns(path: AnyPath) -> int | None:
    """Tells whether a file has changed. Hosts' clocks differ, so it can't tell which of two is newer."""
    refresh(path)
    status = status_of(path, recheck=False)
    return status.st_mtime_ns if status else None


def open_to_read(path: Path) -> io.BufferedReader:
    """Opening a file shows all that other hosts have written to it and closed."""
    return recheck_if_missing(path, lambda: path.open("rb"))


@retried
def entries_in(folder: AnyPath) -> list[os.DirEntry[str]]:
    """Some mounts take a call to tell an entry's kind: retry that for each, or a long list never ends."""
    with recheck_if_missing(folder, lambda: os.scandir(folder)) as entries:
        return list(entries)


def names_in(folder: AnyPath, only_folders: bool = False) -> list[str]:
    """Empty if there is no such folder."""
    try:
        return [entry.name for entry in entries_in(folder) if not only_folders or retry(entry.is_dir)]
    except (FileNotFoundError, NotADirectoryError):
        return []


@retried
def read_link(path: AnyPath) -> str | None:
    """None for what is missing, or no link."""
    refresh(path)  # A link can't be opened, so only its folder tells that it was replaced.
    try:
        return os.readlink(path)  # noqa: PTH115 (Path would tidy the text)
    except OSError as error:
        if error.errno in (*_NO_SUCH_FILE, errno.EINVAL):
            return None
        raise


@retried
def real_path(path: AnyPath) -> Path:
    """With every link followed, as far as the path exists."""
    try:
        return Path(os.path.realpath(path, strict=True))
    except OSError as error:
        if is_transient(error):
            raise
    path = Path(path).absolute()
    return Path(os.path.normpath(real_path(path.parent) / path.name))


class CheckedFile:
    """A file for libraries to read. After an error it seems to end, and `check` raises that error."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self.status = os.fstat(descriptor)
        self.size = self.status.st_size
        self._descriptor = descriptor
        self._offset = 0
        self._block_at = 0
        self._block = b""
        self._error: BaseException | None = None

    def narrow(self, path: Path, offset: int, size: int) -> None:
        """From now on, be just that part of the file, under another path."""
        self.path = path
        self.size = size
        self._offset = offset
        self._block = b""

    def view(self) -> BinaryIO:
        """A file object with a position of its own."""
        return cast(BinaryIO, _View(self))

    def read_at(self, position: int, count: int, read_ahead: bool = True) -> bytes:
        """The last block is kept, since headers are read in small pieces, and more than once."""
        if not self._error and 0 <= (at := position - self._block_at) <= len(self._block) - count:
            return self._block[at : at + count]
        stop = min(position + count, self.size)
        if self._error or not 0 <= position < stop:
            return b""
        if not self._block_at <= position < stop <= self._block_at + len(self._block):
            least = _BLOCK_BYTES if read_ahead else 0
            start = max(0, min(position, self.size - least))
            wanted, block = min(max(stop, start + least), self.size) - start, b""
            try:
                while len(block) < wanted and (
                    more := os.pread(self._descriptor, wanted - len(block), self._offset + start + len(block))
                ):
                    block += more
            except (OSError, KeyboardInterrupt) as error:  # Neither would get through FFmpeg.
                self._error = error
                return b""
            self._block_at, self._block = start, block
        return self._block[position - self._block_at : stop - self._block_at]

    def check(self) -> None:
        if self._error:
            raise self._error


class _View(io.IOBase):
    def __init__(self, file: CheckedFile) -> None:
        self.name = str(file.path.absolute())
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, count: int = -1) -> bytes:
        data = self._file.read_at(self._position, count if count >= 0 else self._file.size)
        self._position += len(data)
        return data


@contextmanager
def open_checked(path: Path) -> Iterator[CheckedFile]:
    """A failed read is raised on leaving, in place of whatever was concluded from it."""
    flags = os.O_RDONLY | os.O_NONBLOCK  # A pipe would wait for a writer.
    descriptor = recheck_if_missing(path, lambda: os.open(path, flags))
    try:
        with naming(path):
            file = CheckedFile(path, descriptor)
            try:
                yield file
            except Exception:
                file.check()
                raise
            file.check()
    finally:
        with suppress(OSError):
            os.close(descriptor)

"""Writing files so that a crash or an error leaves the old or the new, for all who share the folder."""

import errno
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from rayjobs.storage.caches import recheck_if_missing, refresh, refresh_from_root
from rayjobs.storage.reading import exists, is_folder, names_in, status_of
from rayjobs.storage.retries import StorageError, briefly, is_transient, naming, retried, retry

TEMPORARY_SUFFIX = ".rayjobs-tmp"
_BUFFER_BYTES = 2**20


def temporary_name(path: Path) -> Path:
    """A hidden name beside `path` that no other writer, on any host, will pick."""
    return path.with_name(f".{secrets.token_hex(8)}{TEMPORARY_SUFFIX}")


def publish(finished: Path, place: Path) -> None:
    """Give a file or a folder, which is whole and synced, its real name."""
    rename(finished, place)
    sync(place.parent)


def rename(old: Path, new: Path) -> None:
    is_repeat = False

    def attempt() -> None:
        nonlocal is_repeat
        was_tried, is_repeat = is_repeat, True
        # The server may have done it, and only its answer was lost.
        if not (was_tried and not exists(old, follow_links=False) and exists(new, follow_links=False)):
            recheck_if_missing(old, lambda: old.replace(new))

    retry(attempt)


@retried
def sync(path: Path) -> None:
    """A folder's names, or the bytes of a file that another program wrote."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with naming(path):
            os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some mounts can't sync a folder.
            if is_transient(error) and not is_folder(path):  # A second fsync would hide the lost write.
                raise StorageError.of(error) from None
            raise
    finally:
        with suppress(OSError):
            os.close(descriptor)


def sync_all(folder: Path) -> None:
    for path in (folder / name for name in names_in(folder)):
        mode = status.st_mode if (status := status_of(path, follow_links=False)) else 0
        if stat.S_ISDIR(mode):
            sync_all(path)
        elif stat.S_ISREG(mode):
            sync(path)
    sync(folder)


@contextmanager
def new_file(path: Path, mode: int = 0o666, exclusive: bool = False) -> Iterator[BinaryIO]:
    """Synced on leaving. After an error, write another: what a failed write left can't be trusted.

    The kernel repeats an open that met ESTALE, so an `exclusive` one may be refused for its own file.
    """
    flags = os.O_RDWR | os.O_CREAT | (os.O_EXCL if exclusive else os.O_TRUNC)
    descriptor = recheck_if_missing(path.parent, lambda: os.open(path, flags, mode))
    with naming(path), os.fdopen(descriptor, "w+b", _BUFFER_BYTES) as file:
        yield file
        file.flush()
        os.fsync(descriptor)


@contextmanager
def atomic_writer(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole and synced."""
    temporary = temporary_name(path)
    try:
        with new_file(temporary, mode) as file:
            yield file
        publish(temporary, path)
    except BaseException as error:
        discard(temporary)
        if isinstance(error, OSError) and str(error.filename) == str(temporary):
            error.filename = str(path)
        raise


@retried
def write_text_atomically(path: Path, text: str, mode: int = 0o666) -> None:
    with atomic_writer(path, mode) as file:
        file.write(text.encode(errors="surrogateescape"))


@retried
def make_folder(path: Path, tries: int = 5) -> bool:
    """False if it was there. Inside a folder that a group may write to, it is that group's too."""
    try:
        path.mkdir()
    except FileExistsError:
        return False
    except FileNotFoundError:
        if not tries:  # Another writer may remove the empty parent, but not every time.
            raise
        if not make_folder(path.parent):
            refresh(path.parent)
        return make_folder(path, tries - 1)
    _share_as_parent_does(path)
    return True


def make_writable_folder(path: Path) -> None:
    """Raises OSError unless this host can make a file in it."""
    refresh_from_root(path)
    make_folder(path)
    tempfile.TemporaryFile(dir=path).close()


def is_private(folder: Path) -> bool:
    """Whether it is a folder of ours, and no other user can put anything in it."""
    status = status_of(folder, follow_links=False)
    if status is None or not stat.S_ISDIR(status.st_mode):
        return False
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@retried
def _share_as_parent_does(folder: Path) -> None:
    parent = folder.parent.stat()
    if parent.st_mode & (stat.S_IWGRP | stat.S_ISVTX) != stat.S_IWGRP:
        return
    own = folder.stat()
    try:
        if own.st_gid != parent.st_gid:
            os.chown(folder, -1, parent.st_gid)
        if own.st_gid != parent.st_gid or not own.st_mode & stat.S_IWGRP:
            folder.chmod(stat.S_IMODE(own.st_mode) | stat.S_IRWXG | stat.S_ISGID)
    except OSError as error:  # Otherwise we are not of that group, or the mount has no owners.
        if is_transient(error):
            raise


@retried
def remove(path: Path) -> None:
    """A file or a whole folder, if it is there."""
    try:
        recheck_if_missing(path, path.unlink)
    except (FileNotFoundError, NotADirectoryError):
        return
    except (IsADirectoryError, PermissionError):  # the latter is macOS's word for it
        if not is_folder(path):
            raise
        with suppress(FileNotFoundError):
            shutil.rmtree(path)


def discard(path: Path) -> None:
    """Remove what is no longer needed, if that can be done."""
    with suppress(OSError, StorageError), briefly():
        remove(path)


def discard_temporaries(folder: Path) -> None:
    """What killed writers left."""
    for name in names_in(folder):
        if name.endswith(TEMPORARY_SUFFIX):
            discard(folder / name)


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError, StorageError), briefly():
        retry(folder.rmdir)

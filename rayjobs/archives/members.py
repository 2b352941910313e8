"""Opening a video by its path, be it a file of its own or a member of an archive."""

import atexit
import errno
import os
import re
import stat
import tempfile
import threading
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from rayjobs.archives.index import members_of
from rayjobs.archives.listing import MAX_INFLATED_BYTES, ZIP_DAMAGE, Member, blocks_of
from rayjobs.errors import VideoError
from rayjobs.storage.reading import CheckedFile, open_checked, status_of

_ARCHIVE_END = re.compile(r"\.(tar|zip)/", re.IGNORECASE)
_MOST_INFLATED = 128

_inflated: OrderedDict[tuple[object, ...], tuple[IO[bytes], int]] = OrderedDict()
"""With their sizes. A video is opened many times, so the latest stay on the node's disk, without names."""
_inflating = threading.Lock()


def archive_of(path: str) -> str | None:
    """The archive that a path leads through, if any."""
    found = _split(path)
    return found[0] if found else None


def size_and_time(path: str) -> tuple[int, int]:
    """A member has its archive's time of change. Raises OSError as `os.stat` does."""
    found = _split(path)
    if found is None:
        status = os.stat(path)  # noqa: PTH116 (asked of every video)
        return status.st_size, status.st_mtime_ns
    return _member(path, *found).size, found[1].st_mtime_ns


def can_open(path: str | Path) -> bool:
    try:
        with open_file(Path(path), inflate=False):
            return True
    except (OSError, VideoError, ValueError):
        return False


@contextmanager
def open_file(path: Path, inflate: bool = True) -> Iterator[CheckedFile]:
    """As `open_checked`. Raises VideoError for a member that the archive can't give."""
    found = _split(str(path))
    if found is None:
        with open_checked(path) as file:
            yield file
        return
    with open_checked(Path(found[0])) as archive:
        member = _member(str(path), found[0], archive.status)
        if member.fault:
            raise VideoError(path, member.fault)
        if member.method == zipfile.ZIP_STORED or not inflate:
            archive.narrow(path, member.offset, member.size)
            yield archive
            return
        descriptor = _inflate(path, archive, member)
    try:
        copy = CheckedFile(path, descriptor)
        copy.status = archive.status
        yield copy
        copy.check()
    finally:
        os.close(descriptor)


def _split(path: str) -> tuple[str, os.stat_result] | None:
    for match in _ARCHIVE_END.finditer(path):
        archive = path[: match.end() - 1]
        status = status_of(archive)
        if status and stat.S_ISREG(status.st_mode):  # A folder may have such a name too.
            return archive, status
    return None


def _member(path: str, archive: str, status: os.stat_result) -> Member:
    member = members_of(archive, status).get(path[len(archive) + 1 :])
    if member is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    return member


def _inflate(path: Path, archive: CheckedFile, member: Member) -> int:
    """Returns a new descriptor of the inflated copy."""
    key = archive.path, archive.status.st_mtime_ns, member
    with _inflating:
        if key not in _inflated:
            _make_room(member.size)
            _inflated[key] = _copy_of(path, archive, member), member.size
        _inflated.move_to_end(key)
        return os.dup(_inflated[key][0].fileno())


def _make_room(size_bytes: int) -> None:
    while _inflated and (
        len(_inflated) >= _MOST_INFLATED
        or size_bytes + sum(size for _, size in _inflated.values()) > MAX_INFLATED_BYTES
    ):
        _, (oldest, _) = _inflated.popitem(last=False)
        oldest.close()


@atexit.register
def _close_copies() -> None:
    for copy, _ in _inflated.values():
        copy.close()


def _copy_of(path: Path, archive: CheckedFile, member: Member) -> IO[bytes]:
    copy = tempfile.TemporaryFile()  # noqa: SIM115 (closed when it makes room)
    try:
        copy.writelines(blocks_of(archive, member))
        copy.flush()
    except BaseException as error:
        copy.close()
        archive.check()
        if isinstance(error, ZIP_DAMAGE):
            raise VideoError(path, "its compressed bytes are damaged, or of an unknown method") from None
        raise
    return copy

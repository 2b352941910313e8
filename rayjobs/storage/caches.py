"""Getting past this host's caches of a shared file system.

For up to a minute, an NFS client believes what it last saw: that a name is missing, which file a name stands
for, and a file's size and time. Opening a file or a folder makes it ask the server again, and a folder that
has changed loses what was remembered of its names.
"""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from rayjobs.storage.retries import is_transient, retried

AnyPath = str | Path
Result = TypeVar("Result")

_SMALL_FOLDER_BYTES = 2**15
_LONGEST_TICK_S = 0.02


@retried
def refresh(path: AnyPath) -> None:
    """Make the next look at `path` show what other hosts have done to it: made, removed, replaced or changed.

    It takes the folders above to be the ones that this host knows, unless they seem to be missing.
    """
    _refresh(os.fspath(path))


@retried
def refresh_from_root(path: AnyPath, done: set[Path] | None = None) -> None:
    """As `refresh`, and also if a folder above has been replaced. Use it once for each path that a user gave.

    Paths in `done` are skipped, and the others are added to it.
    """
    done = set() if done is None else done
    path = Path(path).absolute()
    for step in (*reversed(path.parents), path):
        if step not in done:
            _reopen(step)
            done.add(step)


def recheck_if_missing(path: AnyPath, call: Callable[[], Result]) -> Result:
    """Make a call that needs `path`. It raises FileNotFoundError only if the server says so too."""
    try:
        return call()
    except FileNotFoundError:
        if not _refresh(os.fspath(path)):
            raise
    return call()


def announce(*folders: Path) -> None:
    """Call this after a change to folders that other hosts are watching.

    NFS 3 tells that a folder has changed by its time, which many servers keep in ticks of up to 10 ms. A host
    that looked between two changes of one tick would never see the second, so this adds a later one.
    """
    time.sleep(_LONGEST_TICK_S)
    for folder in folders:
        with suppress(OSError):
            os.utime(folder)


def _refresh(path: str) -> bool:
    """Whether it may exist."""
    folder = os.path.dirname(path.rstrip("/")) or "."  # noqa: PTH120 (asked of every video)
    is_top = folder == "."
    return (_reopen(folder) or (not is_top and _refresh(folder))) and _reopen(path)


def _reopen(path: AnyPath) -> bool:
    """False if it is missing."""
    try:
        status = os.stat(path)  # noqa: PTH116
        if stat.S_ISDIR(status.st_mode):
            with os.scandir(path) as entries:
                # A FUSE mount on top of NFS passes on only a listing, which a small folder can afford.
                if status.st_size <= _SMALL_FOLDER_BYTES:
                    next(entries, None)
        elif stat.S_ISREG(status.st_mode):  # Opening a pipe would disturb its writer.
            os.close(os.open(path, os.O_RDONLY))
    except FileNotFoundError:
        return os.path.islink(path)  # noqa: PTH114
    except ValueError:  # a NUL in the name
        return False
    except OSError as error:
        if is_transient(error):
            raise
    return True

"""What rayjobs needs of a folder's file system and permissions, and what to say when that is missing."""

import errno
import os
import pwd
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rayjobs.storage.retries import retry
from rayjobs.storage.writing import discard, rename, temporary_name

_UNSUPPORTED = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EINVAL, errno.EACCES, errno.EXDEV)


def missing_features(folder: Path) -> list[str]:
    """Raises OSError if the folder can't be written at all."""
    stage = temporary_name(folder / "probe")
    file = stage / "file"
    trials: dict[str, Callable[[], object]] = {
        "symbolic links": lambda: (stage / "link").symlink_to("file"),
        "setting a file's time": lambda: os.utime(file),
        "renaming": lambda: rename(file, stage / "renamed"),
    }
    missing = []
    try:
        retry(lambda: stage.mkdir(exist_ok=True))
        retry(lambda: file.write_bytes(b"probe"))
        for feature, trial in trials.items():
            try:
                with suppress(FileExistsError):  # An earlier try made it.
                    retry(trial)
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
                missing.append(feature)
    finally:
        discard(stage)
    return missing


def explain(error: OSError, folder: Path) -> str:
    """The cause of an error in `folder`, with what the mount or another user has left out."""
    cause = error.strerror or str(error)
    if error.errno not in _UNSUPPORTED:
        return cause
    with suppress(OSError):
        if missing := missing_features(folder):
            return f"{cause}; its file system does not support {' or '.join(missing)}, which rayjobs needs"
    return cause + sharing_hint(error, folder)


def sharing_hint(error: OSError, folder: Path | None = None) -> str:
    """Empty unless the error comes of another user's permissions."""
    if not isinstance(error, PermissionError) or not isinstance(error.filename, str | Path):
        return ""
    path = Path(error.filename2 or error.filename)
    blocker = next((one for one in (path, *path.parents) if os.path.lexists(one)), path)
    with suppress(OSError):
        if (owner := blocker.lstat().st_uid) != os.getuid():
            where = shlex.quote(str(folder)) if folder else "DATASET"
            return (
                f"; {blocker} belongs to {_user_name(owner)}. To share a dataset, its owners run "
                f"`chmod -R g+rwX {where}`, and all work under `umask 002` or a default ACL for their group"
            )
    return ""


def _user_name(number: int) -> str:
    try:
        return pwd.getpwuid(number).pw_name
    except KeyError:
        return f"user {number}"

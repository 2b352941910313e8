"""The folder that holds each task's log and pytest's report on it."""

import re
import secrets
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from rayjobs.errors import UsageError
from rayjobs.settings import home_dir
from rayjobs.ssim.discovery import Task
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.writing import remove

MAX_NAME_LENGTH = 150


class Logs:
    def __init__(self, tasks: Sequence[Task], folder: Path | None = None) -> None:
        # Not a temporary folder, since every node must see it.
        new = home_dir() / "ssim" / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
        self.folder = (folder or new).absolute()
        # The number tells apart models such as "a/b" and "a_b".
        self._stems = {
            task: f"{number:03d}_{re.sub(r'[^A-Za-z0-9_.-]+', '_', task.name)[:MAX_NAME_LENGTH]}"
            for number, task in enumerate(tasks, 1)
        }

    def log(self, task: Task) -> Path:
        return self.folder / f"{self._stems[task]}.log"

    def report(self, task: Task) -> Path:
        return self.folder / f"{self._stems[task]}.xml"

    def prepare(self) -> None:
        """Make the folder, and remove what an earlier run left under these tasks' names."""
        _make_writable_folder(self.folder)
        for task in self._stems:
            remove(self.log(task))
            remove(self.report(task))


def check_writable_file(path: Path) -> None:
    """Refuse now what could otherwise be refused only after hours of tests."""
    if path.exists() and not path.is_file():
        raise UsageError(f"{path}: not a regular file")
    _make_writable_folder(path.parent)


def _make_writable_folder(folder: Path) -> None:
    refresh_from_root(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"{folder}: cannot write in this folder: {error.strerror}") from None

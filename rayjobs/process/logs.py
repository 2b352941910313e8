"""Reading and showing logs that another process, perhaps on another host, is writing."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TextIO

from rayjobs.storage.reading import open_to_read

PROGRESS = b"progress: "
"""Starts a line that the next such line makes out of date."""

_TAIL_BYTES = 2**14


def last_lines(path: Path, count: int) -> str:
    try:
        with open_to_read(path) as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
            return "\n".join(file.read().decode(errors="replace").splitlines()[-count:])
    except OSError:
        return ""


def _size_of(path: Path) -> int:
    with open_to_read(path) as file:
        return file.seek(0, os.SEEK_END)


def _write(stream: TextIO, data: bytes) -> None:
    if hasattr(stream, "buffer"):
        stream.buffer.write(data)
    else:  # A notebook's streams take only text.
        stream.write(data.decode(errors="replace"))


class LogFollower:
    """Copies what is added to each log to its stream.

    Where standard error is a terminal, a line of progress replaces the last. With a `label` none is shown.
    """

    def __init__(self, logs: Mapping[Path, TextIO], label: str = "", skip_old: bool = False) -> None:
        self._logs, self._label = logs, label.encode()
        self._offsets = {path: _size_of(path) if skip_old else 0 for path in logs}
        self._redraws = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._shows_progress = False

    def show_new(self, *, to_the_end: bool = False) -> None:
        """Whole lines, and with `to_the_end` an unfinished one too."""
        for path, stream in self._logs.items():
            for line in self._new_lines(path, to_the_end):
                self.erase_progress()
                if line.startswith(PROGRESS) and self._label:
                    continue
                if line.startswith(PROGRESS) and self._redraws and stream is sys.stderr:
                    line = line.removeprefix(PROGRESS).rstrip()[: shutil.get_terminal_size().columns - 1]
                    self._shows_progress = True
                _write(stream, self._label + line)
            stream.flush()
        if to_the_end:
            self.erase_progress()

    def show_new_or_discard(self, *, to_the_end: bool) -> None:
        """For a run's supervisor: neither `| head` nor a closed terminal may cut the run short."""
        try:
            self.show_new(to_the_end=to_the_end)
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def erase_progress(self) -> None:
        if self._shows_progress:
            sys.stderr.buffer.write(b"\r\x1b[K")
            sys.stderr.buffer.flush()
            self._shows_progress = False

    def _new_lines(self, path: Path, to_the_end: bool) -> list[bytes]:
        try:
            # Opened afresh each time, because that is what makes NFS show another host's writes.
            with open_to_read(path) as file:
                file.seek(self._offsets[path])
                lines = file.read().splitlines(keepends=True)
        except OSError:
            return []
        if lines and not to_the_end and not lines[-1].endswith((b"\n", b"\r")):
            lines.pop()
        self._offsets[path] += sum(map(len, lines))
        return lines

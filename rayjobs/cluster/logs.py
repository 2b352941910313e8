"""Messages for the user, and reading logs that another process, perhaps on another host, is writing."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

PROGRESS = b"progress: "
"""Starts a line that the next such line makes out of date."""

_TAIL_BYTES = 2**14


def last_lines(path: Path, count: int) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
            return "\n".join(file.read().decode(errors="replace").splitlines()[-count:])
    except OSError:
        return ""


@dataclass
class GrowingLog:
    path: Path
    offset: int = 0

    def new_lines(self, *, to_the_end: bool = False) -> list[bytes]:
        """The whole lines added since the last call, and with `to_the_end` an unfinished one too."""
        try:
            # Opened afresh each time, because that is what makes NFS show another host's writes.
            with self.path.open("rb") as file:
                file.seek(self.offset)
                data = file.read()
        except OSError:
            return []
        lines = data.splitlines(keepends=True)
        if lines and not to_the_end and not lines[-1].endswith((b"\n", b"\r")):
            lines.pop()
        self.offset += sum(map(len, lines))
        return lines


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)

"""An actor's side of the process that holds a user's class.

In a process of its own, the class has a main thread, the submitter's folder and variables, and children
that end with it. Nor can it hold up the actor's heartbeat, however long it keeps the GIL.
"""

import multiprocessing
import os
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

import psutil

from rayjobs.mapping.child import Answer, Progress
from rayjobs.process.supervised import Command, SupervisedProcess, describe_status, module_command
from rayjobs.redaction import redact

_LOOK_EVERY_S = 0.5
_IDLE_SHARE = 0.01  # of a core. Libraries' background threads use less.
_IDLE_CPU_S = 0.03  # The kernel counts in hundredths.
_LINES_A_REPORT = 500  # The actor's own log has them all.


class Crashed(Exception):
    """The process can't be used again."""


class ClassRunner:
    def __init__(
        self, environment: Mapping[str, str], folder: Path, import_path: Sequence[str], secrets: Sequence[str]
    ) -> None:
        self._secrets = secrets
        self.activity = 0
        """Grows while the class computes, prints or writes."""
        self.seconds_read = 0.0
        """Of the video in hand."""
        self._printed: deque[str] = deque(maxlen=_LINES_A_REPORT)
        self._label, self._unfinished_line = "", b""
        self._connection, theirs = multiprocessing.Pipe()
        self._output, writable = os.pipe()
        os.set_blocking(self._output, False)
        command = Command(module_command("rayjobs.mapping.child"), environment, folder)
        with theirs:
            self._process = SupervisedProcess(command, stdin=theirs, stdout=writable, stderr=writable)
        os.close(writable)
        self._connection.send((import_path, secrets))

    def take_printed(self) -> list[str]:
        lines = []
        with suppress(IndexError):  # Several threads take at once.
            while True:
                lines.append(self._printed.popleft())
        return lines

    def ask(self, request: bytes, label: str, out: Path | None, timeout_s: float | None) -> Answer:
        """Send a pickled request, and watch the process until it has answered."""
        self._label, started = label, time.monotonic()
        looked_at = active_at = started
        cpu_s, written = _children_cpu_s(), (0, 0)
        try:
            self._connection.send_bytes(request)
            while not (answer := self._next_answer()):
                self._read_output()
                if (now := time.monotonic()) - looked_at < _LOOK_EVERY_S:
                    continue
                if timeout_s and now - started > timeout_s:
                    raise Crashed(f"hung: it took longer than --video-timeout, {timeout_s:g} s")
                looked_at, latest_cpu_s = now, _children_cpu_s()
                is_computing = abs(latest_cpu_s - cpu_s) > _IDLE_CPU_S + _IDLE_SHARE * (now - active_at)
                if is_computing or (out and written != (written := _size_of(out))):
                    self.activity, active_at, cpu_s = self.activity + 1, now, latest_cpu_s
            return answer
        except (EOFError, ConnectionError):
            raise Crashed(f"its process crashed: {describe_status(self._process.wait() or 0)}") from None
        finally:
            self.seconds_read = 0.0
            self._read_output(to_the_end=True)

    def _next_answer(self) -> Answer | None:
        """None if it has not come after a moment."""
        if self._connection not in wait([self._connection, self._output], _LOOK_EVERY_S):
            return None
        message: Answer | Progress = self._connection.recv()
        if isinstance(message, Answer):
            return message
        self.seconds_read = message.seconds
        self.activity += 1
        return None

    def _read_output(self, to_the_end: bool = False) -> None:
        data = b""
        with suppress(BlockingIOError):
            data = os.read(self._output, 2**20)  # as much as a pipe can hold
        self.activity += bool(data)
        *lines, self._unfinished_line = (self._unfinished_line + data + b"\n" * to_the_end).split(b"\n")
        for line in filter(bytes.strip, lines):
            last_state = line.rstrip().rpartition(b"\r")[2]  # of a progress bar
            shown = redact(last_state.decode(errors="replace"), self._secrets).expandtabs()
            print(shown, flush=True)  # for the dashboard's log view
            self._printed.append(f"[{self._label}] {shown}")


def _children_cpu_s() -> float:
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])  # its own, and that of its children that have ended
    return total


def _size_of(folder: Path) -> tuple[int, int]:
    """Files and bytes."""
    sizes: list[int] = []
    with suppress(OSError):  # A file may go meanwhile.
        sizes.extend(path.lstat().st_size for path in folder.rglob("*"))
    return len(sizes), sum(sizes)

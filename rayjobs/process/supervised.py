"""A command and everything that it starts, none of which outlives the process that asked for it."""

import multiprocessing
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from signal import SIGKILL, SIGTERM, strsignal
from typing import Any, BinaryIO, Self

from rayjobs.errors import RayjobsError

# Time to save a checkpoint between a signal and SIGKILL. Slurm's default is the same.
GRACE_S = 30.0


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str]  # The whole environment.
    cwd: Path
    log: Path | None = None  # Takes both output streams, appended. None shares the owner's streams.


@dataclass(frozen=True)
class SignalRequest:
    """A signal for the command's group; with a grace period, for all its descendants, and then SIGKILL."""

    signal_number: int
    grace_s: float | None = None


def module_command(module: str, *arguments: str) -> list[str]:
    # Without -P, a queue.py in the user's working folder would take the place of Python's own.
    return [sys.executable, "-P", "-m", module, *arguments]


class SupervisedProcess:
    """Starts `command` in a session of its own, under a supervisor that kills it if this process dies.

    The supervisor removes `scratch` at the end. `streams` are Popen's, for a command without a log.
    A program that cannot be started says why in its log and ends with 126 or 127, as in a shell.
    """

    def __init__(self, command: Command, scratch: Path | None = None, **streams: Any) -> None:
        self._connection, other_end = multiprocessing.Pipe()
        self._sending = threading.RLock()  # Signal handlers send too.
        self._status: Future[int] = Future()
        with other_end, ExitStack() as stack:
            if command.log:
                log = stack.enter_context(_open_log(command.log))
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            argv = module_command("rayjobs.process.supervisor", str(other_end.fileno()), str(scratch or ""))
            # In a session of its own, it is out of reach of Ctrl-C and of a kill of our process group.
            self._supervisor = subprocess.Popen(
                argv, pass_fds=[other_end.fileno()], start_new_session=True, **streams
            )
        self._send(command)
        threading.Thread(target=self._await_status, daemon=True).start()

    def wait(self, timeout_s: float | None = None) -> int | None:
        """The exit status (-N after signal N) once every descendant is gone, or None if time runs out."""
        try:
            return self._status.result(timeout_s)
        except TimeoutError:
            return None

    def signal(self, number: int) -> None:
        """Signal the command's process group."""
        self._send(SignalRequest(number))

    def stop(self, grace_s: float, first_signal: int = SIGTERM) -> None:
        """Send SIGTERM to every descendant now and SIGKILL after `grace_s`, without waiting for either."""
        self._send(SignalRequest(first_signal, grace_s))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(0, SIGKILL)
        self.wait()

    def _send(self, message: Command | SignalRequest) -> None:
        # The connection is closed once the command has ended, and then there is nothing left to signal.
        with self._sending, suppress(OSError):
            self._connection.send(message)

    def _await_status(self) -> None:
        try:
            status = self._connection.recv()
        except (EOFError, OSError):
            status = -SIGKILL
        self._supervisor.wait()
        with self._sending:
            self._connection.close()
        self._status.set_result(status)


def shell_status(status: int) -> int:
    """An exit status as a shell reports it: 128 + N after signal N."""
    return 128 - status if status < 0 else status


def describe_status(status: int) -> str:
    if status < 0:
        return f"killed by signal {-status} ({strsignal(-status)})"
    return f"exit status {status}"


def _open_log(log: Path) -> BinaryIO:
    try:
        return log.open("ab")
    except OSError as error:
        raise RayjobsError(f"{log}: {error.strerror}") from None

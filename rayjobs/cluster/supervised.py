"""A command and everything that it starts, none of which outlives the process that asked for it."""

import multiprocessing
import subprocess
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from signal import SIGKILL, SIGTERM
from typing import Self

from rayjobs.cluster.keeper import module_command
from rayjobs.errors import RayjobsError


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str]  # The whole environment.
    cwd: Path
    log: Path | None = None  # Takes both output streams, appended. None shares the owner's streams.


@dataclass(frozen=True)
class Order:
    """A signal for the command's group; with a grace period, for all its descendants, and then SIGKILL."""

    signal_number: int
    grace_s: float | None = None


class SupervisedProcess:
    """Starts `command` in a session of its own, under a keeper that kills it if this process dies.

    A program that cannot be started says why in its log and ends with 126 or 127, as in a shell.
    """

    def __init__(self, command: Command) -> None:
        self._lifeline, keepers_end = multiprocessing.Pipe()
        self._sending = threading.RLock()  # Signal handlers send too.
        self._status: Future[int] = Future()
        with keepers_end:
            self._keeper = _start_keeper(keepers_end.fileno(), command.log)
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
        self._send(Order(number))

    def stop(self, grace_s: float, first_signal: int = SIGTERM) -> None:
        """Send SIGTERM to every descendant now and SIGKILL after `grace_s`, without waiting for either."""
        self._send(Order(first_signal, grace_s))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(0, SIGKILL)
        self.wait()

    def _send(self, message: Command | Order) -> None:
        # The line is closed once the command has ended, and then there is nothing left to order.
        with self._sending, suppress(OSError):
            self._lifeline.send(message)

    def _await_status(self) -> None:
        try:
            status = self._lifeline.recv()
        except (EOFError, OSError):
            status = -SIGKILL
        self._keeper.wait()
        with self._sending:
            self._lifeline.close()
        self._status.set_result(status)


def shell_status(status: int) -> int:
    """An exit status as a shell reports it: 128 + N after signal N."""
    return 128 - status if status < 0 else status


def _start_keeper(lifeline: int, log: Path | None) -> subprocess.Popen[bytes]:
    argv = module_command("rayjobs.cluster.supervised_keeper", str(lifeline))
    if log is None:
        return subprocess.Popen(argv, pass_fds=[lifeline], start_new_session=True)
    try:
        output = log.open("ab")
    except OSError as error:
        raise RayjobsError(f"{log}: {error.strerror}") from None
    with output:
        return subprocess.Popen(
            argv,
            pass_fds=[lifeline],
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )

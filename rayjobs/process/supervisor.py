"""The process between a supervised command and its owner. It ends only when all its descendants have.

Orphans are handed to it rather than to init, so neither setsid nor a double fork escapes. It learns of
its owner's death, kill -9 included, from the closing of the socket between them.
"""

import ctypes
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection, wait

import psutil

from rayjobs import signals
from rayjobs.process.supervised import Command, SignalRequest

# What a finished command leaves behind, such as a `tee`, gets this long between SIGTERM and SIGKILL.
LEFTOVER_GRACE_S = 0.5
KILL_INTERVAL_S = 0.01
_KILL_LIMIT_S = 10
_PR_SET_CHILD_SUBREAPER = 36


class Supervisor:
    def __init__(self, connection: Connection, leader: int, wakeups: int, kill_limit_s: float) -> None:
        self._connection = connection
        self._leader = leader
        self._wakeups = wakeups
        self._status: int | None = None
        self._kill_at = math.inf
        self._kill_limit_s = kill_limit_s

    def run(self) -> int | None:
        """Pass signals on until all have ended, the grace has run out or the owner is gone."""
        while self._reap() and time.monotonic() < self._kill_at:
            if self._status is not None and self._kill_at == math.inf:
                self._pass_on(SignalRequest(signal.SIGTERM, LEFTOVER_GRACE_S))
            ready = wait([self._connection, self._wakeups], min(self._kill_at - time.monotonic(), 3600))
            if self._wakeups in ready:
                os.read(self._wakeups, 4096)
            if self._connection in ready:
                try:
                    self._pass_on(self._connection.recv())
                except (EOFError, OSError):
                    break  # No grace without an owner: its GPUs are already being given to others.
        self.kill_all()
        return self._status

    def kill_all(self) -> None:
        self._signal_group(signal.SIGKILL)  # All that can be done where orphans go to init, as on macOS.
        give_up_at = time.monotonic() + self._kill_limit_s
        while self._reap() and time.monotonic() < give_up_at:
            self._signal_all(signal.SIGKILL)
            time.sleep(KILL_INTERVAL_S)

    def _pass_on(self, request: SignalRequest) -> None:
        if request.grace_s is None:
            self._signal_group(request.signal_number)
        else:
            self._signal_all(request.signal_number)
            self._kill_at = min(self._kill_at, time.monotonic() + request.grace_s)

    def _signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._leader, number)

    def _signal_all(self, number: int) -> None:
        """Once each: many programs take a second signal as a request to skip their clean-up."""
        descendants = psutil.Process().children(recursive=True)
        self._signal_group(number)
        for process in descendants:
            with suppress(psutil.Error, ProcessLookupError):
                if os.getpgid(process.pid) != self._leader:
                    process.send_signal(number)

    def _reap(self) -> bool:
        """Collect the children that have ended, and say whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._leader:
                    self._status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True


def _adopt_orphans() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _wakeup_pipe() -> int:
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    return readable


def _run(command: Command, connection: Connection, kill_limit_s: float) -> int | None:
    wakeups = _wakeup_pipe()
    try:
        leader = subprocess.Popen(command.argv, env=command.env, cwd=command.cwd, start_new_session=True)
    except (OSError, ValueError) as error:
        print(f"rayjobs: cannot start {command.argv[0]}: {error}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    return Supervisor(connection, leader.pid, wakeups, kill_limit_s).run()


def main(connection: Connection, scratch: str) -> None:
    # Slurm signals every process of a job, and the supervisor must be the last to go.
    others = signal.SIGCHLD, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2
    signals.handle(lambda _: None, *signals.ENDING, *others)
    # A process inside a hung driver or file system outlasts SIGKILL. A scratch folder must go all the same.
    kill_limit_s = _KILL_LIMIT_S if scratch else math.inf
    # Two supervisors, one inside the other, since Ray kills the direct children of a worker that it ends.
    # Whichever of them survives clears up.
    _adopt_orphans()
    if inner := os.fork():
        os.waitpid(inner, 0)
        Supervisor(connection, inner, _wakeup_pipe(), kill_limit_s).kill_all()
    else:
        _adopt_orphans()
        with suppress(EOFError, ConnectionError):
            connection.send(_run(connection.recv(), connection, kill_limit_s))
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])), sys.argv[2])

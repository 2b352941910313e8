"""The process between a supervised command and its owner. It ends only when all its descendants have.

Orphans are handed to it rather than to init, so neither setsid nor a double fork escapes. It learns of
its owner's death, kill -9 included, from the closing of the socket between them.
"""

import math
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection, wait

import psutil

from rayjobs.cluster.keeper import adopt_orphans
from rayjobs.cluster.supervised import Command, Order

# What a finished command leaves behind, such as a `tee`, gets this long between SIGTERM and SIGKILL.
LEFTOVER_GRACE_S = 0.5
SWEEP_INTERVAL_S = 0.01


class Keeper:
    def __init__(self, lifeline: Connection, leader: int, wakeups: int) -> None:
        self._lifeline = lifeline
        self._leader = leader
        self._wakeups = wakeups
        self._status: int | None = None
        self._kill_at = math.inf

    def keep(self) -> int | None:
        """Follow orders until all have ended, the grace has run out or the owner is gone."""
        while self._reap() and time.monotonic() < self._kill_at:
            if self._status is not None and self._kill_at == math.inf:
                self._obey(Order(signal.SIGTERM, LEFTOVER_GRACE_S))
            ready = wait([self._lifeline, self._wakeups], min(self._kill_at - time.monotonic(), 3600))
            if self._wakeups in ready:
                os.read(self._wakeups, 4096)
            if self._lifeline in ready:
                try:
                    self._obey(self._lifeline.recv())
                except (EOFError, OSError):
                    break  # No grace without an owner: its GPUs are already being given to others.
        self.sweep()
        return self._status

    def sweep(self) -> None:
        self._signal_group(signal.SIGKILL)  # All that can be done where orphans go to init, as on macOS.
        while self._reap():
            self._signal_all(signal.SIGKILL)
            time.sleep(SWEEP_INTERVAL_S)

    def _obey(self, order: Order) -> None:
        if order.grace_s is None:
            self._signal_group(order.signal_number)
        else:
            self._signal_all(order.signal_number)
            self._kill_at = min(self._kill_at, time.monotonic() + order.grace_s)

    def _signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._leader, number)

    def _signal_all(self, number: int) -> None:
        """Once each: many programs take a second signal as an order to skip their clean-up."""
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


def _catch_signals() -> None:
    """Slurm signals every process of a job, and the keeper must be the last to go.

    Handlers, unlike the blocked and ignored signals that Ray's workers have, do not pass to the command.
    """
    for name in ("SIGCHLD", "SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2"):
        signal.signal(signal.Signals[name], lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _wakeup_pipe() -> int:
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    return readable


def _run(command: Command, lifeline: Connection) -> int | None:
    wakeups = _wakeup_pipe()
    try:
        leader = subprocess.Popen(command.argv, env=command.env, cwd=command.cwd, start_new_session=True)
    except (OSError, ValueError) as error:
        print(f"rayjobs: cannot start {command.argv[0]}: {error}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    return Keeper(lifeline, leader.pid, wakeups).keep()


def main() -> None:
    _catch_signals()
    lifeline = Connection(int(sys.argv[1]))
    # Two keepers, one inside the other, since Ray kills the direct children of a worker that it ends.
    # Whichever of them survives clears up.
    adopt_orphans()
    if inner := os.fork():
        os.waitpid(inner, 0)
        Keeper(lifeline, inner, _wakeup_pipe()).sweep()
        return
    adopt_orphans()
    with suppress(EOFError, ConnectionError):
        lifeline.send(_run(lifeline.recv(), lifeline))


if __name__ == "__main__":
    main()

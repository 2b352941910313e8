"""Places in which to run a command, here or on Ray, for loops that watch several and never block."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rayjobs.cluster.supervised import Command, SupervisedProcess
from rayjobs.errors import RayjobsError

# Time to save a checkpoint between a signal and SIGKILL. Slurm's default is the same.
GRACE_S = 30.0
POLL_INTERVAL_S = 0.05


class WorkerLost(RayjobsError):
    """The actor, or its node, died."""


class Worker(Protocol):
    def ready(self) -> bool:
        """Whether it has its GPUs yet."""

    def start(self, command: Command) -> None: ...

    def poll(self) -> int | None:
        """The command's exit status, -N after signal N, or None while it runs."""

    def stop(self, grace_s: float, first_signal: int) -> None: ...

    def rest(self) -> None:
        """Let others have its GPUs until it is next asked whether it is ready."""


class LocalWorker:
    _process: SupervisedProcess

    def ready(self) -> bool:
        return True

    def start(self, command: Command) -> None:
        self._process = SupervisedProcess(command)

    def poll(self) -> int | None:
        return self._process.wait(0)

    def stop(self, grace_s: float, first_signal: int) -> None:
        self._process.stop(grace_s, first_signal)

    def rest(self) -> None:
        pass


@contextmanager
def noting_signals(*extra: int) -> Iterator[list[int]]:
    """Collect the signals that ask us to end, so that the loop can pass them on and clear up."""
    received: list[int] = []
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]  # nohup
    before = {
        number: signal.signal(number, lambda caught, _: received.append(caught))
        for number in (signal.SIGINT, signal.SIGTERM, *hang_up, *extra)
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

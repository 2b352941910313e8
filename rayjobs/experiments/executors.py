"""Places in which to run a command, here or on Ray, for loops that watch several and never block."""

from typing import Protocol

from rayjobs.errors import RayjobsError
from rayjobs.process.supervised import Command, SupervisedProcess

POLL_INTERVAL_S = 0.05


class ExecutorLost(RayjobsError):
    """The actor, or its node, died."""


class Executor(Protocol):
    def ready(self) -> bool:
        """Whether it has its GPUs yet."""

    def start(self, command: Command) -> None: ...

    def poll(self) -> int | None:
        """The command's exit status, -N after signal N, or None while it runs."""

    def stop(self, grace_s: float, first_signal: int) -> None: ...

    def release(self) -> None:
        """Let others have its GPUs until it is next asked whether it is ready."""


class LocalExecutor:
    _process: SupervisedProcess

    def ready(self) -> bool:
        return True

    def start(self, command: Command) -> None:
        self._process = SupervisedProcess(command)

    def poll(self) -> int | None:
        return self._process.wait(0)

    def stop(self, grace_s: float, first_signal: int) -> None:
        self._process.stop(grace_s, first_signal)

    def release(self) -> None:
        pass

"""Knowing when an allocation is about to end: from Slurm's warning signal, or else from the clock."""

import signal
import time
from contextlib import suppress

from rayjobs.cluster.allocation import Allocation
from rayjobs.cluster.slurm import SlurmError

WARNING_S = 120
"""How long before the time limit the batch script asks for SIGUSR1."""
_LAST_MOMENT_S = 20


class Deadline:
    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._was_warned = False
        signal.signal(signal.SIGUSR1, lambda *_: setattr(self, "_was_warned", True))
        self._read_clock()

    def is_near(self) -> bool:
        # A job as short as the warning is warned as it starts, and would be requeued with nothing done.
        if self._was_warned and self._limit_s > WARNING_S:
            return True
        return self._is_within(min(WARNING_S, self._limit_s / 2))

    def is_last_moment(self) -> bool:
        """Only a job that still runs can requeue itself, so a slow driver can't be waited for any longer."""
        return self._is_within(_LAST_MOMENT_S)

    def _is_within(self, margin_s: float) -> bool:
        if self._ends_at - time.monotonic() <= margin_s:
            with suppress(SlurmError):
                self._read_clock()  # The limit may have been raised, or the job suspended.
        return self._ends_at - time.monotonic() <= margin_s

    def _read_clock(self) -> None:
        self._limit_s, left_s = self._allocation.clock()
        self._ends_at = time.monotonic() + left_s

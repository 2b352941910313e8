"""When an allocation ends: at its time limit, or after a preemption's grace time."""

import math
import signal
import subprocess
import time
from contextlib import suppress
from datetime import datetime

from rayjobs import signals
from rayjobs.process.environment import node_environment
from rayjobs.slurm import queries
from rayjobs.slurm.allocation import Allocation, step_command

WARNING_S = 120
"""How long before the time limit the batch script asks for SIGUSR1."""
_LAST_MOMENT_S = 20
_NEW_STEP_PAUSE_S = 30


class Deadline:
    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._warnings = signals.collect(signal.SIGUSR1)
        self._limit_s = self._ends_at = math.inf
        self._grace_s: float | None = None
        self._read_clock()

    @property
    def is_preempted(self) -> bool:
        return self._grace_s is not None

    def is_near(self) -> bool:
        # A job as short as the warning is warned as it starts, and would be requeued with nothing done.
        if self._warnings and self._limit_s > WARNING_S:
            self.refresh()  # Some sites send this signal for a preemption too.
            return True
        return self.is_preempted or self._is_within(min(WARNING_S, self._limit_s / 2))

    def is_last_moment(self) -> bool:
        """Only a job that still runs can requeue itself, so slow work can't be waited for any longer."""
        return self._is_within(min(_LAST_MOMENT_S, (self._grace_s or math.inf) / 4))

    def refresh(self) -> None:
        with suppress(queries.SlurmError):
            self._read_clock()

    def _is_within(self, margin_s: float) -> bool:
        if self._ends_at - time.monotonic() <= margin_s:
            self.refresh()  # The limit may have been raised, or the job suspended.
        return self._ends_at - time.monotonic() <= margin_s

    def _read_clock(self) -> None:
        if self.is_preempted:
            return
        details = self._allocation.details()
        self._limit_s = queries.duration_s(details["TimeLimit"])
        left_s = self._limit_s - queries.duration_s(details["RunTime"])
        with suppress(KeyError, ValueError):  # It is "None" until then.
            start, preempted, end = (
                datetime.fromisoformat(details[f"{name}Time"]) for name in ("Start", "Preempt", "End")
            )
            if preempted >= start:  # An earlier one is from before a requeue.
                left_s = self._grace_s = (end - preempted).total_seconds()
        self._ends_at = time.monotonic() + left_s


class PreemptionWatch:
    """Slurm tells of a grace time only by a SIGTERM for the job's steps. So this keeps an idle step."""

    def __init__(self, host: str, deadline: Deadline) -> None:
        self._host, self._deadline = host, deadline
        self._step: subprocess.Popen[bytes] | None = None
        self._next_step_at = 0.0

    def update(self) -> None:
        if self._step and self._step.poll() is not None:
            self.close()
            self._deadline.refresh()
        if not self._step and not self._deadline.is_preempted and time.monotonic() >= self._next_step_at:
            self._next_step_at = time.monotonic() + _NEW_STEP_PAUSE_S
            self._step = subprocess.Popen(
                [*step_command(self._host, "rayjobs-watch"), "cat"],
                env=node_environment(as_step=True),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )

    def close(self) -> None:
        step, self._step = self._step, None
        if step:
            with suppress(subprocess.TimeoutExpired):
                step.communicate(timeout=2)
            step.kill()

import signal
from dataclasses import dataclass

import pytest

from rayjobs.slurm.deadline import Deadline


@dataclass
class Clock:
    limit_s: float
    left_s: float
    preempted: str = "None"

    def details(self):
        if self.limit_s == float("inf"):
            return {"TimeLimit": "UNLIMITED", "RunTime": "00:01"}
        times = {"StartTime": "2030-01-01T10:00:00", "EndTime": "2030-01-01T11:01:00"}
        lengths = {"TimeLimit": f"0:{self.limit_s}", "RunTime": f"0:{self.limit_s - self.left_s}"}
        return {"PreemptTime": self.preempted, **times, **lengths}


@pytest.fixture(autouse=True)
def restored_handler():
    handler = signal.getsignal(signal.SIGUSR1)
    yield
    signal.signal(signal.SIGUSR1, handler)


@pytest.mark.parametrize(
    ("limit_s", "left_s", "warned", "expected"),
    [
        (86400, 80000, False, False),
        (86400, 80000, True, True),
        (86400, 100, False, True),  # the user's own --signal took the place of ours
        (120, 119, True, False),  # warned as it starts
        (120, 50, False, True),
        (float("inf"), float("inf"), False, False),
    ],
)
def test_when_a_cluster_drains(limit_s, left_s, warned, expected):
    deadline = Deadline(Clock(limit_s, left_s))
    if warned:
        signal.raise_signal(signal.SIGUSR1)

    assert deadline.is_near() is expected


def test_a_raised_time_limit_puts_the_drain_off():
    clock = Clock(3600, 60)
    deadline = Deadline(clock)
    clock.limit_s, clock.left_s = 7200, 3660

    assert not deadline.is_near()


@pytest.mark.parametrize(("preempted", "expected"), [("11:00:00", True), ("09:00:00", False)])
def test_a_preemption_counts_unless_it_is_from_before_a_requeue(preempted, expected):
    deadline = Deadline(Clock(86400, 80000, f"2030-01-01T{preempted}"))

    assert (deadline.is_near(), deadline.is_last_moment()) == (expected, False)

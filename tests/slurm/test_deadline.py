import signal
from dataclasses import dataclass

import pytest

from rayjobs.slurm.allocation import Deadline


@dataclass
class Clock:
    limit_s: float
    left_s: float

    def clock(self):
        return self.limit_s, self.left_s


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

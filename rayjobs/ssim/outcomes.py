"""What a task's ending means, for the task and for the lane. This is the fail-fast policy."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from signal import strsignal

from rayjobs.ssim.discovery import Task

PYTEST_COLLECTED_NOTHING = 5
# A task that itself crashes its actor or node must not crash all the others in turn.
MAX_LOSSES = 4


class TaskStatus(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    TERMINATED = "terminated"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Tally:
    """The tests in pytest's report. Expected failures count as having run."""

    ran: int = 0
    skipped: int = 0


@dataclass(frozen=True)
class Outcome:
    status: TaskStatus
    note: str = ""
    exit_code: int | None = None  # None if pytest never ran to an end.
    duration_s: float | None = None

    @property
    def fails_lane(self) -> bool:
        return self.status in (TaskStatus.FAILED, TaskStatus.TERMINATED) or self.exit_code is None


def judge(exit_code: int, duration_s: float, tally: Tally | None, *, filtered: bool) -> Outcome:
    """The outcome of a pytest that ended by itself. `filtered`: the user selected tests, as with -k."""
    status, note = TaskStatus.FAILED, ""
    if exit_code < 0:
        note = f"ended by a signal: {strsignal(-exit_code)}"
    elif exit_code not in (0, PYTEST_COLLECTED_NOTHING):
        pass
    elif tally is None:
        note = "pytest ended without writing its report"
    elif tally.ran:
        status = TaskStatus.FAILED if exit_code else TaskStatus.PASSED
    elif tally.skipped:
        status, note = TaskStatus.SKIPPED, "all its tests skipped"
    elif filtered:
        status, note = TaskStatus.SKIPPED, "no test selected"
    else:
        note = "no test ran"
    return Outcome(status, note, exit_code, duration_s)


class Results:
    """Where each task stands, and whether the lane continues."""

    def __init__(self, tasks: Sequence[Task], *, keep_going: bool = False) -> None:
        self.tasks = tasks
        self.waiting = list(tasks)
        self.halt_reason: str | None = None
        self.interrupted = False
        self._keep_going = keep_going
        self._outcomes: dict[Task, Outcome] = {}
        self._losses: Counter[Task] = Counter()

    def record(self, task: Task, outcome: Outcome) -> None:
        self._outcomes[task] = outcome
        if outcome.status is TaskStatus.FAILED:
            self.fail_fast(task)

    def fail_fast(self, task: Task) -> None:
        if not self._keep_going:
            self.halt(f"{task.name} failed")

    def lose(self, task: Task, cause: str) -> bool:
        """Note that a task's actor or node has gone, which is no test failure. True if it will run again."""
        self._losses[task] += 1
        if self.halt_reason:
            self.record(task, Outcome(TaskStatus.TERMINATED, cause))
        elif self._losses[task] >= MAX_LOSSES:
            self.record(task, Outcome(TaskStatus.FAILED, f"lost {MAX_LOSSES} times; the last time, {cause}"))
        else:
            self.waiting.append(task)
        return task in self.waiting

    def interrupt(self) -> None:
        self.interrupted = True
        self.halt("the lane was interrupted")

    def halt(self, reason: str) -> None:
        self.halt_reason = self.halt_reason or reason

    def outcomes(self) -> dict[Task, Outcome]:
        unrun = Outcome(TaskStatus.SKIPPED, f"not run: {self.halt_reason}")
        return {task: self._outcomes.get(task, unrun) for task in self.tasks}

    def ran_no_test(self) -> bool:
        return all(o.status is TaskStatus.SKIPPED and not o.fails_lane for o in self.outcomes().values())

    def exit_status(self) -> int:
        if self.interrupted:
            return 130
        return int(self.ran_no_test() or any(outcome.fails_lane for outcome in self.outcomes().values()))

"""The lane's plan and summary, as plain text that reads the same in a CI log as in a terminal."""

import io
import shutil
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from rayjobs.console import say
from rayjobs.ssim.discovery import Task
from rayjobs.ssim.junit import write_junit
from rayjobs.ssim.logs import Logs
from rayjobs.ssim.outcomes import Outcome, Results, TaskStatus
from rayjobs.ssim.packing import expected_durations, longest_first
from rayjobs.storage.caches import refresh


def print_plan(tasks: Sequence[Task], remembered_s: Mapping[str, float]) -> None:
    """A task a line, the first to start at the top."""
    rows = []
    for task in longest_first(tasks, expected_durations(tasks, remembered_s)):
        last_time = f"last={remembered_s[task.name]:.1f}s" if task.name in remembered_s else ""
        rows.append([task.name, f"gpus={task.gpus}", last_time, task.note])
    _print_columns(rows)


def report(results: Results, logs: Logs, junit_xml: Path | None) -> None:
    if results.ran_no_test():
        say("no test ran, so the lane fails")
    try:
        _print_summary(results.outcomes(), logs)
    finally:  # Also when the summary was piped into `head`.
        if junit_xml:
            write_junit(junit_xml, results.outcomes(), logs)


def _print_summary(outcomes: Mapping[Task, Outcome], logs: Logs) -> None:
    _print_columns([_row(task, outcome) for task, outcome in outcomes.items()])
    for task, outcome in outcomes.items():
        if outcome.status is TaskStatus.FAILED:
            print(f"\n----- log of {task.name} -----")
            _print_log(logs.log(task))
    counts = Counter(outcome.status for outcome in outcomes.values())
    print(f"\nLogs: {logs.folder}")
    print(", ".join(f"{status}={counts[status]}" for status in TaskStatus), flush=True)


def _row(task: Task, outcome: Outcome) -> list[str]:
    exit_code = "-" if outcome.exit_code is None else outcome.exit_code
    duration = "-" if outcome.duration_s is None else f"{outcome.duration_s:.1f}s"
    return [
        outcome.status,
        task.name,
        f"gpus={task.gpus}",
        f"exit={exit_code}",
        f"time={duration}",
        outcome.note,
    ]


def _print_columns(rows: Sequence[Sequence[str]]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names and logs may not fit the locale.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width).rstrip())


def _print_log(log: Path) -> None:
    try:
        refresh(log)
        file = log.open(encoding="utf-8", errors="replace")
    except OSError as error:
        print(f"{log}: {error.strerror}")
        return
    with file:
        shutil.copyfileobj(file, sys.stdout)

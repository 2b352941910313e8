"""What every benchmark shares: contenders run in turns, and their medians, spreads and ratios."""

import argparse
import json
import os
import platform
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rayjobs.settings import cache_dir
from rayjobs.storage.writing import write_text_atomically

ROOT = Path(__file__).parents[2]
RAYJOBS = (sys.executable, "-m", "rayjobs")
FIGURES_VERSION = 1

Samples = dict[str, list[float]]
"""Each contender's figure in each round."""


def work_folder(name: str) -> Path:
    """A folder that lasts between runs, for clips, networks and peers. RAYJOBS_CACHE moves it."""
    folder = cache_dir() / "benchmarks" / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def new_parser(summary: str | None, rounds: int = 3) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=summary, formatter_class=_Help)
    parser.add_argument("--rounds", type=int, default=rounds, help="turns that each contender takes")
    return parser


class _Help(argparse.RawDescriptionHelpFormatter, argparse.ArgumentDefaultsHelpFormatter):
    pass


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run(*command: object, env: Mapping[str, str] | None = None, cwd: Path = ROOT) -> str:
    """A command's standard output. A contender that fails ends the benchmark: it has no figure."""
    words = [str(word) for word in command]
    # Without its compiled files, every contender would start more slowly than it does for a user.
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **(env or {})}
    done = subprocess.run(words, cwd=cwd, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{shlex.join(words)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(contenders: Mapping[str, Callable[[], float]], rounds: int) -> Samples:
    """Call each contender once a round, so that a drift in the machine's speed touches all alike."""
    samples: Samples = {name: [] for name in contenders}
    for number in range(1, rounds + 1):
        for name, measure in contenders.items():
            samples[name].append(measure())
            say(f"round {number} of {rounds}: {name}: {digits(samples[name][-1])}")
    return samples


def report(
    key: str,
    title: str,
    unit: str,
    samples: Mapping[str, Sequence[float]],
    *,
    baselines: Sequence[str] = (),
    lower_is_better: bool = False,
) -> None:
    """Print medians, spreads and ratios to each baseline (above 1 is better), and save them under `key`."""
    medians = {name: statistics.median(values) for name, values in samples.items()}
    rows = [["", unit, "spread", *(f"to {name}" for name in baselines)]]
    for name, values in samples.items():
        spread = f"{digits(min(values))} to {digits(max(values))}" if len(values) > 1 else "one round"
        ratios = ((medians[name] / medians[base]) ** (-1 if lower_is_better else 1) for base in baselines)
        rows.append([name, digits(medians[name]), spread, *(f"{ratio:.2f}x" for ratio in ratios)])
    print_table(f"{title} ({hardware()})", rows)
    figures = {"title": title, "unit": unit, "hardware": hardware(), "samples": dict(samples)}
    text = json.dumps({"version": FIGURES_VERSION, **figures}, indent=1)
    write_text_atomically(work_folder("figures") / f"{key}.json", text)


def saved_report(key: str) -> dict[str, Any] | None:
    path = work_folder("figures") / f"{key}.json"
    return json.loads(path.read_text()) if path.exists() else None


def print_table(title: str, rows: Sequence[Sequence[str]]) -> None:
    """A Markdown table whose first row is its head."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    print(f"\n{title}\n")
    for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), "|")
    sys.stdout.flush()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{cores()} cores of {next(names, platform.machine())}"


def digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

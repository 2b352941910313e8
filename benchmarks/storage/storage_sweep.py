"""Fail each file call of an extraction, an export and a `verify --repair` in turn, once.

Each time, the command must give a calm run's results, or name the cause and give them when it is run again.
Needs FUSE.
"""

import argparse
import errno
import io
import os
import random
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.support.harness import print_table, say
from rayjobs.cli.main import main as rayjobs
from rayjobs.cluster.session import connection, embedded_ray
from rayjobs.engine.state.failures import Status
from rayjobs.engine.state.status import read_state
from tests.support.corpora import QUICK, make_corpus, results
from tests.support.faulty_storage import Fault, faulty_storage, why_no_fuse
from tests.support.markers import write_marker_model
from tests.support.poses import store

CAUSES = os.strerror(errno.EIO), os.strerror(errno.ESTALE)
# In turn. A late call takes effect before it fails, as when a server's answer is lost.
KINDS: list[dict[str, Any]] = [{}, {"is_late": True}, {"error": errno.ESTALE}]


@dataclass(frozen=True)
class Scenario:
    prepare: Callable[[Path], object]
    command: Callable[[Path], list[object]]
    outcome: Callable[[Path], dict[str, Any]]
    """What stands as finished, by name."""
    status: int = 0


def _prepare_extraction(root: Path) -> None:
    make_corpus(root / "videos", short=6, long=20)
    write_marker_model(root.parent / "model")


def _extraction(root: Path) -> list[object]:
    """One video is a single segment, and the other is joined from two."""
    options = "--model", root.parent / "model", "--workers", 1, "--segment-frames", 12, "--delete-source"
    return ["extract", root / "videos/manifest.txt", "--out", root / "dataset", "--local", *options, *QUICK]


def _extracted(root: Path) -> dict[str, Any]:
    found: dict[str, Any] = results(root / "dataset")
    for video_id in ("short", "long"):
        if video_id not in found and not (root / f"videos/{video_id}.mp4").exists():
            found[video_id] = "lost"
    if (root / "dataset").exists():
        statuses = read_state(root / "dataset").statuses
        found |= {key: one for key, one in statuses.items() if one in (Status.FAILED, Status.SKIPPED)}
    return found


def _prepare_dataset(root: Path) -> None:
    for video_id in "ab":
        store(root / "dataset", video_id)


def _export(target: str) -> Scenario:
    def exported(root: Path) -> dict[str, Any]:
        if target == "native":
            return dict(results(root / "out"))
        shown = (path for path in (root / "out").glob("*") if not path.name.startswith("."))
        return {
            path.name: {one.name: one.read_bytes() for one in path.glob("*")} or path.read_bytes()
            for path in shown
        }

    def command(root: Path) -> list[object]:
        return ["export", root / "dataset", "--to", target, "--out", root / "out"]

    return Scenario(_prepare_dataset, command, exported)


def _prepare_damage(root: Path) -> None:
    _prepare_dataset(root)
    (root / "dataset/b/npz/poses.npz").write_bytes(b"damaged")


def _rejected(root: Path) -> dict[str, Any]:
    return {path.parts[-3]: "rejected" for path in root.glob("dataset/*/npz/.rejected")}


SCENARIOS = {
    "extract": Scenario(_prepare_extraction, _extraction, _extracted),
    **{f"export --to {target}": _export(target) for target in ("native", "openpose", "pose")},
    "verify --repair": Scenario(
        _prepare_damage, lambda root: ["verify", root / "dataset", "--repair"], _rejected, status=1
    ),
}


def run(command: list[object]) -> tuple[object, str]:
    """In this process, which is connected to Ray. An exception that gets out would be a traceback."""
    words, output = [str(word) for word in command], io.StringIO()
    try:
        connected = patch("rayjobs.cluster.session.ray_session", lambda **_: nullcontext())
        with redirect_stdout(output), redirect_stderr(output), connected:
            rayjobs(words)
    except SystemExit as end:
        return end.code, output.getvalue()
    except Exception as error:
        return None, f"{output.getvalue()}Traceback: {error!r}"


def sweep(name: str, folder: Path, choose: Callable[[range], Any]) -> Iterator[tuple[str, str | None]]:
    """For each call that is chosen by its number: how the command ended, and what was wrong, if anything."""
    scenario = SCENARIOS[name]
    scenario.prepare(folder / "start")
    with faulty_storage(folder) as storage:
        command = scenario.command(storage.path)

        def run_anew(*faults: Fault) -> tuple[object, str]:
            for path in storage.disk.iterdir():
                shutil.rmtree(path)
            shutil.copytree(folder / "start", storage.disk, dirs_exist_ok=True)
            storage.order(*faults)
            return run(command)

        status, output = run_anew()
        calm = scenario.outcome(storage.disk)
        assert status == scenario.status and calm, output
        for number in choose(range(len(storage.calls()))):
            status, output = run_anew(Fault(skip=number, **KINDS[number % len(KINDS)]))
            failed, outcome = storage.failed(), scenario.outcome(storage.disk)
            storage.order()
            ending, problem = "succeeded" if failed else "not reached", None
            if "Traceback" in output or any(calm.get(key) != value for key, value in outcome.items()):
                problem = "a traceback, a wrong result or a video blamed"
            elif (status, outcome) != (scenario.status, calm):
                ending, (again, more) = "finished when run again", run(command)
                if not status or not any(cause in output for cause in CAUSES):
                    problem = "it did not name the cause"
                elif again not in (0, scenario.status) or scenario.outcome(storage.disk) != calm:
                    problem, output = "it did not finish when run again", output + more
            yield ending, problem and f"{name}, call {number} {failed}: {problem}\n{output}"


def _sweep_share(
    name: str, share: int, shares: int, most: int | None, ray: Mapping[str, str]
) -> Counter[str]:
    def choose(numbers: range) -> list[int]:
        return random.Random(1).sample(numbers, len(numbers))[:most][share::shares]

    endings: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder, patch.dict("os.environ", ray), connection(ray):
        for ending, problem in sweep(name, Path(folder), choose):
            endings.update([ending, *["problems"] * bool(problem)])
            if problem or endings.total() % 50 == 0:
                say(problem or f"{name}: {dict(endings)}")
    return endings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SCENARIOS, action="append")
    parser.add_argument("--calls", type=int, help="fail only so many of each command's calls")
    parser.add_argument("--at-once", type=int, default=2, help="commands that run side by side")
    options = parser.parse_args()
    if reason := why_no_fuse():
        sys.exit(reason)
    shares, columns = options.at_once, ("succeeded", "finished when run again", "not reached", "problems")
    rows = [["", *columns]]
    with (
        embedded_ray(cpus=4 * shares, gpus=0) as ray,
        ProcessPoolExecutor(shares, get_context("spawn")) as pool,
    ):
        for name in options.only or SCENARIOS:
            parts = [pool.submit(_sweep_share, name, n, shares, options.calls, ray) for n in range(shares)]
            endings = sum((part.result() for part in parts), Counter())
            rows.append([name, *(str(endings[column]) for column in columns)])
    print_table("Each file call failed once", rows)
    sys.exit(any(row[-1] != "0" for row in rows[1:]))


if __name__ == "__main__":
    main()

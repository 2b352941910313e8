"""`rayjobs status`"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rayjobs.cli import command
from rayjobs.cluster.workers import Holds
from rayjobs.console import counted, duration, printable_lines
from rayjobs.engine.state.failures import Location, Status, failure_lines
from rayjobs.engine.state.status import State, read_state
from rayjobs.slurm.queries import QueuedJob

_JSON_VERSION = 1
_REFRESH_S = 2.0


@command()
def status(
    dataset: Annotated[Path, Argument(help="The folder that `rayjobs extract` or `map` writes to.")],
    in_json: Annotated[bool, Option("--json", help="For programs, and with every failure.")] = False,
    watch: Annotated[bool, Option("--watch", "-w", help="Keep it fresh until Ctrl-C.")] = False,
) -> None:
    """Show a dataset's progress, failures, speed and ETA. Needs no cluster."""

    holds = Holds()

    def read() -> str:
        state = read_state(dataset)
        counts = state.counts()
        held = holds.among(state.slurm_jobs) if counts[Status.PENDING] or counts[Status.RUNNING] else []
        if in_json:
            return json.dumps(_as_json(state, held), indent=None if watch else 1)
        return _as_text(dataset, state, held)

    if not watch:
        print(read())
    elif sys.stdout.isatty() and not in_json:
        _redraw(_changes(read))
    else:
        for text in _changes(read):
            print(text, end="\n" if in_json else "\n\n", flush=True)


def _changes(read: Callable[[], str]) -> Iterator[str]:
    """A large dataset is read less often, since its storage is everyone's."""
    shown = None
    while True:
        started_at = time.monotonic()
        text = read()
        pause_s = max(_REFRESH_S, 4 * (time.monotonic() - started_at))
        if text != shown:
            yield (shown := text)
        time.sleep(pause_s)


def _redraw(texts: Iterator[str]) -> None:
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) as live:
        for text in texts:
            live.update(Text(text), refresh=True)


def _as_json(state: State, held: list[QueuedJob]) -> dict[str, Any]:
    return {
        "version": _JSON_VERSION,
        "total": len(state.statuses),
        **{status.value: count for status, count in state.counts().items()},
        "running_jobs": state.running_jobs,
        "gpus_at_work": state.gpus_at_work,
        "held_jobs": [{"id": job.id, "reason": job.reason} for job in held],
        "frames_per_s": state.frames_per_s,
        "eta_s": state.eta_s,
        "failures": [
            {"status": status, "cause": cause, "videos": video_ids}
            for status, cause, video_ids in state.by_cause()
        ],
        "tries": {
            video_id: [*map(asdict, failure.tries)]
            for video_id, failure in state.failures.items()
            if failure.tries
        },
        "quarantined": [quarantine._asdict() for quarantine in state.quarantined],
    }


def _as_text(dataset: Path, state: State, held: list[QueuedJob]) -> str:
    lines = [f"{counted(len(state.statuses), 'video')} in {dataset}"]
    lines += [f"  {status:<8} {count:>9,}" for status, count in state.counts().items()]
    speed = f"{state.frames_per_s:,.1f} frames/s" if state.frames_per_s else "no frames yet"
    if state.running_jobs:
        eta = "unknown until a video is finished" if state.eta_s is None else duration(state.eta_s)
        gpus = f" on {counted(state.gpus_at_work, 'GPU')}" if state.gpus_at_work else ""
        lines.append(f"{counted(state.running_jobs, 'job')} at work{gpus}: {speed}, ETA {eta}")
    else:
        lines.append("No job is at work." + (f" The last one made {speed}." if state.frames_per_s else ""))
    lines += [f"{job.describe_hold()}." for job in held]
    for status, cause, video_ids in state.by_cause():
        videos = [(key, state.failures[key].tries) for key in video_ids]
        lines += failure_lines(status, cause, videos)
    lines += [f"Quarantined: {Location(host, gpu)}: {cause}" for host, gpu, cause in state.quarantined]
    return printable_lines("\n".join(lines))

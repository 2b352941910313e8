"""`rayjobs status`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rayjobs.cli import command
from rayjobs.console import counted, duration, printable_lines
from rayjobs.dataset.state.failures import Location, failure_lines
from rayjobs.dataset.state.status import State, read_state

_JSON_VERSION = 1


@command()
def status(
    dataset: Annotated[Path, Argument(help="The folder that `rayjobs extract` or `map` writes to.")],
    in_json: Annotated[bool, Option("--json", help="For programs, and with every failure.")] = False,
) -> None:
    """Show a dataset's progress, failures, speed and ETA. Needs no cluster."""
    state = read_state(dataset)
    print(json.dumps(_as_json(state), indent=1) if in_json else _as_text(dataset, state))


def _as_json(state: State) -> dict[str, Any]:
    return {
        "version": _JSON_VERSION,
        "total": len(state.statuses),
        **{status.value: count for status, count in state.counts().items()},
        "running_jobs": state.running_jobs,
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


def _as_text(dataset: Path, state: State) -> str:
    lines = [f"{counted(len(state.statuses), 'video')} in {dataset}"]
    lines += [f"  {status:<8} {count:>9,}" for status, count in state.counts().items()]
    speed = f"{state.frames_per_s:,.1f} frames/s" if state.frames_per_s else "no frames yet"
    if state.running_jobs:
        eta = "unknown until a video is finished" if state.eta_s is None else duration(state.eta_s)
        lines.append(f"{counted(state.running_jobs, 'job')} at work: {speed}, ETA {eta}")
    else:
        lines.append("No job is at work." + (f" The last one made {speed}." if state.frames_per_s else ""))
    for status, cause, video_ids in state.by_cause():
        videos = [(key, state.failures[key].tries) for key in video_ids]
        lines += failure_lines(status, cause, videos)
    lines += [f"Quarantined: {Location(host, gpu)}: {cause}" for host, gpu, cause in state.quarantined]
    return printable_lines("\n".join(lines))

"""A dataset's state, as `rayjobs status` prints it."""

from pathlib import Path
from typing import Any

from rayjobs.dataset.state import State
from rayjobs.extract.devices import Device
from rayjobs.extract.wording import duration, trouble_lines, try_line
from rayjobs.text import counted, printable_lines

JSON_VERSION = 1


def as_json(state: State) -> dict[str, Any]:
    return {
        "version": JSON_VERSION,
        "total": len(state.statuses),
        **{status.value: count for status, count in state.counts().items()},
        "running_jobs": state.running_jobs,
        "frames_per_s": state.frames_per_s,
        "eta_s": state.eta_s,
        "failures": [
            {"status": status, "cause": cause, "videos": video_ids}
            for status, cause, video_ids in state.by_cause()
        ],
        "tries": {video_id: trouble.tries for video_id, trouble in state.troubles.items() if trouble.tries},
        "quarantined": [quarantine._asdict() for quarantine in state.quarantined],
    }


def as_text(dataset: Path, state: State) -> str:
    lines = [f"{counted(len(state.statuses), 'video')} in {dataset}"]
    lines += [f"  {status:<8} {count:>9,}" for status, count in state.counts().items()]
    speed = f"{state.frames_per_s:,.1f} frames/s" if state.frames_per_s else "no frames yet"
    if state.running_jobs:
        eta = "unknown until a video is finished" if state.eta_s is None else duration(state.eta_s)
        lines.append(f"{counted(state.running_jobs, 'job')} at work: {speed}, ETA {eta}")
    else:
        lines.append("No job is at work." + (f" The last one made {speed}." if state.frames_per_s else ""))
    for status, cause, video_ids in state.by_cause():
        videos = [(key, [try_line(**one) for one in state.troubles[key].tries]) for key in video_ids]
        lines += trouble_lines(status, cause, videos)
    lines += [f"Quarantined: {Device(host, gpu)}: {cause}" for host, gpu, cause in state.quarantined]
    return printable_lines("\n".join(lines))

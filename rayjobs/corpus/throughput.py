"""A dataset's speed, over time and by GPU."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rayjobs.dataset import layout
from rayjobs.engine.state.status import FinishedSegment

_MAX_BINS = 96
_SHORTEST_S = 1e-3


class Timeline(NamedTuple):
    start: float
    bin_s: float
    frames_per_s: list[float]


class GpuSpeed(NamedTuple):
    host: str
    gpu: str | None
    frames: int
    busy_s: float
    frames_per_s: float


def over_time(segments: Sequence[FinishedSegment]) -> Timeline | None:
    """Each segment's frames are spread evenly over the time that it took."""
    if not segments:
        return None
    ends, frames, seconds = np.array([(one.time, one.frames, one.seconds) for one in segments]).T
    seconds = np.maximum(seconds, _SHORTEST_S)
    starts = ends - seconds
    start, span_s = starts.min(), max(1.0, ends.max() - starts.min())
    edges = np.linspace(start, start + span_s, min(_MAX_BINS, math.ceil(span_s)) + 1)
    done = [(frames * np.clip((edge - starts) / seconds, 0, 1)).sum() for edge in edges]
    bin_s = float(edges[1] - edges[0])
    return Timeline(float(start), bin_s, (np.diff(done) / bin_s).tolist())


def by_device(segments: Sequence[FinishedSegment]) -> list[GpuSpeed]:
    """The slowest first, since that is the one to look for."""
    groups = defaultdict(list)
    for segment in segments:
        groups[segment.host, segment.gpu].append(segment)
    devices = []
    for (host, gpu), own in groups.items():
        frames, busy_s = sum(one.frames for one in own), _busy_s(own)
        devices.append(GpuSpeed(host, gpu, frames, busy_s, frames / busy_s))
    return sorted(devices, key=lambda device: device.frames_per_s)


def _busy_s(segments: Sequence[FinishedSegment]) -> float:
    """Time in which several actors shared the device counts once."""
    total_s, covered_until = 0.0, -math.inf
    for start, end in sorted((one.time - one.seconds, one.time) for one in segments):
        total_s += max(0.0, end - max(start, covered_until))
        covered_until = max(covered_until, end)
    return max(total_s, _SHORTEST_S)


def segments_from_markers(dataset: Path, video_ids: Iterable[str]) -> list[FinishedSegment]:
    """A corpus without journals still says when each video was finished, though not where."""
    segments = []
    for video_id in video_ids:
        try:
            marker = layout.read_marker(dataset, video_id) or {}
            finished = datetime.fromisoformat(marker["completed_at"]).timestamp()
            segments.append(FinishedSegment(finished, int(marker["frames"]), 0.0, "", None))
        except (KeyError, ValueError, OSError):
            continue
    return segments

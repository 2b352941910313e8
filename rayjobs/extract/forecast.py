"""`extract --plan`: what a run would cost, from the videos' headers and a timed sample."""

import math
import random
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import ray
from ray.exceptions import RayError

from rayjobs.console import counted, duration, printable_lines
from rayjobs.dataset import layout, settings
from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.dataset.manifest.entries import Entry
from rayjobs.dataset.results import write_result
from rayjobs.dataset.state.failures import failure_lines
from rayjobs.engine.driver import Session
from rayjobs.engine.messages import VideoFile
from rayjobs.engine.pool import most_gpus_on_a_node
from rayjobs.engine.triage import NOT_FOUND
from rayjobs.errors import RayjobsError, VideoError
from rayjobs.extract.job import choose_provider, load_for
from rayjobs.extract.joining import describe
from rayjobs.extract.precision import settle_precision
from rayjobs.extract.probing import Footage, Prober
from rayjobs.extract.request import Request
from rayjobs.extract.segment import ModelError, SegmentRunner
from rayjobs.hardware import allowed_cpus
from rayjobs.pose.options import CPU_PROVIDERS
from rayjobs.storage.retries import StorageError
from rayjobs.video.reader import Video

_MOST_PROBED = 2000
_SAMPLED_VIDEOS = 5
_SAMPLED_FRAMES = {"cpu": 240, "gpu": 1440}
_SAMPLE_S = 4.0  # a video; the frames under way are then let go


class _Probed(NamedTuple):
    source: VideoFile
    footage: Footage
    frames: int  # before the stride


class _Sample(NamedTuple):
    frames: int = 0
    people: int = 0
    seconds: float = 0.0
    stored_bytes: int = 0


def forecast(request: Request, entries: Sequence[Entry], session: Session) -> tuple[str, int]:
    """The text and the exit status. Writes nothing in the dataset."""
    with settle_precision(request, session) as (request, session):
        return _forecast(request, entries, session)


def _forecast(request: Request, entries: Sequence[Entry], session: Session) -> tuple[str, int]:
    format = settings.check(request.dataset, request.settings)["format"]
    request = replace(request, format=format)
    left = [
        one for one in entries if request.run.force or not layout.is_complete(request.dataset, one.video_id)
    ]
    chosen = random.Random(0).sample(left, min(len(left), _MOST_PROBED))
    with ThreadPoolExecutor(2 * allowed_cpus()) as threads:
        outcomes = list(threads.map(partial(_probe, Prober(request.sampling, is_rough=True)), chosen))
    probed = [one for one in outcomes if isinstance(one, _Probed)]
    unreadable = defaultdict(list)
    for entry, outcome in zip(chosen, outcomes, strict=True):
        if isinstance(outcome, str):
            unreadable[outcome].append((entry.name if entry.path or entry.clip else entry.video_id, ()))
    scale = len(left) / max(1, len(chosen))
    lines = [
        f"{counted(len(entries), 'video')}: {len(entries) - len(left):,} complete, "
        f"{len(probed) * scale:,.0f} to extract, {(len(chosen) - len(probed)) * scale:,.0f} unreadable"
        + (f" (judged from {len(chosen):,} of them)" if scale > 1 else "")
    ]
    if probed:
        with session():
            hardware, has_gpus = request.hardware, bool(most_gpus_on_a_node())
            provider = (not has_gpus and hardware.cpu_provider) or choose_provider(
                hardware.provider, has_gpus
            )
            sample = _sample_on_ray(request, provider, probed)
        lines += _costs(request, provider, probed, scale, sample)
    for cause, videos in sorted(unreadable.items(), key=lambda group: -len(group[1])):
        lines += failure_lines("unreadable", cause, sorted(videos))
    return printable_lines("\n".join(lines)), int(bool(unreadable))


def _probe(prober: Prober, entry: Entry) -> _Probed | str:
    """Or why it can't be read."""
    if entry.fault or entry.path is None:
        return entry.fault or NOT_FOUND
    try:
        source = VideoFile.at(entry)
        probed = prober.probe(source)
        frames, timeline = probed.frames, probed.info.timeline
        if not frames:
            frames = sum(len(one) for _, one in Video(Path(entry.path), timeline).select(1, sys.maxsize))
        return _Probed(source, probed.info, frames)
    except FileNotFoundError:
        return "no such file"
    except (VideoError, StorageError) as error:
        return error.cause
    except OSError as error:
        return str(error.strerror)


def _sample_on_ray(request: Request, provider: str, probed: list[_Probed]) -> _Sample:
    # Long videos hold most of the frames, so they should be most of the sample.
    draws = random.Random(0).choices(probed, [one.frames for one in probed], k=_SAMPLED_VIDEOS)
    task = ray.remote(_time_sample).options(
        num_gpus=int(provider not in CPU_PROVIDERS), max_retries=0, name="sample"
    )
    try:
        sample: _Sample = ray.get(task.remote(request, provider, list(dict.fromkeys(draws))))
    except RayError as error:
        cause = getattr(error, "cause", error)
        raise (
            cause if isinstance(cause, RayjobsError) else RayjobsError(f"the sample failed: {cause}")
        ) from None
    if not sample.frames:
        raise RayjobsError("none of the sampled videos could be read")
    return sample


def _time_sample(request: Request, provider: str, videos: list[_Probed]) -> _Sample:
    gpus_here = max(1, ray.cluster_resources().get("GPU", 0) / len(ray.nodes()))  # type: ignore[no-untyped-call]
    threads = 1 if provider in CPU_PROVIDERS else max(1, int(allowed_cpus() / gpus_here))
    sampling = request.sampling
    runner = SegmentRunner(
        load_for(request, provider, request.hardware.batch_size, threads), sampling, threads
    )
    length = _SAMPLED_FRAMES["cpu" if provider in CPU_PROVIDERS else "gpu"] * sampling.frame_stride

    def sample(video: _Probed) -> _Sample:
        try:
            numbers = range(1, 1 + length, sampling.frame_stride)
            frames, seconds = runner.estimate(
                video.source.path, numbers, limit_s=_SAMPLE_S, timeline=video.footage.timeline
            )
        except VideoError:
            return _Sample()
        except ModelError as failed:
            raise failed.error from None
        if not len(frames):
            return _Sample()
        # A sample that ran out of time may have holes, which no result has.
        frames = replace(frames, frame_index=np.array(numbers[: len(frames)], np.int32))
        stored_bytes = _stored_bytes(request, video.source, video.footage, frames)
        return _Sample(len(frames), len(frames.people), seconds["busy"], stored_bytes)

    # All at once, as an actor would have them.
    with closing(runner), ThreadPoolExecutor(len(videos)) as callers:
        return _Sample(*map(sum, zip(*callers.map(sample, videos), strict=True)))


def _stored_bytes(request: Request, source: VideoFile, footage: Footage, frames: PoseFrames) -> int:
    assert request.format
    with tempfile.TemporaryDirectory() as folder:
        meta = describe(request, source, footage, int(frames.frame_index[-1]))
        write_result(Path(folder), meta, [frames], request.format)
        return sum(path.stat().st_size for path in Path(folder).rglob("*.npz"))


def _costs(
    request: Request, provider: str, probed: list[_Probed], scale: float, sample: _Sample
) -> list[str]:
    sampling = request.sampling
    videos = len(probed) * scale
    frames = scale * sum(math.ceil(one.frames / sampling.frame_stride) for one in probed)
    length_s = scale * sum(one.frames / float(one.footage.timeline.fps) for one in probed)
    rate, unit = sample.frames / sample.seconds, "core" if provider in CPU_PROVIDERS else "GPU"
    files = videos + (frames if request.format is layout.Format.SIGNVERSE_PER_FRAME else videos)
    nearest = next(folder for folder in (request.dataset, *request.dataset.parents) if folder.exists())
    return [
        f"Frames  {frames:,.0f}, from {duration(length_s)} of video",
        f"Sample  {counted(sample.frames, 'frame')} at {rate:,.1f} frames/s on one {unit}, "
        f"with {sample.people / sample.frames:.1f} people a frame",
        f"Time    {_three_figures(frames / rate / 3600)} {unit}-hours"
        + (" (no GPU is here to predict GPU-hours on)" if provider in CPU_PROVIDERS else ""),
        f"Disk    {_size(frames * sample.stored_bytes / sample.frames)}, "
        f"with {_size(shutil.disk_usage(nearest).free)} free",
        f"Files   {files:,.0f}, in {counted(2 * videos, 'folder')}",
    ]


def _three_figures(value: float) -> str:
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def _size(count: float) -> str:
    power = min(4, int(math.log10(max(count, 1)) // 3))
    return f"{count / 1000**power:,.1f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"

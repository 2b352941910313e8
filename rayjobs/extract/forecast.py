"""`extract --plan`: what a run would cost, from the videos' headers and a timed sample."""

import math
import random
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import ray

from rayjobs.console import counted, duration, printable_lines, three_figures
from rayjobs.dataset import layout, settings
from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.dataset.results import write_result
from rayjobs.engine.actors.pool import most_gpus_on_a_node
from rayjobs.engine.driver import Session
from rayjobs.errors import RayjobsError, VideoError
from rayjobs.extract.job import choose_provider, load_for
from rayjobs.extract.request import Request
from rayjobs.extract.segment import ModelError, SegmentRunner
from rayjobs.extract.settling import settle
from rayjobs.extract.stage import describe
from rayjobs.extract.survey import Readable, Survey
from rayjobs.extract.trials import results_of
from rayjobs.hardware import allowed_cpus
from rayjobs.inputs.entries import Entry
from rayjobs.inputs.extent import Extent
from rayjobs.inputs.video_file import VideoFile
from rayjobs.pose.options import CPU_PROVIDERS

_SAMPLED_VIDEOS = 5
_SAMPLED_FRAMES = {"cpu": 240, "gpu": 1440}
_SAMPLE_S = 4.0  # a video; the frames under way are then let go


class _Sample(NamedTuple):
    frames: int = 0
    people: int = 0
    seconds: float = 0.0
    stored_bytes: int = 0


def forecast(request: Request, entries: Sequence[Entry], session: Session) -> tuple[str, int]:
    """The text and the exit status. Writes nothing in the dataset."""
    with settle(request, session) as (request, session):
        return _forecast(request, entries, session)


def _forecast(request: Request, entries: Sequence[Entry], session: Session) -> tuple[str, int]:
    format = settings.check(request.dataset, request.settings)["format"]
    request = replace(request, format=format)
    left = [
        one for one in entries if request.run.force or not layout.is_complete(request.dataset, one.video_id)
    ]
    survey = Survey(request.sampling, left)
    probed, scale = survey.readable, survey.scale
    lines = [
        f"{counted(len(entries), 'video')}: {len(entries) - len(left):,} complete, "
        f"{len(probed) * scale:,.0f} to extract, {(survey.probed - len(probed)) * scale:,.0f} unreadable"
        + (f" (judged from {survey.probed:,} of them)" if scale > 1 else "")
    ]
    if probed:
        with session():
            hardware, has_gpus = request.hardware, bool(most_gpus_on_a_node())
            provider = (not has_gpus and hardware.cpu_provider) or choose_provider(
                hardware.provider, has_gpus, hardware.auto_on_cpus
            )
            sample = _sample_on_ray(request, provider, probed)
        lines += _costs(request, provider, survey, sample)
    unreadable = survey.failure_lines()
    return printable_lines("\n".join(lines + unreadable)), int(bool(unreadable))


def _sample_on_ray(request: Request, provider: str, probed: list[Readable]) -> _Sample:
    # Long videos hold most of the frames, so they should be most of the sample.
    draws = random.Random(0).choices(probed, [one.frames for one in probed], k=_SAMPLED_VIDEOS)
    task = ray.remote(_time_sample).options(
        num_gpus=int(provider not in CPU_PROVIDERS), max_retries=0, name="sample"
    )
    sample: _Sample = results_of([task.remote(request, provider, list(dict.fromkeys(draws)))])[0]
    if not sample.frames:
        raise RayjobsError("none of the sampled videos could be read")
    return sample


def _time_sample(request: Request, provider: str, videos: list[Readable]) -> _Sample:
    gpus_here = max(1, ray.cluster_resources().get("GPU", 0) / len(ray.nodes()))  # type: ignore[no-untyped-call]
    threads = 1 if provider in CPU_PROVIDERS else max(1, int(allowed_cpus() / gpus_here))
    sampling = request.sampling
    runner = SegmentRunner(
        load_for(request, provider, request.hardware.batch_size, threads), sampling, threads
    )
    length = _SAMPLED_FRAMES["cpu" if provider in CPU_PROVIDERS else "gpu"] * sampling.frame_stride

    def sample(video: Readable) -> _Sample:
        try:
            numbers = range(1, 1 + length, sampling.frame_stride)
            frames, seconds = runner.estimate(
                video.source.path, numbers, limit_s=_SAMPLE_S, timeline=video.extent.timeline
            )
        except VideoError:
            return _Sample()
        except ModelError as failed:
            raise failed.error from None
        if not len(frames):
            return _Sample()
        # A sample that ran out of time may have holes, which no result has.
        frames = replace(frames, frame_index=np.array(numbers[: len(frames)], np.int32))
        stored_bytes = _stored_bytes(request, video.source, video.extent, frames)
        return _Sample(len(frames), len(frames.people), seconds["busy"], stored_bytes)

    # All at once, as an actor would have them.
    with closing(runner), ThreadPoolExecutor(len(videos)) as callers:
        return _Sample(*map(sum, zip(*callers.map(sample, videos), strict=True)))


def _stored_bytes(request: Request, source: VideoFile, extent: Extent, frames: PoseFrames) -> int:
    assert request.format
    with tempfile.TemporaryDirectory() as folder:
        meta = describe(request, source.video_id, extent, int(frames.frame_index[-1]))
        write_result(Path(folder), meta, [frames], request.format)
        return sum(path.stat().st_size for path in Path(folder).rglob("*.npz"))


def _costs(request: Request, provider: str, survey: Survey, sample: _Sample) -> list[str]:
    probed, scale, frames = survey.readable, survey.scale, survey.frames
    videos = len(probed) * scale
    length_s = scale * sum(one.frames / float(one.extent.timeline.fps) for one in probed)
    rate, unit = sample.frames / sample.seconds, "core" if provider in CPU_PROVIDERS else "GPU"
    files = videos + (frames if request.format is layout.Format.SIGNVERSE_PER_FRAME else videos)
    nearest = next(folder for folder in (request.dataset, *request.dataset.parents) if folder.exists())
    return [
        f"Frames  {frames:,.0f}, from {duration(length_s)} of video",
        f"Sample  {counted(sample.frames, 'frame')} at {rate:,.1f} frames/s on one {unit}, "
        f"with {sample.people / sample.frames:.1f} people a frame",
        f"Time    {three_figures(frames / rate / 3600)} {unit}-hours"
        + (" (no GPU is here to predict GPU-hours on)" if provider in CPU_PROVIDERS else ""),
        f"Disk    {_size(frames * sample.stored_bytes / sample.frames)}, "
        f"with {_size(shutil.disk_usage(nearest).free)} free",
        f"Files   {files:,.0f}, in {counted(2 * videos, 'folder')}",
    ]


def _size(count: float) -> str:
    power = min(4, int(math.log10(max(count, 1)) // 3))
    return f"{count / 1000**power:,.1f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"

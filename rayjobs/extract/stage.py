"""Poses as a stage: an actor loads the networks, estimates segments, and joins them into a result."""

import sys
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from rayjobs.dataset.clips import MAX_OVERRUN_S, PAST_THE_END
from rayjobs.dataset.formats.archive import BadResult, Unreadable
from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.layout import POSES, Format
from rayjobs.dataset.origin import Origin
from rayjobs.dataset.results import write_result
from rayjobs.engine.messages import Probed, Report, SharedError, Stale
from rayjobs.engine.stage import ActorStage, Parts, Work
from rayjobs.engine.state.failures import Location
from rayjobs.errors import VideoError
from rayjobs.extract.probing import Prober
from rayjobs.extract.request import Request
from rayjobs.extract.segment import ModelError, SegmentRunner
from rayjobs.inputs.extent import Extent
from rayjobs.inputs.video import Video
from rayjobs.inputs.video_file import VideoFile
from rayjobs.pose.loading import LoadedModel
from rayjobs.storage.retries import retry
from rayjobs.storage.writing import remove
from rayjobs.video import reader


class PoseStage(ActorStage):
    def __init__(
        self, request: Request, format: Format, model: LoadedModel, location: Location, threads: int
    ) -> None:
        self._request = request
        self._format = format
        self._model = model
        self._location = location
        self._prober = Prober(request.sampling)
        self._runner = SegmentRunner(model, request.sampling, threads)

    def probe(self, source: VideoFile) -> Probed:
        return self._prober.probe(source)

    def process(self, video: Video, out: Path) -> Work:
        extent = video.extent
        numbers = range(video.numbers.start, video.numbers.stop, self._request.sampling.frame_stride)
        try:
            frames, seconds = self._runner.estimate(
                extent.path,
                numbers,
                tag=(video.id, video.numbers),
                index=extent.index,
                timeline=extent.timeline,
            )
        except ModelError as failed:
            raise SharedError(failed.error, failed.tags) from None
        is_last = len(frames) < len(numbers)
        is_result = is_last and video.may_finish  # which saves a short video half of its file calls
        started = time.perf_counter()
        if is_result:
            retry(lambda: self._write_result(video, [frames], [frames], out))
        else:
            frames.save(out / POSES)
        seconds["write"] += time.perf_counter() - started
        return Work(len(frames), is_last, is_result, seconds)

    def merge(self, parts: Parts, out: Path) -> None:
        self._write_result(parts.video, map(_read, parts), map(_read, reversed(parts)), out)

    def report(self) -> Report:
        runtime = self._model.runtime
        warnings = [f"{self._location}: {warning}" for warning in runtime.warnings]
        notes = [f"note: {note}" for note in runtime.notes]
        return Report(self._runner.frames + self._prober.activity, self._runner.frames, warnings + notes)

    def close(self) -> None:
        """End its threads. The model stays usable."""
        self._runner.close()

    def _write_result(
        self, video: Video, segments: Iterable[PoseFrames], backwards: Iterable[PoseFrames], out: Path
    ) -> None:
        """The segments are streamed, and only the last that has frames is read twice."""
        extent = video.extent
        last = next(filter(len, backwards), None)
        if last is None:
            raise VideoError(extent.path, PAST_THE_END if extent.clip else "the video has no frames")
        meta = describe(self._request, video.id, extent, self._total_frames(extent, last))
        times = None if self._request.sampling.fps else extent.timeline.times_of(np.array(meta.kept_frames))
        origin = _origin(extent.path, video.source.size_bytes, video.source.modified_ns)
        origin = replace(origin, span=video.source.entry.span)
        write_result(out, meta, segments, self._format, origin=origin, times=times)

    def _total_frames(self, extent: Extent, last: PoseFrames) -> int:
        total = int(last.frame_index[-1])
        timeline = extent.timeline
        if self._request.sampling.frame_stride > 1:  # The video may go on after the last frame that was kept.
            rest = reader.Video(Path(extent.path), timeline, index=extent.index).select(total, sys.maxsize)
            total = max((numbers[-1] for _, numbers in rest), default=total)
        if extent.clip and timeline.count - total > MAX_OVERRUN_S * timeline.fps:  # Headers lie, so only now.
            raise VideoError(extent.path, PAST_THE_END)
        return total


def describe(request: Request, video_id: str, extent: Extent, total_frames: int) -> Meta:
    return Meta(
        video_id,
        extent.path,
        *extent.size,
        request.sampling.fps or float(extent.timeline.fps),
        total_frames,
        request.model.name,
        request.model.hashes,
        request.sampling.settings,
        extent.clip,
        extent.text,
        extent.pixel_ratio,
        extent.steady_fps,
    )


@lru_cache(maxsize=16)
def _origin(path: str, size_bytes: int, modified_ns: int) -> Origin:
    """Cached for the file's other clips."""
    return Origin.of(path)


def _read(part: Path) -> PoseFrames:
    try:
        return PoseFrames.read(part / POSES)
    except BadResult as error:
        if isinstance(error, Unreadable) and isinstance(error.__context__, OSError):
            raise error.__context__ from None
        remove(part)
        raise Stale(f"a finished segment was lost ({error.cause})") from None

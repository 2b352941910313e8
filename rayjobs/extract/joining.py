"""From a video's segments to its result. The only place where a source video is ever deleted."""

import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from rayjobs.dataset.clips import MAX_OVERRUN_S, PAST_THE_END, Clip
from rayjobs.dataset.formats.archive import BadResult, Unreadable
from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.dataset.layout import MARKER, Format, result_folder
from rayjobs.dataset.origin import Origin
from rayjobs.dataset.results import Meta, read_back, write_result
from rayjobs.engine.messages import Finalize, Finalized, Stale, VideoFile
from rayjobs.errors import VideoError
from rayjobs.extract.probing import Footage
from rayjobs.extract.request import Request
from rayjobs.files import is_image_name
from rayjobs.storage.reading import is_folder
from rayjobs.storage.retries import StorageError, retry
from rayjobs.storage.writing import remove
from rayjobs.video.reader import Video, probe
from rayjobs.video.source import is_provably_whole


def describe(request: Request, source: VideoFile, footage: Footage, total_frames: int) -> Meta:
    sampling, model = request.sampling, request.model
    return Meta(
        source.video_id,
        source.path,
        *footage.size,
        sampling.fps or float(footage.timeline.fps),
        total_frames,
        model.name,
        model.hashes,
        sampling.settings,
        source.entry.clip,
        source.entry.text,
    )


def join(task: Finalize, request: Request, format: Format, whole: PoseFrames | None = None) -> Finalized:
    """From the task's saved segments, unless the `whole` video is at hand."""
    started, source, sampling = time.perf_counter(), task.source, request.sampling
    clip, timeline = source.entry.clip, task.info.timeline
    files = [task.workspace.segment_path(span) for span in task.spans]
    from_the_end = map(_read, reversed(files)) if whole is None else [whole]
    last = next(filter(len, from_the_end), None)
    if last is None:
        raise VideoError(source.path, PAST_THE_END if clip else "the video has no frames")

    if whole is None:  # before a long write, and again after it
        task.check_current()
    total_frames = int(last.frame_index[-1])
    if sampling.frame_stride > 1:  # the video may continue after the last frame that was kept
        rest = Video(Path(source.path), timeline, index=task.info.index).select(total_frames, sys.maxsize)
        total_frames = max((numbers[-1] for _, numbers in rest), default=total_frames)
    if clip and timeline.count - total_frames > MAX_OVERRUN_S * timeline.fps:  # Headers lie, so only now.
        raise VideoError(source.path, PAST_THE_END)
    meta = describe(request, source, task.info, total_frames)
    times = None if sampling.fps else timeline.times_of(np.array(meta.kept_frames))
    origin = replace(
        _origin(source.path, source.size_bytes, source.modified_ns), span=clip.span if clip else ""
    )
    chunks = map(_read, files) if whole is None else [whole]
    write_result(request.dataset, meta, chunks, format, task.check_current, origin=origin, times=times)
    if task.read_back and (problem := read_back(request.dataset, meta, format)):
        remove(result_folder(request.dataset, source.video_id) / MARKER)
        raise Stale(f"the result did not read back ({problem})")
    warning = delete(source, [clip]) if task.delete_source else None
    return Finalized(time.perf_counter() - started, warning)


@lru_cache(maxsize=16)
def _origin(path: str, size_bytes: int, modified_ns: int) -> Origin:
    """Cached for the file's other clips."""
    return Origin.of(path)


def _read(path: Path) -> PoseFrames:
    try:
        return PoseFrames.read(path)
    except BadResult as error:
        if isinstance(error, Unreadable) and isinstance(error.__context__, OSError):
            raise error.__context__ from None
        remove(path)
        raise Stale(f"a finished segment was lost ({error.cause})") from None


def delete(source: VideoFile, clips: Sequence[Clip | None]) -> str | None:
    """Once those clips are extracted, None being the whole video. Gives the reason if the source stays."""
    path = Path(source.path)
    try:
        if is_image_name(path.name) or is_folder(path):
            return f"{path} was kept: images are never deleted"
        if not retry(lambda: is_provably_whole(path)):
            return f"{path} was kept: it does not state its length, so it may be a download that has paused"
        if None not in clips and (gap_s := _first_gap_s(path, filter(None, clips))) is not None:
            return f"{path} was kept: its clips leave out the part from second {gap_s:g}"
        if not source.is_unchanged():
            return f"{path} was kept: it has changed since it was read"
        retry(lambda: path.unlink(missing_ok=True))
    except (OSError, StorageError, VideoError) as error:
        return f"{path} could not be deleted: {error.strerror if isinstance(error, OSError) else error.cause}"
    return None


def _first_gap_s(path: Path, clips: Iterable[Clip]) -> float | None:
    """None if the clips cover all of the video."""
    covered_s = 0.0
    for clip in sorted(clips, key=lambda clip: clip.start_s):
        if clip.start_s > covered_s:
            return covered_s
        covered_s = max(covered_s, clip.end_s)
    length_s = probe(path).duration_s
    return None if length_s and covered_s >= length_s else covered_s

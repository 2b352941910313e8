"""From a video's segments to its result. The only place where a source video is ever deleted."""

import time
from pathlib import Path

from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.dataset.layout import MARKER, Format, result_folder
from rayjobs.dataset.results import Meta, check_result, write_result
from rayjobs.engine.messages import Finalize, Finalized, Stale, VideoFile
from rayjobs.errors import VideoError
from rayjobs.extract.request import Request
from rayjobs.video.reader import read_frames


def describe(request: Request, source: VideoFile, size: tuple[int, int], total_frames: int) -> Meta:
    sampling, model = request.sampling, request.model
    return Meta(
        source.video_id,
        source.path,
        *size,
        sampling.fps,
        total_frames,
        model.name,
        model.hashes,
        sampling.settings,
    )


def join(task: Finalize, request: Request, format: Format) -> Finalized:
    started = time.perf_counter()
    files = [task.workspace.segment_path(span) for span in task.spans]
    filled = (frames for path in reversed(files) if len(frames := _read(path)))
    last = next(filled, None)
    if last is None:
        raise VideoError(task.source.path, "the video has no frames")

    task.check_current()
    total_frames = int(last.frame_index[-1])
    if request.sampling.frame_stride > 1:  # the video may continue after the last frame that was kept
        rest = read_frames(task.source.path, request.sampling.fps, start=total_frames, size=(16, 16))
        total_frames = max((number for number, _ in rest), default=total_frames)
    meta = describe(request, task.source, task.info, total_frames)
    write_result(request.dataset, meta, map(_read, files), format, task.check_current)
    warning = _delete_source(task, request.dataset) if task.delete_source else None
    return Finalized(time.perf_counter() - started, warning)


def _read(path: Path) -> PoseFrames:
    try:
        return PoseFrames.read(path)
    except BadResult as error:
        path.unlink(missing_ok=True)
        raise Stale(f"a finished segment was lost ({error.cause})") from None


def _delete_source(task: Finalize, dataset: Path) -> str | None:
    """Gives the reason if the source stays."""
    source = task.source
    if problem := check_result(dataset, source.video_id):
        (result_folder(dataset, source.video_id) / MARKER).unlink(missing_ok=True)
        raise Stale(f"the result did not read back ({problem})")
    if not source.is_unchanged():
        return f"{source.path} was kept: it has changed since it was read"
    try:
        Path(source.path).unlink()
    except OSError as error:
        return f"{source.path} could not be deleted: {error.strerror}"
    return None

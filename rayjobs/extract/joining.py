"""From a video's segments to its result. The only place where a source video is ever deleted."""

import time
from pathlib import Path

from rayjobs.dataset.archive import BadResult
from rayjobs.dataset.frames import PoseFrames
from rayjobs.dataset.layout import MARKER, result_folder
from rayjobs.dataset.results import Meta, check_result, write_result
from rayjobs.errors import VideoError
from rayjobs.extract.request import Request
from rayjobs.extract.tasks import Join, Joined, Source
from rayjobs.video.reader import read_frames


class Stale(Exception):
    """What a task was planned on no longer holds."""


def describe(request: Request, source: Source, size: tuple[int, int], total_frames: int) -> Meta:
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


def join(task: Join, request: Request) -> Joined:
    started = time.perf_counter()
    files = [task.workspace.segment_file(span) for span in task.spans]
    filled = (frames for path in reversed(files) if len(frames := _read(path)))
    last = next(filled, None)
    if last is None:
        raise VideoError(task.source.path, "the video has no frames")

    def check_still_ours() -> None:
        if not task.claim.stands():
            raise Stale("another job has taken the video over")
        if not task.source.is_unchanged():
            raise Stale("the file changed while it was being read")

    check_still_ours()
    total_frames = int(last.frame_index[-1])
    if request.sampling.frame_stride > 1:  # the video may go on after the last frame that was kept
        rest = read_frames(task.source.path, request.sampling.fps, start=total_frames, size=(16, 16))
        total_frames = max((number for number, _ in rest), default=total_frames)
    meta = describe(request, task.source, task.size, total_frames)
    write_result(request.dataset, meta, map(_read, files), task.format, check_still_ours)
    warning = _delete_source(task, request.dataset) if task.delete_source else None
    task.workspace.remove()
    return Joined(time.perf_counter() - started, warning)


def _read(path: Path) -> PoseFrames:
    try:
        return PoseFrames.read(path)
    except BadResult as error:
        path.unlink(missing_ok=True)
        raise Stale(f"a finished segment was lost ({error.cause})") from None


def _delete_source(task: Join, dataset: Path) -> str | None:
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

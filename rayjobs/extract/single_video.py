"""One video through the pose stage in this process, by the steps that the engine's actors take."""

import tempfile
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

from rayjobs.console import printable
from rayjobs.dataset.layout import POSES, Format
from rayjobs.dataset.loading import read_result
from rayjobs.dataset.poses import Poses
from rayjobs.engine.messages import Probed, SharedError
from rayjobs.engine.progress import Counts, open_progress
from rayjobs.engine.scheduling.segments import Cuts
from rayjobs.engine.stage import Parts
from rayjobs.engine.state.failures import Location
from rayjobs.engine.state.workspace import Span
from rayjobs.errors import VideoError
from rayjobs.extract.request import Request
from rayjobs.extract.stage import PoseStage
from rayjobs.files import refuse_url, split_suffix
from rayjobs.inputs.entries import Entry
from rayjobs.inputs.folders import absolute
from rayjobs.inputs.video import Video
from rayjobs.inputs.video_file import VideoFile
from rayjobs.pose.loading import LoadedModel

SEGMENT_FRAMES = 2880
"""A segment's thumbnails and people wait in memory until it ends."""
_QUIET_S = 1.0
_TICK_S = 0.25


def poses_of_video(
    path: Path, request: Request, model: LoadedModel, threads: int, shows_progress: bool
) -> Poses:
    """The result passes through a temporary folder, so that it is written and read as any other."""
    source = _source_at(path)
    # On Ctrl-C these end in reverse: closing the stage stops the thread, and only then does the folder go.
    with (
        tempfile.TemporaryDirectory(prefix="rayjobs-") as folder,
        ThreadPoolExecutor(1, "video") as thread,
        closing(PoseStage(request, Format.NATIVE, model, Location("", None), threads)) as stage,
    ):
        probed = stage.probe(source)
        work = thread.submit(_write_result, stage, source, probed, request.sampling.alignment, Path(folder))
        if shows_progress:
            _show_progress(work, stage, printable(path.name), probed.frames / request.sampling.frame_stride)
        work.result()
        if not source.is_unchanged():
            raise VideoError(source.path, "the file changed while it was being read")
        return read_result(Path(folder, POSES))


def _source_at(path: Path) -> VideoFile:
    refuse_url(path)
    full = Path(absolute(Path(), str(path)))
    video_id = full.name if full.is_dir() else split_suffix(full.name)[0]
    try:
        return VideoFile.at(Entry(video_id, str(full), line=1))
    except FileNotFoundError:
        raise VideoError(full, "the file is missing") from None
    except OSError as error:
        raise VideoError(full, str(error.strerror)) from None


def _write_result(stage: PoseStage, source: VideoFile, probed: Probed, alignment: int, out: Path) -> None:
    cuts = Cuts(probed.frames, alignment, cut_points=probed.cut_points)
    parts = Parts([], Video(source, probed.info))
    while not cuts.whole():
        numbers = cuts.cut(SEGMENT_FRAMES)
        part = out / str(numbers.start)
        part.mkdir()
        try:
            work = stage.process(Video(source, probed.info, numbers), part)
        except SharedError as failed:
            raise failed.error from None
        cuts.finish(Span(numbers.start, None if work.is_last else numbers.stop))
        parts.append(part)
    stage.merge(parts, out)


def _show_progress(work: Future[None], stage: PoseStage, name: str, expected_frames: float) -> None:
    """Until the work has ended."""

    def counts() -> Counts:
        frames = stage.report().frames
        left = max(0.0, expected_frames - frames)
        return Counts(
            videos=1, finished=0, failed=0, frames=frames, frames_left=left, actors=1, held_by_others=0
        )

    if wait([work], _QUIET_S).done:
        return
    with open_progress(title=name) as progress:
        while not work.done():
            progress.update(counts)
            wait([work], _TICK_S)

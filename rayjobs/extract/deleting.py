"""The only place where a source video is ever deleted."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from rayjobs.archives.members import archive_of
from rayjobs.dataset.clips import Clip, FrameClip
from rayjobs.errors import VideoError
from rayjobs.files import is_image_name
from rayjobs.inputs.video_file import VideoFile
from rayjobs.storage.reading import is_folder
from rayjobs.storage.retries import StorageError, retry
from rayjobs.video.reader import probe
from rayjobs.video.source import is_provably_whole


def delete(source: VideoFile, clips: Sequence[Clip | FrameClip | None]) -> str | None:
    """Once those clips are extracted, None being the whole video. Gives the reason if the source stays."""
    path = Path(source.path)
    try:
        if archive := archive_of(source.path):
            return f"{archive} was kept: archives are never changed"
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


def _first_gap_s(path: Path, clips: Iterable[Clip | FrameClip]) -> float | None:
    """None if the clips cover all of the video."""
    info = probe(path)
    covered_s = 0.0
    for clip in sorted((one.at_rate(info.steady_fps) for one in clips), key=lambda clip: clip.start_s):
        if clip.start_s > covered_s:
            return covered_s
        covered_s = max(covered_s, clip.end_s)
    length_s = info.duration_s
    return None if length_s and covered_s >= length_s else covered_s

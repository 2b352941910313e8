"""Where a map's video or clip lies in time."""

import math
from pathlib import Path

from rayjobs.archives.members import can_open, size_and_time
from rayjobs.dataset.clips import MAX_OVERRUN_S, NO_FRAME, PAST_THE_END
from rayjobs.dataset.formats.archive import BadResult, read_note
from rayjobs.dataset.loading import read_meta, read_result, read_times
from rayjobs.dataset.origin import ORIGIN_KEY, Origin
from rayjobs.engine.messages import Probed
from rayjobs.errors import VideoError
from rayjobs.inputs.extent import Extent
from rayjobs.inputs.video_file import VideoFile
from rayjobs.mapping.stage import SEGMENT_RATE
from rayjobs.storage.caches import refresh_from_root
from rayjobs.video import reader
from rayjobs.video.timeline import Timeline


def has_frame(extent: Extent, number: int) -> bool:
    if extent.is_counted or number > extent.timeline.count:
        return number <= min(extent.frames, extent.timeline.count)
    return bool(list(reader.Video(Path(extent.path), extent.timeline).select(number, number + 1)))


def probe(source: VideoFile, is_splittable: bool) -> Probed:
    if source.entry.is_poses:
        extent = _of_poses(source)
        return Probed(extent.frames, extent, is_splittable=is_splittable)
    text = source.entry.text
    try:
        info = reader.probe(source.path)
    except VideoError:
        if source.entry.clip or is_splittable:
            raise
        # The class may well read what we can't.
        return Probed(0, Extent(source.path, Timeline(SEGMENT_RATE), text=text), is_splittable=False)
    timeline = reader.timeline_of(Path(source.path), info, SEGMENT_RATE)
    if info.images:
        # Their times would depend on the stage's rate.
        if source.entry.clip:
            raise VideoError(
                source.path, "images have no rate of their own, so map can't take a clip of them"
            )
        is_splittable = False
    clip = source.entry.clip.at_rate(info.steady_fps) if source.entry.clip else None
    if clip:
        timeline = timeline.clipped(clip.start_s, clip.end_s)
        extent = Extent(source.path, timeline, clip, text, timeline.count, clip.end_s)
        if not timeline.count:
            raise VideoError(source.path, NO_FRAME)
        if not has_frame(extent, max(1, timeline.count - round(MAX_OVERRUN_S * SEGMENT_RATE))):
            raise VideoError(source.path, PAST_THE_END)
    else:
        frames = info.images or math.ceil((info.duration_s or 0) * SEGMENT_RATE - 1e-3)
        extent = Extent(source.path, timeline, None, text, frames, info.duration_s)
    return Probed(extent.frames, extent, timeline.cut_points(info.keyframes_s, 1), is_splittable)


def _of_poses(source: VideoFile) -> Extent:
    """The video itself may be gone, and a stage may need only the poses."""
    path = Path(source.path)
    dataset = path.parents[2]
    try:
        meta = read_meta(dataset, source.video_id) or read_result(path).meta
        times_s, rate = read_times(dataset, source.video_id)
    except BadResult as error:
        raise VideoError(path, error.cause) from error.__context__
    clip = meta.clip
    timeline = Timeline(
        SEGMENT_RATE, skipped=Timeline(SEGMENT_RATE).frames_before(clip.start_s) if clip else 0
    )
    frames = max(1, timeline.frames_before(float(times_s[-1])))
    end_s = clip.end_s if clip else float(times_s[-1]) + 1 / rate
    fault = _source_fault(path, meta.source)
    return Extent(meta.source, timeline, clip, meta.text, frames, end_s, is_counted=True, fault=fault)


def _source_fault(poses_file: Path, source: str) -> str:
    if not source:
        return "the dataset does not record where its video is"
    refresh_from_root(source)
    if not can_open(source):
        return "the video is no longer where it was extracted"
    origin = Origin.parse(read_note(poses_file).get(ORIGIN_KEY))
    if origin and not origin.is_file(source, *size_and_time(source)):
        return "the video has changed since its poses were extracted"
    return ""

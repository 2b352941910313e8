"""Where a map's video or clip lies in time, and how its segments divide it."""

import math
from dataclasses import dataclass
from pathlib import Path

from rayjobs.dataset.clips import MAX_OVERRUN_S, NO_FRAME, PAST_THE_END, Clip
from rayjobs.dataset.formats.archive import BadResult, read_note
from rayjobs.dataset.loading import read_meta, read_result, read_times
from rayjobs.dataset.origin import ORIGIN_KEY, Origin
from rayjobs.dataset.state.workspace import Span
from rayjobs.engine.messages import Probed, VideoFile
from rayjobs.errors import VideoError
from rayjobs.mapping.stage import SEGMENT_RATE
from rayjobs.mapping.video import Video
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import status_of
from rayjobs.video import reader
from rayjobs.video.timeline import Timeline


@dataclass(frozen=True)
class Extent:
    path: str  # of the video
    clip: Clip | None
    text: str
    end_s: float | None
    timeline: Timeline
    frames: int  # as stated; 0 if they are not
    is_counted: bool = False  # Otherwise only decoding tells where it ends.
    fault: str = ""  # why the video can't be read, where there are poses to work on all the same

    def has_frame(self, number: int) -> bool:
        if self.is_counted or number > self.timeline.count:
            return number <= min(self.frames, self.timeline.count)
        return bool(list(reader.Video(Path(self.path), self.timeline).select(number, number + 1)))

    def video(self, source: VideoFile, span: Span) -> Video:
        entry = source.entry
        cuts_s = (
            self._time_of(span.start) if span.start > 1 else None,
            span.stop and self._time_of(span.stop),
        )
        start_s = cuts_s[0] or (self.clip.start_s if self.clip else 0.0)
        poses_file = (Path(source.path), source.modified_ns) if entry.is_poses else None
        about = entry.video_id, Path(self.path), self.text, entry.row or {}
        return Video(*about, start_s, cuts_s[1] or self.end_s, self.clip, cuts_s, poses_file, self.fault)

    def _time_of(self, number: int) -> float:
        return (self.timeline.skipped + number - 1) / SEGMENT_RATE


def probe(source: VideoFile, is_splittable: bool) -> Probed:
    if source.entry.is_poses:
        extent = _of_poses(source)
        return Probed(extent.frames, extent, is_splittable=is_splittable)
    clip, text = source.entry.clip, source.entry.text
    try:
        info = reader.probe(source.path)
    except VideoError:
        if clip or is_splittable:
            raise
        # The class may well read what we can't.
        return Probed(
            0, Extent(source.path, None, text, None, Timeline(SEGMENT_RATE), 0), is_splittable=False
        )
    timeline = reader.timeline_of(Path(source.path), info, SEGMENT_RATE)
    if info.images and (clip or is_splittable):
        # Their times would depend on the stage's rate.
        if clip:
            raise VideoError(
                source.path, "images have no rate of their own, so map can't take a clip of them"
            )
        is_splittable = False
    if clip:
        timeline = timeline.clipped(clip.start_s, clip.end_s)
        extent = Extent(source.path, clip, text, clip.end_s, timeline, timeline.count)
        if not timeline.count:
            raise VideoError(source.path, NO_FRAME)
        if not extent.has_frame(max(1, timeline.count - round(MAX_OVERRUN_S * SEGMENT_RATE))):
            raise VideoError(source.path, PAST_THE_END)
    else:
        frames = info.images or math.ceil((info.duration_s or 0) * SEGMENT_RATE - 1e-3)
        extent = Extent(source.path, None, text, info.duration_s, timeline, frames)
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
    return Extent(
        meta.source,
        clip,
        meta.text,
        end_s,
        timeline,
        frames,
        is_counted=True,
        fault=_source_fault(path, meta.source),
    )


def _source_fault(poses_file: Path, source: str) -> str:
    if not source:
        return "the dataset does not record where its video is"
    refresh_from_root(source)
    status = status_of(source)
    if status is None:
        return "the video is no longer where it was extracted"
    origin = Origin.parse(read_note(poses_file).get(ORIGIN_KEY))
    if origin and not origin.is_file(source, status.st_size, status.st_mtime_ns):
        return "the video has changed since its poses were extracted"
    return ""

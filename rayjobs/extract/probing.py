"""Which frames of its file a video or a clip has."""

import math
import threading
from functools import lru_cache
from pathlib import Path

from rayjobs.dataset.clips import MAX_OVERRUN_S, NO_FRAME, PAST_THE_END
from rayjobs.engine.messages import Probed
from rayjobs.errors import VideoError
from rayjobs.inputs.extent import Extent
from rayjobs.inputs.video_file import VideoFile
from rayjobs.pose.options import Sampling
from rayjobs.video.reader import VideoInfo, probe, timeline_of
from rayjobs.video.timeline import Timeline

_REMEMBERED_FILES = 8


class Prober:
    """It remembers the last few files, since their clips come in a row. `is_rough` reads headers alone."""

    def __init__(self, sampling: Sampling, is_rough: bool = False) -> None:
        self.activity = 0
        self._sampling, self._is_rough = sampling, is_rough
        self._whole = lru_cache(_REMEMBERED_FILES)(self._read)
        self._lock_of = lru_cache(_REMEMBERED_FILES)(lambda _: threading.Lock())

    def probe(self, source: VideoFile) -> Probed:
        with self._lock_of(source.path):
            info, timeline = self._whole(source.path, source.size_bytes, source.modified_ns)
        is_counted = bool(info.images) or timeline.times_s is not None
        frames = timeline.count if is_counted else math.ceil((info.duration_s or 0) * timeline.fps)
        steady_fps = float(timeline.fps) if info.images else info.steady_fps
        clip = source.entry.clip.at_rate(steady_fps) if source.entry.clip else None
        if clip:
            length_s = max(info.duration_s or 0, frames / float(timeline.fps))
            timeline = timeline.clipped(clip.start_s, clip.end_s)
            is_sure = is_counted or (self._is_rough and length_s)
            if is_sure and (clip.start_s >= length_s or clip.end_s > length_s + MAX_OVERRUN_S):
                raise VideoError(source.path, PAST_THE_END)
            if not (frames := timeline.count):
                raise VideoError(source.path, NO_FRAME)
        points = timeline.cut_points(info.keyframes_s, self._sampling.alignment)
        size = info.width, info.height
        extent = Extent(
            source.path,
            timeline,
            clip,
            source.entry.text,
            frames,
            size=size,
            pixel_ratio=info.pixel_ratio,
            steady_fps=steady_fps,
            index=info.index,
        )
        return Probed(frames, extent, points)

    def _read(self, path: str, size_bytes: int, modified_ns: int) -> tuple[VideoInfo, Timeline]:
        info = probe(path, for_seeking=not self._is_rough)
        fps = self._sampling.fps or (info.fps if self._is_rough else None)
        return info, timeline_of(Path(path), info, fps, self._advance)

    def _advance(self) -> None:
        self.activity += 1

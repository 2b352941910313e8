"""What a stage is given: a video, a clip, or a segment of one."""

import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from rayjobs.dataset.clips import Clip
from rayjobs.dataset.loading import part_of, read_result
from rayjobs.dataset.poses import Poses
from rayjobs.errors import UsageError, VideoError
from rayjobs.pose.options import SOURCE_RATE_KEY
from rayjobs.video import reader
from rayjobs.video.excerpts import write_excerpt
from rayjobs.video.read_ahead import read_ahead
from rayjobs.video.timeline import Timeline

_MAX_STEM = 60  # characters of up to four bytes


@dataclass
class Video:
    """A video, a clip, or a segment of one.

    Attributes:
        id: The name of its result's folder.
        path: The whole source file.
        text: From the manifest, or else empty.
        row: Its row of the table, by column. Empty for a list or a folder.
        start: Where it begins in that file, in seconds.
        end: Where it ends. None if that is the end of a file that states no length.
    """

    id: str
    path: Path
    text: str
    row: Mapping[str, Any]
    start: float
    end: float | None
    _clip: Clip | None = field(repr=False)
    # Between segments. None at the clip's or the video's own ends, where no frame may be lost to rounding.
    _cuts_s: tuple[float | None, float | None] = field(repr=False)
    _poses_file: tuple[Path, int] | None = field(repr=False)  # with its time
    _fault: str = field(repr=False)  # why the file is not the one that the poses were made from
    _on_frame: Callable[[float], None] | None = field(default=None, repr=False)  # gets the seconds read

    def frames(self, fps: float | Literal["source"] | None = None) -> Iterator[tuple[int, reader.Image]]:
        """Yield (number, RGB array of (height, width, 3) bytes) for this span. They are decoded ahead.

        Numbers count from 1 at the clip's or the video's start, so a later segment does not begin at 1.

        Args:
            fps: The rate at which frames are taken, or "source" for each of the file's own. It is 24 by
                default, and for a dataset the rate of the poses, whose numbers the frames then have.
        """
        self._require_file()
        if fps is None:
            meta = self.poses.meta if self._poses_file else None
            fps = 24 if meta is None else "source" if meta.settings.get(SOURCE_RATE_KEY) else meta.fps
        reader.check_rate(fps)
        info = reader.probe(self.path)
        timeline = reader.timeline_of(self.path, info, None if fps == "source" else fps)
        if self._clip:
            timeline = timeline.clipped(self._clip.start_s, self._clip.end_s)
        wanted = self._among(timeline)
        if not wanted:
            return
        decoded = reader.Video(self.path, timeline).read(wanted.start + 1, wanted.stop + 1)
        for number, image in read_ahead(decoded):
            yield number, image
            if self._on_frame:
                self._on_frame((number - wanted.start) / float(timeline.fps))

    @cached_property
    def poses(self) -> Poses:
        """Those of this span, if `map` was given a dataset. `frame_index` has the numbers of `frames()`."""
        if self._poses_file is None:
            raise UsageError("video.poses needs a dataset in place of the manifest")
        whole = _read_poses(*self._poses_file)
        return part_of(whole, self._among(Timeline(count=len(whole), times_s=whole.times)))

    @contextmanager
    def as_file(self) -> Iterator[Path]:
        """A file of just this span, with its sound, for tools that want one. It lasts until the block ends.

        A whole video is its own file. Anything else is encoded anew, on this node's temporary disk.
        """
        self._require_file()
        if self._clip is None and self._cuts_s == (None, None):
            yield self.path
            return
        with tempfile.TemporaryDirectory(prefix="clip-") as folder:
            path = Path(folder, f"{self.id[:_MAX_STEM]}.mp4")
            write_excerpt(
                self.path, self.start, self._cuts_s[1] or (self._clip.end_s if self._clip else None), path
            )
            yield path

    def _require_file(self) -> None:
        if self._fault:
            raise VideoError(self.path, self._fault)

    def _among(self, timeline: Timeline) -> range:
        """The timeline's frames that lie in this span, from 0."""
        start_s, end_s = self._cuts_s
        first = 0 if start_s is None else max(0, timeline.frames_before(start_s))
        stop = sys.maxsize if end_s is None else max(0, timeline.frames_before(end_s))
        return range(first, min(stop, timeline.count))


@lru_cache(maxsize=1)
def _read_poses(path: Path, modified_ns: int) -> Poses:
    """A video's segments tend to come in a row."""
    return read_result(path)

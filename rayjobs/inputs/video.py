"""What a stage is given: a video, a clip, or a segment of one."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rayjobs.archives.members import archive_of, open_file
from rayjobs.dataset.loading import part_of, read_result
from rayjobs.dataset.poses import Poses
from rayjobs.errors import UsageError, VideoError
from rayjobs.inputs.extent import Extent
from rayjobs.inputs.video_file import WHOLE_VIDEO, VideoFile
from rayjobs.pose.options import SOURCE_RATE_KEY
from rayjobs.video.timeline import Timeline

if TYPE_CHECKING:  # An environment that only reads results has no PyAV.
    from rayjobs.video.pictures import Image

_MAX_STEM = 60  # characters of up to four bytes


@dataclass(repr=False)
class Video:
    """A video, a clip, or a segment of one, as `Stage.process` is given it.

    You don't make one yourself. Use its properties and methods; its fields are rayjobs's own.

    Example:
        >>> video
        <Video 'walk'>
    """

    source: VideoFile
    extent: Extent
    numbers: range = WHOLE_VIDEO  # on the extent's timeline
    may_finish: bool = False  # It should be the whole video, so the stage may write the result at once.
    on_frame: Callable[[float], None] | None = None  # gets the seconds read

    def __repr__(self) -> str:
        return f"<Video {self.id!r}>"

    @property
    def id(self) -> str:
        """The name of its result's folder.

        Example:
            >>> video.id
            'walk'
        """
        return self.source.video_id

    @property
    def path(self) -> Path:
        """The whole source file. That of an archive's member opens only through `frames` and `as_file`.

        Example:
            >>> video.path.name
            'walk.mp4'
        """
        return Path(self.extent.path)

    @property
    def text(self) -> str:
        """Its text from the manifest, or else an empty string.

        Example:
            >>> video.text
            ''
        """
        return self.extent.text

    @property
    def row(self) -> Mapping[str, Any]:
        """Its row of the table, by column. Empty for a list or a folder.

        Example:
            >>> video.row.get("signer", "unknown")
            'unknown'
        """
        return self.source.entry.row or {}

    @property
    def start(self) -> float:
        """Where it begins in its file, in seconds.

        Example:
            >>> video.start
            0.0
        """
        clip = self.extent.clip
        return self._cuts_s[0] or (clip.start_s if clip else 0.0)

    @property
    def end(self) -> float | None:
        """Where it ends, in seconds. None if that is the end of a file that states no length.

        Example:
            >>> video.end - video.start
            0.5
        """
        return self._cuts_s[1] or self.extent.end_s

    def frames(self, fps: float | Literal["source"] | None = None) -> Iterator[tuple[int, "Image"]]:
        """Read the frames of this span. They are decoded ahead, on another thread.

        Numbers count from 1 at the clip's or the video's start, so a later segment does not begin at 1.

        Args:
            fps: The rate at which frames are taken, or "source" for each of the file's own. It is 24 by
                default, and for a dataset the rate of the poses, whose numbers the frames then have.

        Yields:
            Each number with its upright picture, as (height, width, 3) uint8 RGB.

        Example:
            >>> [(number, rgb.shape) for number, rgb in video.frames(fps=4)]
            [(1, (480, 270, 3)), (2, (480, 270, 3))]
        """
        from rayjobs.video import reader
        from rayjobs.video.read_ahead import read_ahead

        self._require_file()
        if fps is None:
            fps = self._default_rate()
        reader.check_rate(fps)
        timeline = reader.timeline_of(self.path, reader.probe(self.path), None if fps == "source" else fps)
        if clip := self.extent.clip:
            timeline = timeline.clipped(clip.start_s, clip.end_s)
        wanted = self._among(timeline)
        if not wanted:
            return
        decoded = reader.Video(self.path, timeline).read(wanted.start + 1, wanted.stop + 1)
        for number, image in read_ahead(decoded):
            yield number, image
            if self.on_frame:
                self.on_frame((number - wanted.start) / float(timeline.fps))

    @cached_property
    def poses(self) -> Poses:
        """The `Poses` of this span, if the map was given a dataset in place of a manifest.

        Their frames have the numbers that `frames()` gives.

        Example:
            >>> video.poses.track().shape
            (12, 133, 3)
        """
        if not self.source.entry.is_poses:
            raise UsageError("video.poses needs a dataset in place of the manifest")
        whole = _read_poses(Path(self.source.path), self.source.modified_ns)
        return part_of(whole, self._among(Timeline(count=len(whole), times_s=whole.times)))

    @contextmanager
    def as_file(self) -> Iterator[Path]:
        """A file of just this span, with its sound, for tools that want one. It lasts until the block ends.

        A whole video is its own file, or a copy out of its archive. Anything else is encoded anew. Those lie
        on this node's temporary disk.

        Returns:
            A context manager that gives the file's `Path`.

        Example:
            >>> with video.as_file() as path:
            ...     print(path.suffix)
            .mp4
        """
        from rayjobs.video.excerpts import write_excerpt

        self._require_file()
        clip = self.extent.clip
        is_whole = clip is None and self.numbers == WHOLE_VIDEO
        if is_whole and not archive_of(self.extent.path):
            yield self.path
            return
        with tempfile.TemporaryDirectory(prefix="clip-") as folder:
            path = Path(folder, self.id[:_MAX_STEM] + (self.path.suffix if is_whole else ".mp4"))
            if is_whole:
                with open_file(self.path) as member, path.open("wb") as copy:
                    shutil.copyfileobj(member.view(), copy)
            else:
                write_excerpt(self.path, self.start, self._cuts_s[1] or (clip.end_s if clip else None), path)
            yield path

    @property
    def _cuts_s(self) -> tuple[float | None, float | None]:
        """Between segments. None at the clip's or the video's own ends, where rounding must lose no frame."""
        timeline = self.extent.timeline
        start_s, end_s = (
            (timeline.skipped + number - 1) / float(timeline.fps)
            for number in (self.numbers.start, self.numbers.stop)
        )
        is_first = self.numbers.start == WHOLE_VIDEO.start
        is_last = self.numbers.stop == WHOLE_VIDEO.stop
        return None if is_first else start_s, None if is_last else end_s

    def _default_rate(self) -> float | Literal["source"]:
        if not self.source.entry.is_poses:
            return 24
        meta = self.poses.meta
        return "source" if meta.settings.get(SOURCE_RATE_KEY) else meta.fps

    def _require_file(self) -> None:
        if self.extent.fault:
            raise VideoError(self.path, self.extent.fault)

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

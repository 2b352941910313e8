"""What a result says about its video and about how it was made."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from rayjobs.dataset.clips import Clip
from rayjobs.dataset.formats.archive import BadResult


@dataclass(frozen=True)
class Meta:
    """What a result says about its video and about how it was made. It is `poses.meta`.

    Attributes:
        video_id: The name of the result's folder.
        source: The video's path when it was extracted. It is empty if that is not known.
        width, height: Of the upright video, in pixels.
        fps: The rate at which frames are numbered. Under `fps="source"`, it is the mean rate.
        total_frames: The video's length at that rate, with the frames that a stride leaves out.
        model, model_hashes: The model's name or folder, and the SHA-256 of each of its files.
        settings: The options that shaped the result, by name.
        clip: None for a whole video. A clip has its `video`, `start_s` and `end_s`.
        text: The manifest's text for it, or else empty.
        pixel_ratio: A pixel's width over its height, as the video is shown.
        source_fps: The video's own rate. None if that is uneven, or was not recorded.

    Example:
        >>> meta = rayjobs.load("dataset/walk").meta
        >>> meta.width, meta.height, meta.fps, meta.model
        (270, 480, 24.0, 'holistic')
    """

    video_id: str
    source: str
    width: int
    height: int
    fps: float
    total_frames: int
    model: str
    model_hashes: dict[str, str]
    settings: dict[str, Any]
    clip: Clip | None = None
    text: str = ""
    pixel_ratio: float = 1.0
    source_fps: float | None = None

    @property
    def stored(self) -> dict[str, Any]:
        """For JSON."""
        defaults = {field.name: field.default for field in fields(self)}
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}

    @property
    def frame_stride(self) -> int:
        """The step between the numbers of the frames that are kept.

        Example:
            >>> meta.fps / meta.frame_stride  # the rate of the stored frames
            24.0
        """
        return int(self.settings.get("frame_stride", 1))

    @property
    def kept_frames(self) -> range:
        """The numbers of the frames that a whole result holds, as a range.

        Example:
            >>> meta.kept_frames
            range(1, 13)
        """
        return range(1, self.total_frames + 1, self.frame_stride)

    @staticmethod
    def parse(stored: Any, path: Path) -> "Meta":
        """From the JSON stored in `path`. Fields that a later release adds are skipped."""
        try:
            clip = stored.get("clip")
            meta = Meta(
                str(stored["video_id"]),
                str(stored.get("source", "")),
                int(stored["width"]),
                int(stored["height"]),
                float(stored["fps"]),
                int(stored["total_frames"]),
                str(stored.get("model", "")),
                dict(stored.get("model_hashes", {})),
                dict(stored.get("settings", {})),
                Clip(str(clip["video"]), float(clip["start_s"]), float(clip["end_s"])) if clip else None,
                str(stored.get("text", "")),
                float(stored.get("pixel_ratio", 1)),
                float(stored["source_fps"]) if stored.get("source_fps") else None,
            )
            numbers = meta.width, meta.height, meta.fps, meta.total_frames, meta.frame_stride
            ratios = meta.pixel_ratio, meta.source_fps or 1
        except KeyError as error:
            raise BadResult(path, f"its description lacks {error}") from None
        except (AttributeError, TypeError, ValueError, OverflowError) as error:
            raise BadResult(path, f"its description cannot be read ({error})") from None
        if not all(0 < number < 2**31 for number in (*numbers, *ratios)):  # NaN fails this too.
            raise BadResult(path, "its size, rate, length or stride is not a positive number")
        if meta.clip and not 0 <= meta.clip.start_s < meta.clip.end_s < 2**31:
            raise BadResult(path, "its clip does not start before it ends")
        return meta

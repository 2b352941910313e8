"""What a result says about its video and about how it was made."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rayjobs.dataset.clips import Clip
from rayjobs.dataset.formats.archive import BadResult


@dataclass(frozen=True)
class Meta:
    video_id: str
    source: str  # the video's path when it was extracted; empty if that is not known
    width: int
    height: int
    fps: float
    total_frames: int
    model: str
    model_hashes: dict[str, str]
    settings: dict[str, Any]
    clip: Clip | None = None  # None for a whole video
    text: str = ""

    @property
    def stored(self) -> dict[str, Any]:
        """For JSON."""
        return {name: value for name, value in asdict(self).items() if value or name not in ("clip", "text")}

    @property
    def frame_stride(self) -> int:
        return int(self.settings.get("frame_stride", 1))

    @property
    def kept_frames(self) -> range:
        """The numbers of the frames that a whole result holds."""
        return range(1, self.total_frames + 1, self.frame_stride)

    @staticmethod
    def parse(fields: Any, path: Path) -> "Meta":
        """From the JSON stored in `path`. Fields that a later release adds are skipped."""
        try:
            clip = fields.get("clip")
            meta = Meta(
                str(fields["video_id"]),
                str(fields.get("source", "")),
                int(fields["width"]),
                int(fields["height"]),
                float(fields["fps"]),
                int(fields["total_frames"]),
                str(fields.get("model", "")),
                dict(fields.get("model_hashes", {})),
                dict(fields.get("settings", {})),
                Clip(str(clip["video"]), float(clip["start_s"]), float(clip["end_s"])) if clip else None,
                str(fields.get("text", "")),
            )
            numbers = meta.width, meta.height, meta.fps, meta.total_frames, meta.frame_stride
        except KeyError as error:
            raise BadResult(path, f"its description lacks {error}") from None
        except (AttributeError, TypeError, ValueError, OverflowError) as error:
            raise BadResult(path, f"its description cannot be read ({error})") from None
        if not all(0 < number < 2**31 for number in numbers):  # NaN fails this too.
            raise BadResult(path, "its size, rate, length or stride is not a positive number")
        if meta.clip and not 0 <= meta.clip.start_s < meta.clip.end_s < 2**31:
            raise BadResult(path, "its clip does not start before it ends")
        return meta

"""A stretch of a video."""

from dataclasses import dataclass

from rayjobs.errors import VideoError

MAX_OVERRUN_S = 1.0
"""A clip may end this long after its video, since tables round their times."""
PAST_THE_END = "the clip runs past the end of its video"
NO_FRAME = "the clip is so short that no frame falls in it"
NO_RATE = "its frame numbers need a rate, and the video has no known and steady one; add --columns fps=RATE"


@dataclass(frozen=True, slots=True)
class Clip:
    """The frames of a video with start <= t < end."""

    video: str  # its id
    start_s: float
    end_s: float

    @property
    def span(self) -> str:
        """Such as "12.5-15"."""
        return "-".join(f"{time_s:f}".rstrip("0").rstrip(".") for time_s in (self.start_s, self.end_s))

    @property
    def default_id(self) -> str:
        return f"{self.video}_{self.span}"

    def at_rate(self, fps: float | None) -> "Clip":
        return self


@dataclass(frozen=True, slots=True)
class FrameClip:
    """A video's own frames with first <= n < stop, counted from 0. Only its rate can make a Clip of it."""

    video: str
    first: int
    stop: int

    @property
    def span(self) -> str:
        return f"f{self.first}-{self.stop}"

    @property
    def default_id(self) -> str:
        return f"{self.video}_{self.span}"

    def at_rate(self, fps: float | None) -> Clip:
        if not fps:
            raise VideoError(self.video, NO_RATE)
        return Clip(self.video, self.first / fps, self.stop / fps)

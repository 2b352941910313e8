"""A stretch of a video, and its times as tables write them."""

import re
import unicodedata
from dataclasses import dataclass

MAX_OVERRUN_S = 1.0
"""A clip may end this long after its video, since tables round their times."""
PAST_THE_END = "the clip runs past the end of its video"
NO_FRAME = "the clip is so short that no frame falls in it"

_SECONDS = re.compile(r"([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,2})?")
_CLOCK = re.compile(r"(?:([0-9]{1,4}):(?=[0-5]?[0-9]:))?([0-9]{1,5}):([0-5]?[0-9](?:[.,][0-9]*)?)")
# Only where a decimal mark of the other kind follows, or they are spaces: "1,200" is 1.2.
_THOUSANDS = re.compile(r"(?<=[0-9])(,(?=[0-9]{3}\.)|\.(?=[0-9]{3},)|[ '](?=[0-9]{3}\b))")
_LONGEST_S = 10**7


@dataclass(frozen=True, slots=True)
class Clip:
    """The frames of a video with start <= t < end."""

    video: str  # its id
    start_s: float
    end_s: float

    @staticmethod
    def parse(video: str, start: str, end: str) -> "Clip":
        """Raises ValueError with a cause that names no value, so that failures can be grouped."""
        start_s, end_s = _seconds(start, "start"), _seconds(end, "end")
        if end_s <= start_s:
            raise ValueError("the clip is empty" if end_s == start_s else "the clip ends before it starts")
        return Clip(video, start_s, end_s)

    @property
    def span(self) -> str:
        """Such as "12.5-15"."""
        return "-".join(f"{time_s:f}".rstrip("0").rstrip(".") for time_s in (self.start_s, self.end_s))

    @property
    def default_id(self) -> str:
        return f"{self.video}_{self.span}"


def _seconds(text: str, name: str) -> float:
    if _SECONDS.fullmatch(text) and (seconds := float(text.replace(",", "."))) < _LONGEST_S:
        return seconds
    if clock := _CLOCK.fullmatch(text):
        return round(3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", ".")), 9)
    if (plain := _THOUSANDS.sub("", unicodedata.normalize("NFKC", text))) != text:
        return _seconds(plain, name)
    if not text:
        raise ValueError(f"the clip has no {name}")
    raise ValueError(f"the clip's {name} is not a time, as in 62.5 or 1:02.5")

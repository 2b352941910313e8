"""Times as tables write them: their columns' names, their units, and their numbers."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rayjobs.dataset.clips import Clip, FrameClip
from rayjobs.inputs.tables.table import as_list

UNITS = ("seconds", "ms", "frames", "frames-from-1")
UNKNOWN_UNIT = "unknown"
TO_THE_END = "inf"

_WORDS_OF_UNITS = {
    "seconds": ("s", "sec", "secs", "seconds"),
    "ms": ("ms", "msec", "millis", "milliseconds"),
    "frames": ("frame", "frames"),
    UNKNOWN_UNIT: ("min", "mins", "minutes", "us", "ns", "samples", "sample"),
}
_WORDS_OF_TIMES = re.compile(
    r"start|begin|onset|timestamp|timecode|\b(ends?|stop|offset|from|to|until|times?|tc|t ?[01]|tmin|tmax)\b"
)
_WORDS_OF_LENGTHS = re.compile(r"dur|length|\b(len|total|elapsed|runtime|id)\b")
_NUMBER = re.compile(r"([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,2})?")
_CLOCK = re.compile(r"(?:([0-9]{1,4}):(?=[0-5]?[0-9]:))?([0-9]{1,5}):([0-5]?[0-9](?:[.,][0-9]*)?)")
_ONE_GROUP = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")  # Its mark may be a decimal one, or part thousands.
_GROUPS = re.compile(r"[1-9][0-9]{0,2}([., '])[0-9]{3}(?:\1[0-9]{3})*(?:(?!\1)[.,][0-9]*)?")
_WITH_UNIT = re.compile(r"(.*[0-9.])\s*([a-zA-Z]+)")
_LONGEST_S = 10**7
_NTSC = 1.001


def names_of(*words: str) -> tuple[str, ...]:
    """The usual names of a start's or an end's column, as `plain_name` gives them."""
    units = [word for unit in UNITS for word in _WORDS_OF_UNITS.get(unit, ())]
    after = ["", "time", "timestamp", *units, *(f"time{unit}" for unit in units)]
    before = ("time", "timestamp", "frame")
    return (
        *(word + rest for word in words for rest in after),
        *(one + word for word in words for one in before),
    )


def unit_in(name: str) -> str | None:
    words = _words(name).split()
    for unit, own in _WORDS_OF_UNITS.items():
        if any(word.removeprefix(side) in own for word in words for side in ("", "start", "end", "stop")):
            return unit
    return "frames" if "frame" in name.lower() else None


def is_named_as_time(name: str) -> bool:
    return bool(_WORDS_OF_TIMES.search(_words(name))) and not is_named_as_length(name)


def is_named_as_length(name: str) -> bool:
    return bool(_WORDS_OF_LENGTHS.search(_words(name)))


def _words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", name)).lower()


def split_unit(text: str) -> tuple[str, str | None]:
    """A cell such as `1500 ms` or `1.5s` as its number and its unit. Any other is returned whole."""
    match = _WITH_UNIT.fullmatch(text) if text[-1:].isalpha() else None
    if match:
        for unit in ("seconds", "ms"):
            if match[2].lower() in _WORDS_OF_UNITS[unit]:
                return match[1], unit
    return text, None


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def is_time(cell: Any) -> bool:
    try:
        return _value(str(cell).strip(), None)[0] < _LONGEST_S
    except ValueError:
        return False


def is_clock(cell: Any) -> bool:
    return bool(_CLOCK.fullmatch(str(cell).strip()))


def is_plainly_time(cell: Any) -> bool:
    """A whole number may as well be a label."""
    return is_time(cell) and not str(cell).strip().isdecimal()


def are_in_order(start: Any, end: Any) -> bool:
    if not (is_time(start) and is_time(end)):
        return False
    return _value(str(start).strip(), None)[0] < _value(str(end).strip(), None)[0]


def pairs_in(cell: Any) -> list[list[Any]] | None:
    """From a cell such as [1, 2.5] or [["0:01", "0:02"], ["0:05", "0:09"]]. None if it is no such list."""
    items = as_list(cell)
    if items is None:
        return None
    pairs = [as_list(item) or [] for item in items] if all(map(as_list, items)) else [items]
    return pairs if all(len(pair) == 2 and is_time(pair[0]) for pair in pairs) else None


def decimal_marks(texts: Iterable[str]) -> tuple[set[str], dict[str, str]]:
    """The marks that are surely decimal ones, and for each mark a time in which it may not be."""
    sure = set()
    doubtful: dict[str, str] = {}
    for text, _ in map(split_unit, texts):
        if match := _ONE_GROUP.fullmatch(text):
            doubtful.setdefault(match[1], text)
        elif (match := _GROUPS.fullmatch(text)) and match[1] in ".,":
            sure.add("," if match[1] == "." else ".")
        elif is_time(text):
            sure.update(mark for mark in ".," if mark in text)
    return sure, doubtful


@dataclass(frozen=True)
class Times:
    """How one table's times are to be read."""

    unit: str = "seconds"
    thousands_mark: str | None = None
    fps: str = ""  # for all rows

    def clip(self, video: str, start: str, end: str, fps: str = "") -> Clip | FrameClip | None:
        """None for the whole video. Raises ValueError with a cause that names no value, to group failures."""
        first, start_unit = self._number(start, "start")
        counts_from = int(self.unit == "frames-from-1" and start_unit is None)
        if first == counts_from and end.lower() in (TO_THE_END, "-1"):
            return None
        last, end_unit = self._number(end, "end")
        first -= counts_from
        if start_unit or end_unit:
            # In `500 ms` to `1500`, the end may count ms too. Zero is the same in every unit.
            units = {start_unit or self.unit, end_unit or self.unit}
            if len(units) > 1 and (end_unit is None or (start_unit is None and first)):
                raise ValueError("only one of the clip's times has a unit; give it to both")
        elif self.unit.startswith("frames") and not (fps or self.fps):
            _require_order(first, last)
            return FrameClip(video, round(first), round(last))
        first /= self._per_second(start_unit or self.unit, fps) if first else 1
        last /= self._per_second(end_unit or self.unit, fps)
        _require_order(first, last)
        return Clip(video, first, last)

    def _per_second(self, unit: str, fps: str) -> float:
        if unit == "seconds":
            return 1
        return 1000 if unit == "ms" else _rate(fps or self.fps)

    def _number(self, text: str, name: str) -> tuple[float, str | None]:
        try:
            number, unit = _value(text, self.thousands_mark)
            if number < _LONGEST_S * (1 if (unit or self.unit) == "seconds" else 1000):
                return number, unit
        except ValueError:
            if not text:
                raise ValueError(f"the clip has no {name}") from None
        raise ValueError(f"the clip's {name} is not a time, as in 62.5 or 1:02.5")


def _require_order(start: float, end: float) -> None:
    if start < 0:
        raise ValueError("the clip starts before the first frame")
    if end <= start:
        raise ValueError("the clip is empty" if end == start else "the clip ends before it starts")


def _rate(text: str) -> float:
    rate = float(text.replace(",", ".")) if is_number(text) else 0.0
    if not 0 < rate < 10**5:
        raise ValueError("the clip's fps is not a rate")
    exact = round(rate * _NTSC) / _NTSC  # Tables round 30000/1001 to 29.97.
    return exact if not rate.is_integer() and abs(rate - exact) < 0.006 else rate


def _value(text: str, thousands_mark: str | None) -> tuple[float, str | None]:
    """The number, and its unit if the cell itself says one, as a clock's time does."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    text, unit = split_unit(text)
    if thousands_mark and _ONE_GROUP.fullmatch(text):
        text = text.replace(thousands_mark, "")
    if _NUMBER.fullmatch(text):
        return float(text.replace(",", ".")), unit
    if unit != "ms" and (clock := _CLOCK.fullmatch(text)):
        seconds = 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
        return round(seconds, 9), "seconds"
    if groups := _GROUPS.fullmatch(text):
        return float(text.replace(groups[1], "").replace(",", ".")), unit
    raise ValueError(text)

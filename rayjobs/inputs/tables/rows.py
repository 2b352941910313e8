"""From a table's cells to rows that each name a video or a clip. What has two readings is refused here."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from rayjobs.console import printable, say
from rayjobs.errors import UsageError
from rayjobs.inputs.tables import times
from rayjobs.inputs.tables.columns import USUAL_NAMES, Chooser, columns_flag, refusal
from rayjobs.inputs.tables.table import BLANKS, Table, as_list, plain_name
from rayjobs.inputs.tables.times import TO_THE_END, Times

_SUMS = ("total", "total:", "grand total")
_MARKS = {"point": ".", "comma": ","}


class Row(NamedTuple):
    line: int
    name: str  # the video's id, path or URL
    video_id: str = ""  # where a table has one beside the path
    clip_id: str = ""
    start: str = ""
    end: str = ""
    text: str = ""
    fps: str = ""
    fault: str = ""
    cells: Mapping[str, Any] | None = None  # by column, if they are kept
    may_be_title: bool = False
    track: str = ""


@dataclass
class Rows:
    """All that a list or a table says.

    Attributes:
        may_be_frames: Its times are whole numbers, and nothing says what they count.
        has_cut_files: A file that is named after a row's clip id holds just that clip.
    """

    rows: list[Row]
    times: Times = field(default_factory=Times)
    may_be_frames: bool = False
    has_cut_files: bool = False


def rows_of(table: Table, chooser: Chooser, keeps_cells: bool) -> Rows:
    """`keeps_cells` takes much memory in a large table."""
    return _Reader(table, chooser, keeps_cells).read()


def refuse_lost_value(path: Path, line: int, text: str) -> None:
    # A spreadsheet takes an id that begins with `-` for a formula. Its error would pass for a comment.
    if text.startswith("#NAME?"):
        raise UsageError(
            f"{path}, line {line}: a spreadsheet replaced this id with #NAME?; store ids as text"
        )


def skip_title(path: Path, line: int, text: str) -> None:
    say(printable(f"{path}, line {line}: {text[:60]!r} is no video, and is skipped"))


class _Reader:
    def __init__(self, table: Table, chooser: Chooser, keeps_cells: bool) -> None:
        self._table = table
        self._chooser = chooser
        self._keeps_cells = keeps_cells
        self._columns, self._are_whole, self._is_wlasl = chooser.choose(table)
        self._width = len(table.header)
        self._pick = itemgetter(*(-1 if place is None else place for place in self._columns[:7]))
        self._header_names = {table.header[self._columns.video], *USUAL_NAMES["video"]}
        self._is_timed = self._columns.start is not None or self._columns.clips is not None
        self._stated_unit: str | None = None

    def read(self) -> Rows:
        rows = list(self._rows_above())
        suspects = self._columns_named_as_times()
        for line, cells in self._table.rows:
            for place in suspects:
                if place < len(cells) and (times.is_time(cells[place]) or times.pairs_in(cells[place])):
                    raise self._unused_time(place)
            rows += self._rows_in(line, cells)
        if self._is_timed:
            return self._with_times(rows)
        self._refuse_repeats(rows)
        return Rows(rows, has_cut_files=self._is_wlasl)

    def _rows_above(self) -> Iterator[Row]:
        """Sorting a sheet moves its header among the rows."""
        for line, cells in self._table.above:
            if len(cells) == self._width and self._chooser.names_video(cells[self._columns.video]):
                yield from self._rows_in(line, cells)
            elif self._chooser.names_video(cells[0]):
                yield Row(line, cells[0].strip(BLANKS))
            elif text := " ".join(filter(None, map(_as_text, cells))):
                skip_title(self._table.path, line, text)

    def _rows_in(self, line: int, cells: list[Any]) -> list[Row]:
        fault = ""
        if len(cells) > self._width and any(map(_as_text, cells[self._width :])) and self._is_timed:
            fault = "the row has more cells than the header; quote those that hold the separator"
        cells = cells + [""] * max(1, self._width + 1 - len(cells))
        cells[-1] = ""
        picked = self._pick(cells)
        try:
            values = [cell.strip(BLANKS) for cell in picked]
        except AttributeError:
            self._refuse_lists(line, picked)
            values = list(map(_as_text, picked))
        name, video_id, clip_id, start, end, text, fps = values
        if "#NAME?" in values:
            for cell in (name, video_id, clip_id):
                refuse_lost_value(self._table.path, line, cell)
        if not (name or video_id) and not any(map(str.isdigit, start + end)):
            self._stated_unit = self._stated_unit or times.unit_in(start)  # a row of units, or a blank one
            return []
        if self._is_no_video(line, name, cells):
            return []
        name = sys.intern(name)  # A video's clips then share it.
        kept = self._by_column(cells) if self._keeps_cells else None
        track = "" if self._columns.track is None else sys.intern(_as_text(cells[self._columns.track]))
        if not name:
            name, video_id = video_id, ""
        row = Row(line, name, video_id, clip_id, start, end, text, fps, fault, kept, False, track)
        pairs = (
            self._listed_times(line, cells)
            if self._columns.clips is not None or "[" in start or "\n" in start
            else None
        )
        return [row] if pairs is None else self._listed_rows(row, pairs, picked[5])

    def _is_no_video(self, line: int, name: str, cells: list[Any]) -> bool:
        if len(name) < 12 and name.lower() in _SUMS and not self._chooser.has_video(name):
            skip_title(self._table.path, line, name)
            return True
        if name in self._header_names:  # Tables that were joined repeat their header.
            return list(map(plain_name, cells[: self._width])) == list(map(plain_name, self._table.header))
        return False

    def _by_column(self, cells: list[Any]) -> dict[str, Any]:
        pairs = zip(self._table.header, cells, strict=False)
        return {column: cell.strip(BLANKS) if isinstance(cell, str) else cell for column, cell in pairs}

    def _refuse_lists(self, line: int, picked: tuple[Any, ...]) -> None:
        for role, place, cell in zip(self._columns._fields, self._columns, picked, strict=False):
            is_nested = isinstance(cell, dict) or (
                isinstance(cell, list) and any(type(one) is dict for one in cell)
            )
            if is_nested or (isinstance(cell, list) and role in ("video", "video_id", "clip")):
                assert place is not None
                cause = f"on line {line}, {self._table.header[place]} holds several values"
                raise refusal(
                    self._table, cause, f"--columns {role.removesuffix('_id')}=NAME of another column"
                )

    def _listed_times(self, line: int, cells: list[Any]) -> list[list[Any]] | None:
        """Where one row lists several clips."""
        columns = self._columns
        if columns.clips is not None:
            return times.pairs_in(cells[columns.clips])
        assert columns.start is not None and columns.end is not None
        starts, ends = as_list(cells[columns.start]), as_list(cells[columns.end])
        if starts is None or ends is None or len(starts) != len(ends):
            return None
        return [[start, end] for start, end in zip(starts, ends, strict=True)]

    def _listed_rows(self, row: Row, pairs: list[list[Any]], text: Any) -> list[Row]:
        listed = as_list(text)
        texts = listed if listed is not None and len(listed) == len(pairs) else [listed or text] * len(pairs)
        if listed and len(pairs) not in (1, len(listed)):
            cause = f"line {row.line} lists {len(pairs)} clips and {len(listed)} texts"
            raise refusal(self._table, cause, "--columns text= to leave the texts out")
        if not pairs:
            say(printable(f"{self._table.path}, line {row.line}: lists no clip of {row.name}"))
        return [
            row._replace(start=_as_text(start), end=_as_text(end), text=_as_text(text))
            for (start, end), text in zip(pairs, texts, strict=True)
        ]

    def _columns_named_as_times(self) -> list[int]:
        """If the table would give whole videos. Raises at once for a column whose first cells tell."""
        table = self._table
        if self._is_timed or self._are_whole:
            return []
        unused = [place for place in range(self._width) if place not in self._columns]
        for place in (one for one in unused if not times.is_named_as_length(table.header[one])):
            if table.sampled(place) and all(map(_shows_times, table.sampled(place))):
                raise self._unused_time(place)
        return [place for place in unused if times.is_named_as_time(table.header[place])]

    def _unused_time(self, place: int) -> UsageError:
        name = self._table.header[place]
        if any(map(times.pairs_in, self._table.sampled(place))):
            clips = columns_flag(clips=name)
        else:
            later = (
                one
                for one in range(place + 1, self._width)
                if any(map(times.is_time, self._table.sampled(one)))
            )
            clips = columns_flag(start=name, end=next((self._table.header[one] for one in later), "NAME"))
        return self._clips_or_whole(f"{name} looks like a time, and has no role", clips)

    def _clips_or_whole(self, cause: str, clips_flag: str) -> UsageError:
        own = {"clip": self._columns.clip, "text": self._columns.text}
        kept = {role: self._table.header[place] for role, place in own.items() if place is not None}
        whole_flag = columns_flag(**{**self._chooser.chosen, "start": "", "end": "", **kept})
        return refusal(self._table, cause, f"{clips_flag} for clips, or {whole_flag} for whole videos")

    def _refuse_repeats(self, rows: list[Row]) -> None:
        if self._are_whole or self._columns.text is None:
            return
        firsts: dict[str, Row] = {}
        for row in rows:
            first = firsts.setdefault(row.name, row) if row.text else row
            if first.text != row.text:
                cause = f"lines {first.line} and {row.line} give {row.name} different texts, and no times"
                raise self._clips_or_whole(cause, "--columns start=NAME,end=NAME")

    def _with_times(self, rows: list[Row]) -> Rows:
        chosen = self._chooser.chosen
        blank = next((row for row in rows if not (row.start or row.end or row.fault)), None)
        if blank and not self._is_wlasl:
            raise UsageError(
                printable(
                    f"{self._table.path}, line {blank.line}: {blank.name} has no times, in a table of clips. "
                    f"Delete the row, or give it 0 and {TO_THE_END} for the whole video. "
                    "To take every video whole, add --columns start=,end="
                )
            )
        if self._is_wlasl:  # Its script takes such a video whole, wherever the sign starts.
            rows = [row._replace(start="", end="") if row.end in ("-1", "0", "1") else row for row in rows]
        unit = chosen.get("unit") or ("frames-from-1" if self._is_wlasl else self._unit_of_columns())
        fixed_fps = chosen.get("fps", "") if self._columns.fps is None else ""
        reading = Times(unit or "seconds", self._thousands_mark(rows, unit), fixed_fps)
        are_whole = all(_is_whole(row.start) and _is_whole(row.end) for row in rows)
        if are_whole and unit is None and self._columns.fps is not None:
            cause = "its times are whole numbers beside an fps column, so they look like frame numbers"
            raise refusal(self._table, cause, "--columns unit=frames, or --columns unit=seconds")
        may_be_frames = are_whole and "unit" not in chosen and reading.unit == "seconds"
        return Rows(rows, reading, may_be_frames, self._is_wlasl)

    def _unit_of_columns(self) -> str | None:
        places = (self._columns.start, self._columns.end, self._columns.clips)
        names = [self._table.header[place] for place in places if place is not None]
        units = set(filter(None, (self._stated_unit, *map(times.unit_in, names))))
        if len(units) > 1 or times.UNKNOWN_UNIT in units:
            remedy = f"--columns unit=UNIT, with one of {', '.join(times.UNITS)}"
            raise refusal(self._table, f"the unit of {' and '.join(names)} is not clear", remedy)
        return next(iter(units), None)

    def _thousands_mark(self, rows: list[Row], unit: str | None) -> str | None:
        """1,200 is 1.2 among decimal commas, and 1200 among decimal points or counts."""
        if decimal := self._chooser.chosen.get("decimal"):
            return "," if _MARKS[decimal] == "." else "."
        says_ms = any(times.split_unit(row.end)[1] == "ms" for row in rows)
        is_count = says_ms or unit not in (None, "seconds")
        if not (is_count or any("," in row.start or "," in row.end for row in rows)):
            return None
        sure, doubtful = times.decimal_marks(text for row in rows for text in (row.start, row.end))
        if "," in doubtful and (sure == {"."} or (is_count and not sure)):
            return ","
        point_is_in_doubt = sure == {","} or (is_count and not sure)
        in_doubt = doubtful.get("." if point_is_in_doubt else ",")
        if in_doubt:
            cause = f"the time {in_doubt} may be {in_doubt[:-4]} and a fraction, or thousands"
            raise refusal(self._table, cause, "--columns decimal=comma, or --columns decimal=point")
        return None


def _shows_times(cell: Any) -> bool:
    """Whatever its column is called."""
    pairs = times.pairs_in(cell)
    if pairs and pairs != [as_list(cell)]:  # One pair alone may be a size or a place.
        return all(times.are_in_order(start, end) for start, end in pairs)
    return times.is_clock(cell)


def _is_whole(text: str) -> bool:
    return text.removesuffix(".0").replace(",", "").isdecimal() or text in ("", TO_THE_END, "-1")


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(_as_text, value))
    if isinstance(value, timedelta):
        return f"{int(value.total_seconds() // 60)}:{value.total_seconds() % 60:09.6f}"
    return "" if value is None else str(value).strip(BLANKS)

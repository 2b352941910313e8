"""The rows of a manifest file, be it a plain list or a spreadsheet's table."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from rayjobs.console import say
from rayjobs.errors import UsageError
from rayjobs.files import read_typed_text
from rayjobs.inputs.columns import USUAL_NAMES, Chooser, Places, Row, plain_name
from rayjobs.inputs.folders import is_source_name
from rayjobs.inputs.records import JSON_SUFFIXES, PARQUET_SUFFIXES, json_rows, parquet_rows

MAX_FILE_BYTES = 256 * 2**20

_TOP_LINES = 100
_MAX_LIST_TITLE_LINES = 3
_DELIMITERS = ",;\t|"
# What editors and web pages leave around a name: spaces of several kinds, and the mark of a joined file.
_BLANKS = " \t\n\v\f\x1a\u00a0\u2003\u2009\u200b\u200e\u200f\u202f\u3000\ufeff"
_QUOTED = re.compile(r"""(["'])(.*)\1|[\u201c\u2018](.*)[\u201d\u2019]""")
# "Lesson #2" is a name.
_COMMENT = re.compile(r"(?<=\s)#(?![0-9])")
_MAX_COMMENT_MARKS = 8
_MAX_GAPS = 64
_SUMS = ("total", "total:", "grand total")
_MARKUP = re.compile(r"""[#"'\u201c\u2018\\]""")
_WORDS = re.compile(r"\s[^\W\d]|:$|^[-=]{3,}$")  # "lesson 2" is a name
_PATH_SLASH = re.compile(r"/(?![0-9])")  # not a date's


class _Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]


def read_rows(path: Path, chooser: Chooser) -> Iterator[Row]:
    if path.suffix.lower() in PARQUET_SUFFIXES:
        yield from parquet_rows(path, chooser)
        return
    text = read_typed_text(path, MAX_FILE_BYTES)
    top = _top_lines(text)
    opening = next((line.lstrip(_BLANKS) for _, line in top if not line.startswith("// ")), "")
    if opening.startswith(("[", "{") if path.suffix.lower() in JSON_SUFFIXES else ('{"', "[{")):
        yield from json_rows(path, text, chooser)
        return
    header = _find_header(top, chooser)
    is_spreadsheet = path.suffix.lower() in (".csv", ".tsv")
    if not header and top and (any(chooser.chosen.values()) or (is_spreadsheet and any(_cut(top[0][1])[1:]))):
        chooser.choose(_cut(top[0][1]), [])  # It refuses them, and names the columns.
    title_end = header.line if header else _list_title_end(top)
    lines = _numbered_lines(text)
    for number, line in lines:
        _refuse_lost_value(path, number, line)
        if header and number == header.line and len(header.cells) > 1:
            sample = [_cells(row, header.delimiter) for below, row in top if below > number]
            yield from _table_rows(path, header, chooser.choose(header.cells, sample), lines, chooser)
        elif _is_comment_or_blank(line) or (
            header and [plain_name(line)] == [*map(plain_name, header.cells)]
        ):
            continue
        elif name := (_only_cell(path, number, line) if is_spreadsheet and not header else line).strip(
            _BLANKS
        ):
            yield Row(number, name, may_be_title=number <= title_end)


def readings(text: str) -> list[str]:
    """What `text` may name, the most literal first. Quotes and `#` also occur in real names."""
    if not _MARKUP.search(text):
        return [text]
    marks = islice(_COMMENT.finditer(text), _MAX_COMMENT_MARKS)
    found = [text, text[1:]] if re.match("'[-=+@][^']*$", text) else []  # As `stats` guards an id.
    for cut in [None, *reversed([mark.start() for mark in marks])]:
        found.append(text[:cut].strip(_BLANKS))
        if quoted := _QUOTED.fullmatch(found[-1]):
            inner = quoted[2] or quoted[3] or ""
            found += [inner, inner.strip(_BLANKS)]
            if text[0] not in inner:  # A `#` further left lies inside the quotes.
                break
    return found + [name.replace("\\", "/") for name in found] if "\\" in text else found


def splits(text: str) -> list[tuple[str, str]]:
    """A line such as mmaction2's `clip.mp4 3`, cut into a name and a label at each gap in turn."""
    gaps = islice(re.finditer(r"[\s,;|]+", text), _MAX_GAPS)
    return [(text[: gap.start()], text[gap.end() :]) for gap in gaps if gap.start()]


def _numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    return enumerate((match[0] for match in re.finditer(r".*\n|.+", text)), 1)


def _is_comment_or_blank(line: str) -> bool:
    text = line.lstrip(_BLANKS)
    return not text or text.startswith(("#", "```"))


def _cut(line: str) -> list[str]:
    """At its commonest delimiter."""
    return [cell.strip(_BLANKS) for cell in _cells(line, max(_DELIMITERS, key=line.count))]


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])


def _top_lines(text: str) -> list[tuple[int, str]]:
    filled = ((number, line) for number, line in _numbered_lines(text) if not _is_comment_or_blank(line))
    return list(islice(filled, _TOP_LINES))


def _list_title_end(lines: list[tuple[int, str]]) -> int:
    """The last line of a list's title, or 0. An id can have spaces too, but then its fellows tend to."""
    top = [(number, _reads_as_words(line)) for number, line in lines]
    title = [number for number, _ in takewhile(lambda pair: pair[1], top)]
    stands_out = 2 * sum(is_words for _, is_words in top) <= len(top)
    return title[-1] if stands_out and 0 < len(title) <= _MAX_LIST_TITLE_LINES else 0


def _reads_as_words(line: str) -> bool:
    text = readings(line.strip(_BLANKS))[-1]
    return bool(_WORDS.search(text)) and not (is_source_name(text) or _PATH_SLASH.search(text))


def _find_header(top: list[tuple[int, str]], chooser: Chooser) -> _Header | None:
    """The first of the lines with the most known names, since a title or a row may hold one too."""
    found = []
    for number, line in top:
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            cells = _cells(line, delimiter)
            if not (rank := chooser.rank(cells)):
                continue
            # A list may well name a video that is called "video".
            if rank[1] or cells[1:] or (number == top[0][0] and not chooser.names_video(cells[0].strip())):
                found.append((rank, _Header(number, delimiter, cells)))
    return max(found, key=lambda pair: pair[0])[1] if found else None


def _only_cell(path: Path, number: int, line: str) -> str:
    """A spreadsheet without a header is a list, as long as it fills just its first column."""
    first, *others = _cut(line)
    if any(others):
        raise UsageError(
            f"{path}, line {number}: several columns, but no header names the videos' column; "
            "add a header, and --columns video=NAME"
        )
    return first


def _refuse_lost_value(path: Path, number: int, text: str) -> None:
    # A spreadsheet takes an id that begins with `-` for a formula. Its error would pass for a comment.
    if text.startswith("#NAME?"):
        raise UsageError(
            f"{path}, line {number}: a spreadsheet replaced this id with #NAME?; store ids as text"
        )


def _table_rows(
    path: Path, header: _Header, places: Places, lines: Iterator[tuple[int, str]], chooser: Chooser
) -> Iterator[Row]:
    names, width = list(map(plain_name, header.cells)), len(header.cells)
    own_names = {header.cells[places.video].strip(_BLANKS), *USUAL_NAMES["video"]}
    picks = [-1 if place is None else place for place in places]
    for number, cells in _Records(path, header, places, lines, chooser.names_video):
        fault = ""
        if len(cells) > width and any(cell.strip(_BLANKS) for cell in cells[width:]):
            # The text's own commas, unless a decimal comma has pushed a number into its place.
            if places.text == width - 1 and not cells[width - 1].isdigit():
                cells[width - 1 :] = [
                    header.delimiter.join(cells[width - 1 :]).rstrip("\n" + header.delimiter)
                ]
            elif places.start is not None:
                fault = "the row has more cells than the header; quote those that hold the separator"
        cells += [""] * max(1, width + 1 - len(cells))
        name, video_id, clip_id, start, end, text = [cells[at].strip(_BLANKS) for at in picks]
        for cell in (name, video_id, clip_id):
            _refuse_lost_value(path, number, cell)
        if (name in own_names or plain_name(name) in own_names) and [
            *map(plain_name, cells[:width])
        ] == names:
            continue  # Tables that were joined repeat their header.
        if name or video_id or any(map(str.isdigit, start + end)):  # not a row of units
            own_id = readings(video_id)[-1] if name and video_id else ""
            row = Row(
                number, name or video_id, own_id, clip_id, start, end, text, fault, name.lower() in _SUMS
            )
            if chooser.keeps_cells:
                pairs = zip(header.cells, cells, strict=False)
                row = row._replace(
                    cells={column.strip(_BLANKS): cell.strip(_BLANKS) for column, cell in pairs}
                )
            yield row


class _Records:
    """Each record with the line on which it begins.

    A quoted cell may run over several lines. But many tables quote nothing, and a caption may open with `"`.
    """

    def __init__(
        self,
        path: Path,
        header: _Header,
        places: Places,
        lines: Iterator[tuple[int, str]],
        names_video: Callable[[str], bool],
    ) -> None:
        """`names_video` tells a row from a line of a quoted cell, where they look alike."""
        self._path, self._header, self._lines, self._names_video = path, header, lines, names_video
        self._places = sorted(place for place in places[:2] if place is not None)
        self._text_place = places.text
        self._read_ahead: deque[tuple[int, str]] = deque()

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        while numbered := self._next_line():
            if _is_comment_or_blank(numbered[1]):
                _refuse_lost_value(self._path, *numbered)
            else:
                yield numbered[0], self._record(*numbered)

    def _next_line(self) -> tuple[int, str] | None:
        return self._read_ahead.popleft() if self._read_ahead else next(self._lines, None)

    def _record(self, number: int, line: str) -> list[str]:
        if '"' not in line and len(line) < csv.field_size_limit():
            return line.split(self._header.delimiter)
        following: list[tuple[int, str]] = []

        def lines() -> Iterator[str]:
            yield line
            while numbered := self._next_line():
                following.append(numbered)
                yield numbered[1]
            raise csv.Error

        try:
            cells = next(csv.reader(lines(), delimiter=self._header.delimiter, skipinitialspace=True))
        except csv.Error:
            cells = None
        if cells is not None and not following and len(cells) > self._places[-1]:
            return self._with_own_quotes(cells, line)
        literal = self._as_row(line)
        if literal and (cells is None or not following or self._are_rows(number, following)):
            self._read_ahead.extendleft(reversed(following))
            return literal
        if cells is None:
            cause = "a cell is too long" if len(line) > csv.field_size_limit() else "a quote is never closed"
            raise UsageError(f"{self._path}, line {number}: {cause}")
        return cells

    def _with_own_quotes(self, cells: list[str], line: str) -> list[str]:
        """The csv module would take the quotes out of `"Bye," he said.`"""
        literal, place = line.split(self._header.delimiter), self._text_place
        if place is not None and place < len(cells) == len(literal):
            text = literal[place].strip(_BLANKS)
            cells[place] = cells[place] if re.fullmatch(r'"([^"]|"")*"', text) else text
        return cells

    def _as_row(self, line: str) -> list[str] | None:
        """Its cells, with quotes taken for text, if that makes a whole row."""
        cells, width = line.rstrip("\n").split(self._header.delimiter), len(self._header.cells)
        # More cells do no harm after the ones that we read.
        fits = len(cells) == width or (
            len(cells) > width and '"' not in "".join(cells[: self._places[-1] + 1])
        )
        if not fits or len(line) > csv.field_size_limit():
            return None
        return None if any(cells[place].count('"') % 2 for place in self._places) else cells

    def _are_rows(self, number: int, lines: list[tuple[int, str]]) -> bool:
        rows = [self._as_row(line) for _, line in lines if not _is_comment_or_blank(line)]
        names = (row[place].strip(_BLANKS) for row in rows if row for place in self._places)
        if any(map(self._names_video, filter(None, names))):
            return True
        if not all(rows):
            return False
        if self._header.delimiter != "\t":  # Prose has commas, but hardly tabs.
            say(
                f"{self._path}, lines {number} to {lines[-1][0]}: taken for one row, since a quote spans them"
            )
        return self._header.delimiter == "\t"

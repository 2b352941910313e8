"""The rows of a manifest file, be it a plain list or a spreadsheet's table."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from rayjobs.console import say
from rayjobs.dataset.manifest.folders import is_video_name
from rayjobs.errors import UsageError
from rayjobs.files import read_typed_text

MAX_FILE_BYTES = 256 * 2**20

_TOP_LINES = 100
_MAX_LIST_TITLE_LINES = 3
_DELIMITERS = ",;\t|"
_ID, _PATH = "videoid", "path"
# What editors and web pages leave around a name: spaces of several kinds, and the mark of a joined file.
_BLANKS = " \t\n\v\f\x1a\u00a0\u2003\u2009\u200b\u200e\u200f\u202f\u3000\ufeff"
_DECORATION = re.compile(r"""[\s"'_\ufeff-]""")
_QUOTED = re.compile(r"""(["'])(.*)\1|[\u201c\u2018](.*)[\u201d\u2019]""")
# "Lesson #2" is a name.
_COMMENT = re.compile(r"(?<=\s)#(?![0-9])")
_MAX_COMMENT_MARKS = 8
_MAX_GAPS = 64
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_MARKUP = re.compile(r"""[#"'\u201c\u2018\\]""")
_WORDS = re.compile(r"\s[^\W\d]|:$|^[-=]{3,}$")  # "lesson 2" is a name
_PATH_SLASH = re.compile(r"/(?![0-9])")  # not a date's


class Row(NamedTuple):
    line: int
    text: str
    """An id or a path."""
    video_id: str = ""
    """Given where a table has an id beside the path."""
    may_be_title: bool = False


class _Header(NamedTuple):
    line: int
    delimiter: str
    columns: list[str]


def read_rows(path: Path, names_video: Callable[[str], bool]) -> Iterator[Row]:
    """`names_video` tells a row from a line of a quoted cell, where they look alike."""
    text = read_typed_text(path, MAX_FILE_BYTES)
    if path.suffix.lower() in _JSON_SUFFIXES and text.lstrip(_BLANKS).startswith(("[", "{")):
        raise UsageError(
            f"{path}: JSON is not read; give a list of ids, or a CSV with a video_id or path column"
        )
    header = _find_header(text)
    title_end = header.line if header else _list_title_end(text)
    is_spreadsheet = path.suffix.lower() in (".csv", ".tsv")
    lines = _numbered_lines(text)
    for number, line in lines:
        _refuse_lost_value(path, number, line)
        if header and number == header.line and len(header.columns) > 1:
            yield from _table_rows(path, header, lines, names_video)
        elif _is_comment_or_blank(line) or (header and [_column_name(line)] == header.columns):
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
    found = []
    for cut in [None, *reversed([mark.start() for mark in marks])]:
        found.append(text[:cut].strip(_BLANKS))
        if quoted := _QUOTED.fullmatch(found[-1]):
            inner = quoted[2] or quoted[3] or ""
            found += [inner, inner.strip(_BLANKS)]
            if text[0] not in inner:  # A `#` further left lies inside the quotes.
                break
    return found + [name.replace("\\", "/") for name in found] if "\\" in text else found


def without_label(text: str) -> str | None:
    """The file's name in a line such as mmaction2's `clip.mp4 3`."""
    names = (text[: gap.start()] for gap in islice(re.finditer(r"\s+", text), _MAX_GAPS))
    return next((name for name in names if is_video_name(readings(name)[-1])), None)


def _numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    return enumerate((match[0] for match in re.finditer(r".*\n|.+", text)), 1)


def _is_comment_or_blank(line: str) -> bool:
    text = line.lstrip(_BLANKS)
    return not text or text.startswith(("#", "```"))


def _column_name(cell: str) -> str:
    return _DECORATION.sub("", cell[:100]).lower()


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])


def _top_lines(text: str) -> list[tuple[int, str]]:
    filled = ((number, line) for number, line in _numbered_lines(text) if not _is_comment_or_blank(line))
    return list(islice(filled, _TOP_LINES))


def _list_title_end(text: str) -> int:
    """The last line of a list's title, or 0. An id can have spaces too, but then its fellows tend to."""
    top = [(number, _reads_as_words(line)) for number, line in _top_lines(text)]
    title = [number for number, _ in takewhile(lambda pair: pair[1], top)]
    stands_out = 2 * sum(is_words for _, is_words in top) <= len(top)
    return title[-1] if stands_out and 0 < len(title) <= _MAX_LIST_TITLE_LINES else 0


def _reads_as_words(line: str) -> bool:
    text = readings(line.strip(_BLANKS))[-1]
    return bool(_WORDS.search(text)) and not (is_video_name(text) or _PATH_SLASH.search(text))


def _find_header(text: str) -> _Header | None:
    for number, line in _top_lines(text):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            columns = [_column_name(cell) for cell in _cells(line, delimiter)]
            if _ID in columns or _PATH in columns:
                return _Header(number, delimiter, columns)
    return None


def _only_cell(path: Path, number: int, line: str) -> str:
    """A spreadsheet without a header is a list, as long as it fills just its first column."""
    first, *others = _cells(line, max(_DELIMITERS, key=line.count))
    if any(cell.strip(_BLANKS) for cell in others):
        raise UsageError(f"{path}, line {number}: several columns, but no header names one video_id or path")
    return first


def _refuse_lost_value(path: Path, number: int, text: str) -> None:
    # A spreadsheet takes an id that begins with `-` for a formula. Its error would pass for a comment.
    if text.startswith("#NAME?"):
        raise UsageError(
            f"{path}, line {number}: a spreadsheet replaced this id with #NAME?; store ids as text"
        )


def _table_rows(
    path: Path, header: _Header, lines: Iterator[tuple[int, str]], names_video: Callable[[str], bool]
) -> Iterator[Row]:
    places = [header.columns.index(name) if name in header.columns else None for name in (_ID, _PATH)]
    for number, cells in _Records(path, header, lines, names_video):
        video_id, file = ("" if at is None or at >= len(cells) else cells[at].strip(_BLANKS) for at in places)
        _refuse_lost_value(path, number, video_id)
        if (
            _column_name(video_id or file) in (_ID, _PATH)
            and list(map(_column_name, cells)) == header.columns
        ):
            continue  # Tables that were joined repeat their header.
        if file:
            yield Row(number, file, readings(video_id)[-1])
        elif video_id:
            yield Row(number, video_id)


class _Records:
    """Each record with the line on which it begins.

    A quoted cell may run over several lines. But many tables quote nothing, and a caption may open with `"`.
    """

    def __init__(
        self,
        path: Path,
        header: _Header,
        lines: Iterator[tuple[int, str]],
        names_video: Callable[[str], bool],
    ) -> None:
        self._path, self._header, self._lines, self._names_video = path, header, lines, names_video
        self._places = [place for place, name in enumerate(header.columns) if name in (_ID, _PATH)]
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
            return cells
        literal = self._as_row(line)
        if literal and (cells is None or not following or self._are_rows(number, following)):
            self._read_ahead.extendleft(reversed(following))
            return literal
        if cells is None:
            cause = "a cell is too long" if len(line) > csv.field_size_limit() else "a quote is never closed"
            raise UsageError(f"{self._path}, line {number}: {cause}")
        return cells

    def _as_row(self, line: str) -> list[str] | None:
        """Its cells, with quotes taken for text, if that makes a whole row."""
        cells, width = line.rstrip("\n").split(self._header.delimiter), len(self._header.columns)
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

"""Tables in text files and in spreadsheets, where the header has to be found."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from rayjobs.console import say
from rayjobs.errors import UsageError
from rayjobs.inputs.lists import is_comment, is_list_line, readings
from rayjobs.inputs.tables.columns import USUAL_NAMES, Chooser
from rayjobs.inputs.tables.rows import refuse_lost_value
from rayjobs.inputs.tables.table import SAMPLED_ROWS, Cells, Table, plain_name

_DELIMITERS = ",;\t|"


def text_table(path: Path, lines: list[str], chooser: Chooser) -> Table | None:
    """None if it is a list."""
    top = list(islice(((at, line) for at, line in enumerate(lines, 1) if not is_comment(line)), SAMPLED_ROWS))
    delimiters = sorted(_DELIMITERS, key=lambda one: -sum(one in line for _, line in top))
    headers = []
    for delimiter in (*delimiters, " "):
        rows = [(number, _split(line, delimiter)) for number, line in top if delimiter in line.strip(" ")]
        # A title has spaces too, so a header with spaces must come first, and have two known names.
        header = chooser.header_among(rows[:1] if delimiter == " " else rows)
        if header and (delimiter != " " or chooser.rank(header[1]) > 3):
            headers.append((delimiter, header))
    if headers:
        delimiter, header = max(headers, key=lambda one: chooser.rank(one[1][1]))
        return headed_table(path, _records(path, lines, delimiter, header[1], chooser), header, chooser)
    is_table = chooser.counts_columns or path.suffix.lower() in (".csv", ".tsv")
    cut = [line for _, line in top if delimiters[0] in (line if is_table else readings(line)[-1])]
    is_table = is_table or (
        2 * len(cut) > len(top) and not any(is_list_line(one, chooser) for one in cut[:5])
    )
    if not (is_table and (cut or (chooser.counts_columns and top))):
        return None
    delimiter, first = (delimiters[0], cut[0]) if cut else (" ", top[0][1])
    return headed_table(
        path, _records(path, lines, delimiter, _split(first, delimiter), chooser), None, chooser
    )


def headed_table(path: Path, rows: Iterator[Cells], header: Cells | None, chooser: Chooser) -> Table:
    """Without a known `header`, the first row is one unless it names a video."""
    top = list(islice(rows, SAMPLED_ROWS))
    if header is None and top and not (chooser.counts_columns or any(map(chooser.names_video, top[0][1]))):
        header = top[0]
    if header is None:
        numbers = range(1, max((len(cells) for _, cells in top), default=1) + 1)
        return Table(path, list(map(str, numbers)), chain(top, rows), is_numbered=True)
    names = ["" if name is None else str(name) for name in header[1]]
    below = (row for row in chain(top, rows) if row[0] > header[0])
    return Table(path, names, below, [row for row in top if row[0] < header[0]])


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])


def _records(
    path: Path, lines: list[str], delimiter: str, header: list[str], chooser: Chooser
) -> Iterator[Cells]:
    """Each as CSV has it. But many tables quote nothing, so a line that is not CSV keeps its quotes."""
    width = len(header)
    text_names = (*USUAL_NAMES["text"], plain_name(chooser.chosen.get("text")))
    text_is_first, text_is_last = (plain_name(header[place]) in text_names for place in (0, -1))
    last_read = 0
    for number, line in enumerate(lines, 1):
        if number <= last_read:
            continue
        cells = line.split(delimiter)
        if is_comment(line):
            refuse_lost_value(path, number, line)
            if text_is_first and re.match(r"#\w", line) and len(cells) >= width:
                raise UsageError(
                    f"{path}, line {number}: quote a text that begins with #, or begin a comment with '# '"
                )
            continue
        if len(line) >= csv.field_size_limit():
            raise UsageError(f"{path}, line {number}: a cell is too long")
        if '"' in line or delimiter == " ":
            following = (lines[place] + "\n" for place in range(number - 1, len(lines)))
            reader = csv.reader(following, delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                quoted = next(reader)
                spanned = lines[number : number + reader.line_num - 1]
                is_prose = text_is_last and any(quoted[width:]) and '"' not in "".join(cells[: width - 1])
                if is_prose or _are_rows(path, number, spanned, delimiter, width, chooser):
                    raise csv.Error
                cells, last_read = quoted, number + reader.line_num - 1
            except csv.Error:
                # A quote that is left open there may have been meant to hold a separator.
                doubtful = cells[: width - 1] if len(cells) > width else cells[: not text_is_first]
                if any(cell.count('"') % 2 for cell in doubtful):
                    raise UsageError(
                        f"{path}, line {number}: a quote is never closed, or is not doubled in a quoted cell"
                    ) from None
                named = width - text_is_last
                cells[:named] = [re.sub(r'^\s*"([^"]*)"\s*$', r"\1", cell) for cell in cells[:named]]
        # The last column's own commas, unless a decimal comma has pushed a number into its place.
        if len(cells) > width and text_is_last and not cells[width - 1].isdigit():
            cells[width - 1 :] = [delimiter.join(cells[width - 1 :]).rstrip(delimiter)]
        yield number, cells


def _are_rows(
    path: Path, number: int, lines: list[str], delimiter: str, width: int, chooser: Chooser
) -> bool:
    """Whether the lines that a quote seems to span are rows of their own. Prose has hardly any tabs."""
    rows = [line.split(delimiter)[:width] for line in lines if line.count(delimiter) >= width - 1]
    found = any(delimiter == "\t" or any(map(chooser.names_video, cells)) for cells in rows)
    if lines and len(rows) == len(lines) and not found:
        say(f"{path}, lines {number} to {number + len(lines)}: taken for one row, since a quote spans them")
    return found

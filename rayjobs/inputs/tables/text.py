"""Tables in text files and in spreadsheets, where the header has to be found."""

import csv
from collections.abc import Iterable, Iterator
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
    filled = ((number, line) for number, line in enumerate(lines, 1) if not is_comment(line))
    top = list(islice(filled, SAMPLED_ROWS))
    delimiters = sorted(_DELIMITERS, key=lambda one: -sum(one in line for _, line in top))
    best: tuple[int, str, Cells] | None = None
    for delimiter in (*delimiters, " "):
        rows = [(number, _split(line, delimiter)) for number, line in top if delimiter in line.strip(" ")]
        header = chooser.header_among(rows[:1] if delimiter == " " else rows)
        rank = chooser.rank(header[1]) if header else 0
        if header and rank > max(best[0] if best else 0, 3 * (delimiter == " ")):  # A title has spaces too.
            best = rank, delimiter, header
    if best:
        _, delimiter, header = best
        return headed_table(path, _records(path, lines, delimiter, header[1], chooser), header, chooser)
    is_spreadsheet = path.suffix.lower() in (".csv", ".tsv")
    cut = [line for _, line in top if delimiters[0] in (line if is_spreadsheet else readings(line)[-1])]
    if not (chooser.counts_columns or len(cut) > (0 if is_spreadsheet else len(top) / 2)):
        return None
    if not (is_spreadsheet or chooser.counts_columns) and any(is_list_line(one, chooser) for one in cut[:5]):
        return None
    delimiter = delimiters[0] if cut else " "
    first = _split((cut or [line for _, line in top] or [""])[0], delimiter)
    return headed_table(path, _records(path, lines, delimiter, first, chooser), None, chooser)


def headed_table(path: Path, rows: Iterable[Cells], header: Cells | None, chooser: Chooser) -> Table:
    """Without a known `header`, the first row is one unless it names a video."""
    rows = iter(rows)
    top = list(islice(rows, SAMPLED_ROWS))
    if header is None and top and not (chooser.counts_columns or any(map(chooser.names_video, top[0][1]))):
        header = top[0]
    if header is None:
        width = max((len(cells) for _, cells in top), default=1)
        table = Table(path, [str(number) for number in range(1, width + 1)], chain(top, rows))
        table.is_numbered = True
        return table
    below = chain((row for row in top if row[0] > header[0]), (row for row in rows if row[0] > header[0]))
    names = ["" if name is None else str(name) for name in header[1]]
    return Table(path, names, below, [row for row in top if row[0] < header[0]])


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])


def _records(
    path: Path, lines: list[str], delimiter: str, header: list[str], chooser: Chooser
) -> Iterator[Cells]:
    """A quoted cell may span lines. But many tables quote nothing, and a text may open with a quote."""
    width = len(header)
    is_text = [
        plain_name(name) in (*USUAL_NAMES["text"], plain_name(chooser.chosen.get("text"))) for name in header
    ]
    done = 0
    while done < len(lines):
        line = lines[done]
        done += 1
        if is_comment(line):
            refuse_lost_value(path, done, line)
            if (
                is_text[0]
                and line.startswith("#")
                and line[1:2].isalnum()
                and line.count(delimiter) >= width - 1
            ):
                raise UsageError(
                    f"{path}, line {done}: quote a text that begins with #, or begin a comment with '# '"
                )
            continue
        if len(line) >= csv.field_size_limit():
            raise UsageError(f"{path}, line {done}: a cell is too long")
        number = done
        cells = line.split(delimiter)
        if '"' in line or delimiter == " ":
            following = (lines[place] + "\n" for place in range(done - 1, len(lines)))
            reader = csv.reader(following, delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                quoted = next(reader)
                if _holds_rows(
                    path, number, lines[done : done + reader.line_num - 1], delimiter, width, chooser
                ):
                    raise csv.Error
                cells = quoted
                done += reader.line_num - 1
            except csv.Error:
                cells = _unquoted(path, number, line, delimiter, is_text)
        # The last column's own commas, unless a decimal comma has pushed a number into its place.
        if len(cells) > width and is_text[-1] and not cells[width - 1].isdigit():
            cells[width - 1 :] = [delimiter.join(cells[width - 1 :]).rstrip(delimiter)]
        yield number, cells


def _holds_rows(
    path: Path, number: int, lines: list[str], delimiter: str, width: int, chooser: Chooser
) -> bool:
    """Whether the lines that a quote seems to span are rows of their own."""
    rows = [line.split(delimiter) for line in lines if line.count(delimiter) >= width - 1]
    if any(chooser.names_video(cell) for cells in rows for cell in cells[:width]):
        return True
    if lines and len(rows) == len(lines) and delimiter != "\t":  # Prose has commas, but hardly tabs.
        say(f"{path}, lines {number} to {number + len(lines)}: taken for one row, since a quote spans them")
    return bool(rows) and delimiter == "\t"


def _unquoted(path: Path, number: int, line: str, delimiter: str, is_text: list[bool]) -> list[str]:
    """A line whose quotes are not those of CSV. In a text, they are the text's own."""
    literal = line.split(delimiter)
    if len(literal) > len(is_text) and len(lenient := _split(line, delimiter)) == len(is_text):
        if not any('"' in cell for cell in literal[: len(is_text) - 1]) and is_text[-1]:
            return literal
        return lenient
    if literal[0].count('"') % 2 and not is_text[0]:
        raise UsageError(f"{path}, line {number}: a quote is never closed")
    pairs = zip(literal, [*is_text, *[True] * len(literal)], strict=False)
    return [cell if own or cell.count('"') != 2 else cell.strip().strip('"') for cell, own in pairs]

"""A table as any format gives it: a header, and rows of cells."""

import ast
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

# What editors and web pages leave around a name: spaces of several kinds, and the mark of a joined file.
BLANKS = " \t\n\v\f\x1a\u00a0\u2003\u2009\u200b\u200e\u200f\u202f\u3000\ufeff"
SAMPLED_ROWS = 100

_DECORATION = re.compile(r"""[\s"'_\ufeff()\[\]-]""")

Cells = tuple[int, list[Any]]
"""A row, with the line on which it begins."""


class Table:
    """Its `rows` can be read once. `above` are those before the header, which are mostly titles."""

    def __init__(
        self,
        path: Path,
        header: Sequence[str],
        rows: Iterable[Cells],
        above: Sequence[Cells] = (),
        *,
        is_numbered: bool = False,
    ) -> None:
        rows = iter(rows)
        self.path = path
        self.header = [name.strip(BLANKS) for name in header]
        self.above = above
        self.sample = list(islice(rows, SAMPLED_ROWS))
        self.rows = chain(self.sample, rows)
        self.is_numbered = is_numbered  # It has no header, so its columns are called 1, 2 and so on.
        self.unpacked: set[str] = set()  # the columns whose lists of records have become rows

    def sampled(self, place: int) -> list[Any]:
        """The first cells of a column that are not blank."""
        cells = (row[place] for _, row in self.sample if place < len(row))
        return [cell for cell in cells if (cell.strip(BLANKS) if isinstance(cell, str) else cell is not None)]


def plain_name(cell: object) -> str:
    return _DECORATION.sub("", str(cell)[:100]).lower()


def as_list(cell: Any) -> list[Any] | None:
    """The list that a cell holds, also where it was saved as JSON or as Python prints it."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "(")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                cell = parse(cell.strip())
                break
    return list(cell) if isinstance(cell, list | tuple) else None

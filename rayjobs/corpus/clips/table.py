"""The table of clips: its columns, and its cells as every reader of tables takes them back."""

from collections.abc import Iterable
from typing import TextIO

from rayjobs.corpus import stats
from rayjobs.corpus.clips import figures, pixels
from rayjobs.corpus.stats import Stats, id_cell, text_cell, write_table
from rayjobs.inputs.tables.table import BLANKS

_MAX_ID_BYTES = 255


def columns_of(has_text: bool, has_pixels: bool) -> dict[str, type]:
    """In their order, with their types."""
    return {
        "video": str,
        "clip_id": str,
        "start": float,
        "end": float,
        "track": int,
        **({"text": str} if has_text else {}),
        **{name: kind for name, kind in stats.COLUMNS.items() if name != "id"},
        "cuts_checked": int,
        **dict.fromkeys(figures.COLUMNS, float),
        **dict.fromkeys(pixels.COLUMNS if has_pixels else (), float),
    }


def id_fault(name: str) -> str | None:
    """Why a table with this id would name another video, or be refused."""
    is_text = name.encode(errors="replace").decode() == name
    if name != name.strip(BLANKS) or "\n" in name or "\r" in name or not is_text:
        return (
            "no table can hold its id, which has a blank at one end, a line break or bytes that are no text"
        )
    if len(name.encode()) > _MAX_ID_BYTES:
        return f"its clips' ids would be longer than {_MAX_ID_BYTES} bytes"
    return None


def write_csv(rows: Iterable[Stats], columns: Iterable[str], file: TextIO) -> None:
    write_table(list(columns), map(_cells_of, rows), file)


def _cells_of(row: Stats) -> Stats:
    return row | {
        "video": id_cell(row["video"]),
        "clip_id": id_cell(row["clip_id"]),
        "start": _time_cell(row["start"]),
        "end": _time_cell(row["end"]),
        "text": text_cell(row["text"]),
    }


def _time_cell(time_s: float) -> str:
    """Always with decimals, since whole numbers could be taken for frames."""
    return f"{time_s:.6f}".removesuffix("000")

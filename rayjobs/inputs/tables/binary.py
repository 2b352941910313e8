"""Tables in Parquet and in Excel's workbooks."""

import io
import zipfile
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any

from rayjobs.errors import UsageError
from rayjobs.inputs.tables.columns import Chooser
from rayjobs.inputs.tables.table import SAMPLED_ROWS, Cells, Table
from rayjobs.inputs.tables.text import headed_table
from rayjobs.storage.reading import open_checked

_MAX_WORKBOOK_BYTES = 2**30  # once it is unzipped


def parquet_table(path: Path) -> Table:
    """A row's line is its number from 1."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    def cells(column: Any) -> list[Any]:
        if not pa.types.is_floating(column.type):
            return list(column.to_pylist())
        # Python would give a float32 digits that it lacks.
        return [None if text == "nan" else text for text in column.cast(pa.string()).to_pylist()]

    with open_checked(path) as checked:
        try:
            file = ParquetFile(checked.view(), pre_buffer=False)
            header = file.schema_arrow.names
            batches = file.iter_batches(use_threads=False)
            rows = [list(row) for batch in batches for row in zip(*map(cells, batch.columns), strict=True)]
        except (pa.ArrowException, OSError) as error:
            raise UsageError(f"{path}: not a Parquet file, or a damaged one ({error})") from None
    return Table(path, header, enumerate(rows, 1))


def workbook_table(path: Path, chooser: Chooser) -> Table:
    """The one sheet that has a header of videos, or else the only one."""
    sheets = _sheets(path)
    headers = {name: chooser.header_among(rows[:SAMPLED_ROWS]) for name, rows in sheets.items()}
    names = [name for name in sheets if headers[name]] or list(sheets)
    if len(names) != 1:
        cause = f"the sheets {' and '.join(names)} could each be the table" if names else "it is empty"
        raise UsageError(f"{path}: {cause}; save the one that you mean as a file of its own")
    return headed_table(path, iter(sheets[names[0]]), headers[names[0]], chooser)


def _sheets(path: Path) -> dict[str, list[Cells]]:
    """Those that are not empty. A formula gives the value that was saved with it."""
    import openpyxl

    with open_checked(path) as checked:
        data = io.BytesIO(checked.read_at(0, checked.size))
    sheets = {}
    try:
        if sum(info.file_size for info in zipfile.ZipFile(data).infolist()) > _MAX_WORKBOOK_BYTES:
            raise ValueError(f"unzipped, it is larger than {_MAX_WORKBOOK_BYTES // 2**30} GiB")
        for sheet in openpyxl.load_workbook(data, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Some programs state too few rows.
            rows = ((line, list(map(_value, cells))) for line, cells in enumerate(sheet.iter_rows(), 1))
            sheets[sheet.title] = [(line, cells) for line, cells in rows if any(cells)]
    except Exception as error:  # openpyxl passes on whatever its parsers raise.
        raise UsageError(f"{path}: not an .xlsx workbook, or a damaged one ({error})") from None
    return {name: rows for name, rows in sheets.items() if rows}


def _value(cell: Any) -> str:
    """A time is given as the sheet shows it, so that a typed 1:02 means what it does in a CSV."""
    value = cell.value
    if isinstance(value, time):
        value = datetime.combine(datetime.min, value) - datetime.min
    if not isinstance(value, timedelta):
        return "" if value is None else str(value)
    minutes, seconds = divmod(value.total_seconds(), 60)
    if "s" not in cell.number_format.lower():
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
    return f"{minutes:.0f}:{seconds:06.3f}"

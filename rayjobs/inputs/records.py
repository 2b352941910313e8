"""The rows of JSON lines, of a JSON list, or of a Parquet file."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rayjobs.errors import UsageError
from rayjobs.inputs.columns import Chooser, Row
from rayjobs.storage.reading import open_checked

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
PARQUET_SUFFIXES = (".parquet", ".pq")
_SAMPLED_RECORDS = 1000
_BETWEEN_RECORDS = re.compile(r"[\s\ufeff]+|(#|//|```).*")
# Numbers stay as they were written: 0.10 may be an id.
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: "", strict=False)


def json_rows(path: Path, text: str, chooser: Chooser) -> Iterator[Row]:
    """A row's line is its place in a list, or else the line on which its record begins."""
    records = _json_records(path, text)
    first = list(islice(records, _SAMPLED_RECORDS))
    if all(isinstance(record, str) for _, record in first):
        yield from (Row(line, _as_text(name)) for line, name in chain(first, records) if name)
        return
    flat = (
        (line, one) for line, record in chain(first, records) for one in _flat(path, line, record, chooser)
    )
    sample = list(islice(flat, _SAMPLED_RECORDS))
    header = list(dict.fromkeys(key for _, record in sample for key in record))
    if not chooser.rank(header) and all(
        isinstance(value, dict) for _, one in sample for value in one.values()
    ):
        raise UsageError(f"{path}: its records are keyed by name; give a list of records, or one a line")
    cells = [[_as_text(record.get(key)) for key in header] for _, record in sample]
    keys = [None if place is None else header[place] for place in chooser.choose(header, cells)]
    yield from _rows(chain(sample, flat), keys, chooser)


def parquet_rows(path: Path, chooser: Chooser) -> Iterator[Row]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    def cells(column: Any) -> list[Any]:
        is_number = pa.types.is_floating(column.type)  # Python would give a float32 digits that it lacks.
        values: list[Any] = (column.cast(pa.string()) if is_number else column).to_pylist()
        return [None if value == "nan" else value for value in values] if is_number else values

    with open_checked(path) as checked:
        try:
            file = ParquetFile(checked.view(), pre_buffer=False)
            header = file.schema_arrow.names
            top = next(file.iter_batches(100, use_threads=False), None)
            sample = [
                [*map(_as_text, row)] for row in zip(*map(cells, top.columns if top else ()), strict=True)
            ]
            keys = [None if place is None else header[place] for place in chooser.choose(header, sample)]
            line = 1
            wanted = header if chooser.keeps_cells else list(dict.fromkeys(filter(None, keys)))
            for batch in file.iter_batches(columns=wanted, use_threads=False):
                columns = (cells(batch[name]) if name in keys else batch[name].to_pylist() for name in wanted)
                records = (dict(zip(wanted, values, strict=True)) for values in zip(*columns, strict=True))
                yield from _rows(enumerate(records, line), keys, chooser)
                line += len(batch)
        except (pa.ArrowException, OSError) as error:
            raise UsageError(f"{path}: not a Parquet file, or a damaged one ({error})") from None


def _rows(records: Iterable[tuple[int, Any]], keys: Sequence[str | None], chooser: Chooser) -> Iterator[Row]:
    """`keys` name the column of each of Row's fields."""
    for line, record in records:
        name, video_id, clip_id, start, end, text = map(_as_text, map(record.get, keys))
        if name or video_id or start or end:
            cells = record if chooser.keeps_cells else None
            yield Row(
                line, name or video_id, video_id if name else "", clip_id, start, end, text, cells=cells
            )


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(_as_text, value))
    return (
        "" if value is None else str(value.total_seconds() if isinstance(value, timedelta) else value).strip()
    )


def _json_records(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    position, line, listed = 0, 1, 0
    while position < len(text):
        if gap := _BETWEEN_RECORDS.match(text, position):
            position, line = gap.end(), line + gap[0].count("\n")
            continue
        try:
            value, end = _JSON.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise UsageError(f"{path}, line {error.lineno}: not JSON: {error.msg}") from None
        except RecursionError:
            raise UsageError(f"{path}, line {line}: nested too deeply") from None
        if isinstance(value, list):
            yield from enumerate(value, listed + 1)
            listed += len(value)
        else:
            yield line, value
        position, line = end, line + text.count("\n", position, end)


def _flat(path: Path, line: int, record: Any, chooser: Chooser) -> Iterator[dict[Any, Any]]:
    """WLASL lists a sign's videos inside the sign's record, and many files wrap their list in an object."""
    if not isinstance(record, dict):
        raise UsageError(f"{path}, record {line}: not an object with named fields")
    lists = [key for key, value in record.items() if type(value) is list and value and type(value[0]) is dict]
    naming = [key for key in lists if chooser.rank([*record[key][0]])]
    if naming[1:] and not chooser.rank([*record]):
        raise UsageError(f"{path}: videos are listed under {' and '.join(naming)}; give one list of records")
    if len(naming) != 1:
        yield record
        return
    outer = {key: value for key, value in record.items() if key != naming[0]}
    for inner in record[naming[0]]:
        yield from (outer | one for one in _flat(path, line, inner, chooser))

"""Tables of records: JSON lines, a JSON list, and lists of records inside another table's cells."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rayjobs.console import counted, say
from rayjobs.errors import UsageError
from rayjobs.inputs.tables import times
from rayjobs.inputs.tables.columns import URL_NAMES, USUAL_NAMES, Chooser, columns_flag
from rayjobs.inputs.tables.table import Table, as_list, plain_name

_BETWEEN_RECORDS = re.compile(r"[\s\ufeff]+|(#|//|```).*")
# Numbers stay as they were written: 0.10 may be an id.
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: "", strict=False)

Record = dict[str, Any]


def json_table(path: Path, text: str, chooser: Chooser) -> Table:
    """A row's line is its place in a list, or else the line on which its record begins."""
    records = list(_json_records(path, text))
    if all(isinstance(record, str) for _, record in records):
        return Table(path, ["video"], ((line, [name]) for line, name in records))
    table = _table_of(path, records, chooser)
    if not chooser.rank(table.header) and all(type(one) is dict for _, row in table.sample for one in row):
        raise UsageError(f"{path}: its records are keyed by name; give a list of records, or one a line")
    return table


def unpacked(table: Table, chooser: Chooser) -> Table:
    """With a row for each record, if its cells list records, as a saved transcript's `segments` do."""
    places = [place for place in range(len(table.header)) if any(map(_records_in, table.sampled(place)))]
    if not places:
        return table

    def record_of(cells: list[Any]) -> Record:
        parsed = (as_list(cell) if place in places else cell for place, cell in enumerate(cells))
        return dict(zip(table.header, parsed, strict=False))

    return _table_of(table.path, ((line, record_of(cells)) for line, cells in table.rows), chooser)


def _table_of(path: Path, records: Iterable[tuple[int, Any]], chooser: Chooser) -> Table:
    lists: set[str] = set()
    flat = [(line, one) for line, record in records for one in _flat(path, line, record, chooser, lists)]
    kept = [(line, one) for line, one in flat if not any(one.get(key) == [] for key in lists)]
    if len(kept) < len(flat):
        say(f"{path}: left out {counted(len(flat) - len(kept), 'record')} with an empty list of clips")
    header = list(dict.fromkeys(key for _, record in kept for key in record))
    table = Table(
        path, list(map(str, header)), ((line, [one.get(key) for key in header]) for line, one in kept)
    )
    table.unpacked = lists
    return table


def _json_records(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    position = 0
    line = 1
    listed = 0
    while position < len(text):
        if gap := _BETWEEN_RECORDS.match(text, position):
            end = gap.end()
        else:
            try:
                value, end = _JSON.raw_decode(text, position)
            except json.JSONDecodeError as error:
                raise UsageError(f"{path}, line {error.lineno}: not JSON: {error.msg}") from None
            except RecursionError:
                raise UsageError(f"{path}, line {line}: nested too deeply") from None
            yield from enumerate(value, listed + 1) if isinstance(value, list) else [(line, value)]
            listed += len(value) if isinstance(value, list) else 0
        line += text.count("\n", position, end)
        position = end


def _flat(path: Path, line: int, record: Any, chooser: Chooser, lists: set[str]) -> Iterator[Record]:
    """A record may list its videos or its clips, and many files wrap their list in an object."""
    if not isinstance(record, dict):
        raise UsageError(f"{path}, record {line}: not an object with named fields")
    key = _listing_key(path, record, chooser)
    if key is None:
        yield record
        return
    lists.add(key)
    outer = {name: value for name, value in record.items() if name != key}
    if any(_has("text", inner) for inner in record[key]):  # The outer text is then that of all its clips.
        outer = {name: value for name, value in outer.items() if not _has("text", [name])}
    for inner in record[key]:
        yield from _flat(path, line, outer | inner if isinstance(inner, dict) else inner, chooser, lists)


def _listing_key(path: Path, record: Record, chooser: Chooser) -> str | None:
    lists = {key: value[0] for key, value in record.items() if type(value) is list and _records_in(value)}
    if not lists:
        return None
    if (chosen := chooser.chosen.get("clips", "")) in lists:
        return chosen
    is_named = _has("video", record)
    keys = [
        key
        for key, one in lists.items()
        if chooser.rank([name for name in one if not (is_named and name in URL_NAMES)])
    ]
    if not (keys or chooser.wants_whole_videos or chosen or _has("start", record)):
        keys = [
            key
            for key, one in lists.items()
            if _has("clips", one) or any(map(times.is_named_as_time, map(str, one)))
        ]
    if keys[1:] and not (is_named and chooser.wants_whole_videos):
        remedy = " or ".join(columns_flag(clips=key) for key in keys)
        raise UsageError(f"{path}: {' and '.join(keys)} could each list the videos or clips. Add {remedy}")
    return keys[0] if len(keys) == 1 else None


def _records_in(cell: Any) -> bool:
    items = as_list(cell)
    return bool(items and isinstance(items[0], dict))


def _has(role: str, names: Any) -> bool:
    return isinstance(names, dict | list) and any(plain_name(name) in USUAL_NAMES[role] for name in names)

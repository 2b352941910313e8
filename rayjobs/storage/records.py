"""Stored JSON: read with its types and version checked, and written whole or a line at a time."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from rayjobs.console import printable, say
from rayjobs.errors import FileError, UsageError
from rayjobs.storage.caches import refresh
from rayjobs.storage.reading import open_to_read
from rayjobs.storage.retries import naming, retried
from rayjobs.storage.writing import make_folder, write_text_atomically

VERSION = 1
_SYNC_EVERY_S = 1.0

Record = dict[str, Any]
Stored = TypeVar("Stored")
Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=2**53)]
"""Neither negative, infinite nor NaN."""


class BadRecord(FileError):
    """A stored record that is not what it should be."""


def convert(value: object, kind: type[Stored]) -> Stored | None:
    """Return parsed JSON as a dataclass, or any other type that msgspec knows. None if it does not fit."""
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError):
        return None


def parse_record(text: bytes, path: Path, newest: int = VERSION) -> Any:
    """Raises ValueError for what is no JSON, and UsageError for a record of a later version."""
    try:
        record = json.loads(text)  # msgspec's own parser refuses the names of files that are not UTF-8.
    except RecursionError:
        return None
    version = record.get("version") if isinstance(record, dict) else None
    if isinstance(version, int) and version > newest:
        raise UsageError(f"{path}: written by a newer rayjobs; upgrade to use it")
    return record


def read_record(path: Path, kind: type[Stored], instead: str | None, newest: int = VERSION) -> Stored | None:
    """None if it is missing, or damaged: then a note says what happens `instead`, or BadRecord is raised."""
    try:
        data = _read(path)
        if data is None:
            return None
        record = convert(parse_record(data, path, newest), kind)
    except (ValueError, IsADirectoryError):
        record = None
    if record is None:
        if instead is None:
            raise BadRecord(path, "damaged")
        note_once(f"{path} is damaged; {instead}")
    return record


def write_record(path: Path, fields: Mapping[str, Any], mode: int = 0o666, indent: int | None = None) -> None:
    text = json.dumps({"version": VERSION, **fields}, indent=indent)
    try:
        write_text_atomically(path, text, mode)
    except FileNotFoundError:
        make_folder(path.parent)
        write_text_atomically(path, text, mode)


def read_lines(path: Path, parse: Callable[[Any], Stored | None], newest: int = VERSION) -> Iterator[Stored]:
    """A line that a kill has torn is skipped in silence, and one that `parse` can't use with a note."""
    for line in (_read(path) or b"").splitlines():
        try:
            fields = parse_record(line, path, newest)
        except ValueError:
            continue
        record = parse(fields)
        if record is None:
            note_once(f"{path} has damaged lines, which are skipped")
        else:
            yield record


class LineWriter:
    """Appends to a file of JSON lines. After an error a line may stand twice, but none is lost."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._unsynced = b""
        self._synced_at = time.monotonic()

    def append(self, records: Iterable[Record]) -> None:
        lines = "".join(json.dumps(record) + "\n" for record in records).encode()
        self._unsynced += lines
        self._attempt(lambda descriptor: _write_all(descriptor, lines), is_write=True)
        self.sync_if_due()

    def sync_if_due(self) -> None:
        """Other hosts see the lines only after this."""
        if time.monotonic() - self._synced_at >= _SYNC_EVERY_S:
            self._sync()

    def close(self) -> None:
        self._sync()
        self._drop()

    def _sync(self) -> None:
        if self._unsynced:
            self._attempt(os.fsync, is_write=False)
            self._unsynced, self._synced_at = b"", time.monotonic()

    @retried
    def _attempt(self, call: Callable[[int], None], is_write: bool) -> None:
        try:
            with naming(self._path):
                if self._descriptor is None:
                    refresh(self._path)
                    self._descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
                    size = os.fstat(self._descriptor).st_size
                    is_torn = size and os.pread(self._descriptor, 1, size - 1) != b"\n"
                    _write_all(self._descriptor, (b"\n" if is_torn else b"") + self._unsynced)
                    if is_write:
                        return
                call(self._descriptor)
        except OSError:
            self._drop()
            raise

    def _drop(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        with suppress(OSError):
            if descriptor is not None:
                os.close(descriptor)


@cache
def note_once(text: str) -> None:
    say(printable(f"note: {text}"))


@retried
def _read(path: Path) -> bytes | None:
    try:
        with naming(path), open_to_read(path) as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]

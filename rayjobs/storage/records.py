"""Stored JSON: read with its shape and version checked, and written whole or a line at a time."""

import json
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from rayjobs.console import printable, say
from rayjobs.errors import FileError, UsageError
from rayjobs.storage.caches import refresh
from rayjobs.storage.reading import open_to_read
from rayjobs.storage.retries import naming, retried
from rayjobs.storage.writing import make_folder, write_text_atomically

VERSION = 1
_SYNC_EVERY_S = 1.0

Record = dict[str, Any]
Shape = Any
"""A type; None; a tuple of choices; [shape] for a list; {str: shape} for any keys; {"key": shape}; or a test.

A key that is absent counts as None.
"""


class BadRecord(FileError):
    """A stored record that is not what it should be."""


def fits(value: Any, shape: Shape) -> bool:
    if isinstance(shape, dict):
        if not isinstance(value, dict):
            return False
        if str in shape:
            return all(fits(item, shape[str]) for item in value.values())
        return all(fits(value.get(key), part) for key, part in shape.items())
    if shape is float:
        return type(value) in (int, float) and abs(value) < 2**63 and math.isfinite(value)
    if shape is int:
        return type(value) is int and abs(value) < 2**63
    if isinstance(shape, type):
        return type(value) is shape
    if isinstance(shape, tuple):
        return any(fits(value, choice) for choice in shape)
    if isinstance(shape, list):
        return isinstance(value, list) and all(fits(item, shape[0]) for item in value)
    return bool(shape(value) if callable(shape) else value == shape)


def parse_record(text: bytes, shape: Shape, path: Path, newest: int = VERSION) -> Record:
    """Raises ValueError for what is no JSON, BadRecord for another shape, and UsageError if it is newer."""
    try:
        record: Record = json.loads(text)
    except RecursionError:
        raise BadRecord(path, "damaged") from None
    if fits(record, {"version": int}) and record["version"] > newest:
        raise UsageError(f"{path}: written by a newer rayjobs; upgrade to use it")
    if not fits(record, shape):
        raise BadRecord(path, "damaged")
    return record


def read_record(path: Path, shape: Shape, instead: str | None, newest: int = VERSION) -> Record | None:
    """None if it is missing, or damaged: then a note says what happens `instead`, or BadRecord is raised."""
    try:
        return None if (data := _read(path)) is None else parse_record(data, shape, path, newest)
    except (ValueError, BadRecord, IsADirectoryError):
        if instead is None:
            raise BadRecord(path, "damaged") from None
        note_once(f"{path} is damaged; {instead}")
        return None


def write_record(path: Path, fields: Mapping[str, Any], mode: int = 0o666, indent: int | None = None) -> None:
    text = json.dumps({"version": VERSION, **fields}, indent=indent)
    try:
        write_text_atomically(path, text, mode)
    except FileNotFoundError:
        make_folder(path.parent)
        write_text_atomically(path, text, mode)


def read_lines(path: Path, shape: Shape, newest: int = VERSION) -> Iterator[Record]:
    """A line that a kill has torn is skipped in silence, and one of another shape with a note."""
    for line in (_read(path) or b"").splitlines():
        try:
            yield parse_record(line, shape, path, newest)
        except BadRecord:
            note_once(f"{path} has damaged lines, which are skipped")
        except ValueError:
            continue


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

"""Reading and writing .npz files. Whatever is wrong with one becomes a BadResult.

Beside its arrays, a file of ours has a note: JSON in the zip comment, which NumPy never looks at.
"""

import errno
import io
import json
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, DTypeLike, NDArray

from rayjobs.errors import FileError
from rayjobs.storage.reading import open_checked
from rayjobs.storage.retries import is_transient, retried
from rayjobs.storage.writing import new_file

NOTE_VERSION = 1
_NOTE_KEY = "rayjobs"
_BLOCK_BYTES = 2**20
_TAIL_BYTES = 2**13
# A zip ends with this signature, some fields, and its comment.
_END_SIGNATURE, _END_FIELDS_BYTES = b"PK\x05\x06", 18
# What zipfile and NumPy's header parser raise on bytes that make no sense.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, SyntaxError, TokenError)

Note = Callable[[], Mapping[str, Any]]
"""Asked once all frames are written."""
Header = tuple[tuple[int, ...], bool, np.dtype[Any]]
"""Shape, Fortran order and type."""


class BadResult(FileError):
    """A file of poses that cannot be used."""


class Unreadable(BadResult):
    """A file that may well be sound: the system refused it, or a later release wrote it."""


@lru_cache(maxsize=4096)
def _parse_header(header: bytes) -> Header:
    """Cached, since parsing takes longer than reading a small array."""
    stream = io.BytesIO(header)
    first_version = npy.read_magic(stream) == (1, 0)
    return (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(stream)


class Archive:
    def __init__(self, path: Path, file: zipfile.ZipFile) -> None:
        self.path = path
        self._file = file
        self.names = {name.removesuffix(".npy") for name in file.namelist() if name.endswith(".npy")}

    @property
    def note(self) -> dict[str, Any]:
        """Empty unless rayjobs wrote the file."""
        return _parse_note(self._file.comment)

    def member(self, name: str) -> tuple[Header, memoryview]:
        """An array's header and its bytes, which have passed their checksum."""
        if name not in self.names:
            raise BadResult(self.path, f"has no array '{name}'")
        # Memory grows with the bytes that are there, never with a size that the file claims.
        data = bytearray()
        with self._file.open(f"{name}.npy") as stream:
            while block := stream.read(_BLOCK_BYTES):
                data += block
        start = 10 if data[6:7] == b"\x01" else 12
        start += int.from_bytes(data[8:start], "little")
        return _parse_header(bytes(data[:start])), memoryview(data)[start:]

    def array(self, name: str) -> NDArray[Any]:
        (shape, fortran_order, dtype), data = self.member(name)
        if dtype.hasobject:
            raise BadResult(self.path, f"'{name}' holds pickled objects")
        if len(data) != math.prod(shape) * dtype.itemsize:
            raise BadResult(self.path, f"'{name}' is not the size that its header gives")
        return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")

    def check_sums(self) -> None:
        """Read every array, and keep none."""
        if name := self._file.testzip():
            raise BadResult(self.path, f"'{name}' fails its checksum")

    def number(self, name: str) -> float:
        value = self.array(name)
        if value.size != 1 or value.dtype.kind not in "iuf" or not np.isfinite(value).all():
            raise BadResult(self.path, f"'{name}' is not a number")
        return float(value.item())


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """A transient error of the storage passes as it is, for the caller to retry."""
    try:
        with open_checked(path) as checked, zipfile.ZipFile(checked.view()) as file:
            yield Archive(path, file)
    except FileNotFoundError:
        raise BadResult(path, "no such file") from None
    except OSError as error:
        if is_transient(error):
            raise
        # A damaged directory can send zipfile to a negative offset.
        if error.errno in (None, errno.EINVAL):
            raise BadResult(path, f"damaged or not an .npz file ({error})") from None
        raise Unreadable(path, str(error.strerror)) from None
    except _DAMAGE as error:
        raise BadResult(path, f"damaged or not an .npz file ({error})") from None


@retried
def read_note(path: Path) -> dict[str, Any]:
    """A file's note in one read, without opening it as a zip. Empty if it is unusually long."""
    with open_checked(path) as file:
        tail = file.read_at(max(0, file.status.st_size - _TAIL_BYTES), _TAIL_BYTES, read_ahead=False)
    return _parse_note(tail.rpartition(_END_SIGNATURE)[2][_END_FIELDS_BYTES:])


def _parse_note(comment: bytes) -> dict[str, Any]:
    try:
        note = json.loads(comment)
    except (ValueError, RecursionError):
        return {}
    return note if isinstance(note, dict) and _NOTE_KEY in note else {}


class ArchiveWriter:
    """An uncompressed .npz with no dates in it, so that equal results are equal files."""

    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file

    def add(self, name: str, value: ArrayLike) -> None:
        array = np.asarray(value)
        with self.member(name, array.shape, array.dtype) as stream:
            stream.write(array.tobytes())

    @contextmanager
    def member(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Iterator[IO[bytes]]:
        """The stream to which an array's bytes are to be written."""
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        with self._file.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as stream:
            npy.write_array_header_1_0(stream, header)
            yield stream

    def set_note(self, note: Mapping[str, Any]) -> None:
        self._file.comment = json.dumps({_NOTE_KEY: NOTE_VERSION, **note}, separators=(",", ":")).encode()


@contextmanager
def archive_writer(path: Path, is_small: bool) -> Iterator[ArchiveWriter]:
    """A new file, synced on leaving. A small one is built in memory, as zipfile seeks back for each array."""
    with new_file(path) as file:
        memory = io.BytesIO()
        with zipfile.ZipFile(memory if is_small else file, "w") as archive:
            yield ArchiveWriter(archive)
        file.write(memory.getvalue())

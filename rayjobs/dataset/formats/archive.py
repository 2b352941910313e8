"""Reading and writing .npz files. Whatever is wrong with one becomes a BadResult.

Beside its arrays, a file of ours has a note: JSON in the zip comment, which NumPy never looks at.
"""

import errno
import io
import json
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property, lru_cache
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import msgspec
import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, DTypeLike, NDArray

from rayjobs.dataset.formats.zip_directory import LONGEST_TAIL_BYTES, Tail, plain_members
from rayjobs.errors import FileError
from rayjobs.storage.reading import CheckedFile, open_checked
from rayjobs.storage.retries import is_transient, retried
from rayjobs.storage.writing import new_file

NOTE_VERSION = 1
_NOTE_KEY = "rayjobs"
_BLOCK_BYTES = 2**20
_TOP_BYTES = 2**12
_SMALL_FILE_BYTES = 2**19
_NAME_AND_EXTRA_LENGTHS = struct.Struct("<26xHH")
_NPY_HEADER_LENGTH = struct.Struct("<8xH")
# What zipfile and NumPy's header parser raise on bytes that make no sense.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    ValueError,
    RuntimeError,
    SyntaxError,
    TokenError,
)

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


@lru_cache(maxsize=4096)
def _rows_in(header: bytes) -> tuple[tuple[int, ...], np.dtype[Any], int, int]:
    """Shape, type, rows and the bytes of each: none where they can't be read one by one."""
    shape, fortran_order, dtype = _parse_header(header)
    row_bytes = 0 if fortran_order or dtype.hasobject else math.prod(shape[1:]) * dtype.itemsize
    return shape, dtype, shape[0] if shape else 1, row_bytes


class Archive:
    def __init__(self, raw: CheckedFile, wants_all: bool) -> None:
        self.path, self._raw = raw.path, raw
        is_small = wants_all and raw.size <= _SMALL_FILE_BYTES
        self._whole = memoryview(raw.read_at(0, raw.size)) if is_small else None
        members = plain_members(raw)
        names = members or self.zip.namelist()
        self._members = members or {
            info.filename: (info.header_offset, info.file_size, info.CRC)
            for info in self.zip.infolist()
            if info.compress_type == zipfile.ZIP_STORED
        }
        self.names = {name[:-4] for name in names if name.endswith(".npy")}

    @cached_property
    def zip(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(self._raw.view())

    @property
    def note(self) -> dict[str, Any]:
        """Empty unless rayjobs wrote the file."""
        return _parse_note(self.zip.comment)

    def member(self, name: str) -> tuple[Header, memoryview]:
        """An array's header and its bytes, which have passed their checksum."""
        if name not in self.names:
            raise BadResult(self.path, f"has no array '{name}'")
        # Memory grows with the bytes that are there, never with a size that the file claims.
        data = bytearray()
        with self.zip.open(f"{name}.npy") as stream:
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

    def rows(self, name: str, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Read-only, and with nothing else read. Only a whole array has a checksum to pass."""
        if not (member := self._members.get(f"{name}.npy")):
            return _sliced(self.array(name), start, stop)
        offset, size, checksum = member
        whole = self._whole
        top = whole[offset:] if whole else self._raw.read_at(offset, _TOP_BYTES, read_ahead=False)
        name_bytes, extra_bytes = _NAME_AND_EXTRA_LENGTHS.unpack_from(top)
        at = _NAME_AND_EXTRA_LENGTHS.size + name_bytes + extra_bytes
        header = bytes(top[at : at + 10 + _NPY_HEADER_LENGTH.unpack_from(top, at)[0]])
        shape, dtype, count, row_bytes = _rows_in(header)
        if not row_bytes or size != len(header) + count * row_bytes:
            return _sliced(self.array(name), start, stop)
        skipped = len(header)
        if is_part := shape and (start or (stop is not None and stop < count)):
            wanted = range(count)[start:stop]
            at, size = at + skipped + wanted.start * row_bytes, len(wanted) * row_bytes
            shape, skipped = (len(wanted), *shape[1:]), 0
        if len(data := top[at : at + size]) < size:
            data = self._raw.read_at(offset + at, size, read_ahead=False)
        if not is_part and (_fast_crc32() if size > _TOP_BYTES else zlib.crc32)(data) != checksum:
            raise BadResult(self.path, f"'{name}' fails its checksum")
        if len(data) < size:
            raise BadResult(self.path, f"'{name}' is cut short")
        return np.ndarray(shape, dtype, data, skipped)

    def check_sums(self) -> None:
        """Read every array, and keep none."""
        if name := self.zip.testzip():
            raise BadResult(self.path, f"'{name}' fails its checksum")

    def number(self, name: str) -> float:
        value = self.rows(name)
        if value.size != 1 or value.dtype.kind not in "iuf" or not math.isfinite(value.item()):
            raise BadResult(self.path, f"'{name}' is not a number")
        return float(value.item())


@cache
def _fast_crc32() -> Any:
    """zlib's takes a quarter of a training sample's time. Nothing else needs this import."""
    from zlib_ng import zlib_ng

    return zlib_ng.crc32


def _sliced(array: NDArray[Any], start: int, stop: int | None) -> NDArray[Any]:
    return array[start:stop] if array.shape else array


@contextmanager
def open_archive(path: Path, wants_all: bool = False) -> Iterator[Archive]:
    """A transient error of the storage passes as it is, for the caller to retry."""
    try:
        with open_checked(path) as checked:
            yield Archive(checked, wants_all)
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
    """A file's note without opening it as a zip: in one read, or two if it is unusually long."""
    with open_checked(path) as file:
        tail = Tail.of(file)
        comment = (tail if tail.end_at >= 0 else Tail.of(file, LONGEST_TAIL_BYTES)).comment
    return _parse_note(comment)


def _parse_note(comment: bytes) -> dict[str, Any]:
    try:
        try:
            note = msgspec.json.decode(comment)  # A report parses one for every video, and this is quicker.
        except msgspec.DecodeError:
            note = json.loads(comment)  # It also takes the names of files that are not UTF-8.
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

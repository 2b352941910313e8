"""Reading and writing .npz files. Whatever is wrong with one becomes a BadResult.

Beside its arrays, a file of ours has a note: JSON in the zip comment, which NumPy never looks at.
"""

import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, DTypeLike, NDArray

from rayjobs.errors import RayjobsError

NOTE_VERSION = 1
_NOTE_KEY = "rayjobs"
_BLOCK_BYTES = 2**20
# What zipfile and NumPy's header parser raise on bytes that make no sense.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, SyntaxError, TokenError)


class BadResult(RayjobsError):
    """A file of poses that cannot be used. `cause` leaves the path out."""

    def __init__(self, path: object, cause: str) -> None:
        super().__init__(str(path), cause)
        self.path = str(path)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class Unreadable(BadResult):
    """A file that may well be sound: the system refused it, or a later release wrote it."""


class Archive:
    def __init__(self, path: Path, file: zipfile.ZipFile) -> None:
        self.path = path
        self._file = file
        self.names = {name.removesuffix(".npy") for name in file.namelist()}

    @property
    def note(self) -> dict[str, Any]:
        """Empty unless rayjobs wrote the file."""
        try:
            note = json.loads(self._file.comment)
        except ValueError:
            return {}
        return note if isinstance(note, dict) and _NOTE_KEY in note else {}

    @contextmanager
    def member(self, name: str) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, np.dtype[Any]]]:
        """An array's stream, placed after its header, with its shape, Fortran order and type."""
        if name not in self.names:
            raise BadResult(self.path, f"has no array '{name}'")
        with self._file.open(f"{name}.npy") as stream:
            first_version = npy.read_magic(stream) == (1, 0)
            header = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(stream)
            yield stream, *header

    def array(self, name: str) -> NDArray[Any]:
        with self.member(name) as (stream, shape, fortran_order, dtype):
            return self._rows(name, stream, shape, dtype, fortran_order, last=True)

    def _rows(
        self,
        name: str,
        stream: IO[bytes],
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        fortran_order: bool,
        last: bool,
    ) -> NDArray[Any]:
        if dtype.hasobject:
            raise BadResult(self.path, f"'{name}' holds pickled objects")
        # Memory grows with the bytes that are there, not with the size that the header claims.
        wanted, data = math.prod(shape) * dtype.itemsize, bytearray()
        while len(data) < wanted and (block := stream.read(min(_BLOCK_BYTES, wanted - len(data)))):
            data += block
        if len(data) != wanted or (last and stream.read(1)):
            raise BadResult(self.path, f"'{name}' is not the size that its header gives")
        return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")

    def number(self, name: str) -> float:
        value = self.array(name)
        if value.size != 1 or value.dtype.kind not in "iuf" or not np.isfinite(value).all():
            raise BadResult(self.path, f"'{name}' is not a number")
        return float(value.item())


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    try:
        with zipfile.ZipFile(path) as file:
            yield Archive(path, file)
    except FileNotFoundError:
        raise BadResult(path, "no such file") from None
    except OSError as error:
        # A damaged directory can send zipfile to a negative offset.
        if error.errno in (None, 22):
            raise BadResult(path, f"damaged or not an .npz file ({error})") from None
        raise Unreadable(path, str(error.strerror)) from None
    except _DAMAGE as error:
        raise BadResult(path, f"damaged or not an .npz file ({error})") from None

"""Writing files so that a crash leaves the old or the new, and reading files that people typed."""

import math
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from rayjobs.errors import UsageError

TEMPORARY_SUFFIX = ".rayjobs-tmp"


def temporary_name(path: Path) -> Path:
    """A hidden name beside `path` that no other writer, on any host, will pick."""
    return path.with_name(f".{secrets.token_hex(8)}{TEMPORARY_SUFFIX}")


def sync(path: Path) -> None:
    """A file's bytes, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic_writer(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole and synced."""
    temporary = temporary_name(path)
    try:
        with os.fdopen(os.open(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode), "w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    sync(path.parent)


def write_text_atomically(path: Path, text: str, mode: int = 0o666) -> None:
    with atomic_writer(path, mode) as file:
        file.write(text.encode(errors="surrogateescape"))


def read_typed_text(path: Path, max_bytes: int) -> str:
    """A text file as editors and spreadsheets save it, with every line end as a newline."""
    try:
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > max_bytes
            data = b"" if too_large else file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if too_large or len(data) > max_bytes:
        raise UsageError(f"{path}: larger than the limit of {max_bytes / 2**20:g} MiB")
    text = _decode(path, data).replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UsageError(f"{path}, line {line}: not a text file")
    return text


def _decode(path: Path, data: bytes) -> str:
    from charset_normalizer import from_bytes

    # Unicode only: a guess at a legacy code page could silently name another file. So could unmarked
    # UTF-16, which almost any bytes are, unless they are rich in zeros.
    unmarked = ["utf_16_le", "utf_16_be"] if 8 * data[:4096].count(0) > len(data[:4096]) else []
    encodings = ["utf_8", "utf_16", "utf_32", *unmarked]
    text = from_bytes(data, cp_isolation=encodings, threshold=math.inf).best()
    if text is None:
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise UsageError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8")
    return str(text)

"""Reading files that people typed, and listing their folders of frames."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

from rayjobs.errors import UsageError
from rayjobs.storage.caches import refresh, refresh_from_root
from rayjobs.storage.reading import names_in
from rayjobs.storage.retries import naming, retry

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def images_in(folder: str | Path) -> list[str]:
    """In natural order, so that 9.png comes before 10.png. Hidden files don't count."""

    def order(name: str) -> tuple[list[str | int], str]:
        parts = re.split("([0-9]+)", name.lower())
        return [int(part) if place % 2 else part for place, part in enumerate(parts)], name

    return sorted((name for name in names_in(folder) if is_image_name(name) and name[0] != "."), key=order)


def refresh_code(folder: Path) -> None:
    """Python tells an edited file by its size and time. With cached ones, it would run the old code."""
    refresh_from_root(folder)
    with suppress(PermissionError):
        for name in names_in(folder):
            if name.endswith(".py"):
                refresh(folder / name)


def read_typed_text(path: Path, max_bytes: int) -> str:
    """A text file as editors and spreadsheets save it, with every line end as a newline."""

    def read() -> bytes | None:
        refresh_from_root(path)
        with naming(path), path.open("rb") as file:
            return None if os.fstat(file.fileno()).st_size > max_bytes else file.read(max_bytes + 1)

    try:
        data = retry(read)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if data is None or len(data) > max_bytes:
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

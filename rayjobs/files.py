"""Files that people bring: what their names say, and reading those that they typed."""

import math
import os
import re
from contextlib import suppress
from itertools import chain
from pathlib import Path

from rayjobs.errors import UsageError
from rayjobs.storage.caches import refresh, refresh_from_root
from rayjobs.storage.reading import names_in
from rayjobs.storage.retries import naming, retry

SUFFIXES = (".mp4", ".mkv", ".webm", ".mov")
# These tend to be the originals of converted copies, so they count only where the id has none of the above.
RARE_SUFFIXES = (".avi", ".m4v", ".mpg", ".mpeg", ".flv", ".wmv", ".mts", ".m2ts", ".ogv")
# And these to be previews or recordings' raw parts.
RAREST_SUFFIXES = (
    *(".ts", ".gif", ".3gp", ".3g2", ".f4v", ".swf", ".asf", ".vob", ".m2v", ".mxf", ".qt", ".dv", ".rm"),
    *(".rmvb", ".nut", ".ivf", ".y4m", ".apng", ".h264", ".hevc"),
)

SUFFIX_RANKS = (SUFFIXES, RARE_SUFFIXES, RAREST_SUFFIXES)
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".heif", ".avif")
CUT_SHORT = "the file is cut short, as by an unfinished download or copy"

_KNOWN_SUFFIXES = frozenset(chain(*SUFFIX_RANKS))
_URL = re.compile(r"[a-z][a-z0-9+]+://|(s3|gs|hf|https?):/|(www\.|m\.)?youtu(be\.com|\.be)/", re.IGNORECASE)


def split_suffix(name: str) -> tuple[str, str]:
    """A file name without its last extension, and that extension."""
    dot = name.rfind(".")
    return (name[:dot], name[dot:]) if dot > 0 else (name, "")


def is_video_name(name: str) -> bool:
    return split_suffix(name)[1].lower() in _KNOWN_SUFFIXES


def is_source_name(name: str) -> bool:
    """An image counts only where it is named: beside videos, it is likely their thumbnail."""
    return is_video_name(name) or is_image_name(name)


def is_archive_name(name: str) -> bool:
    return name.lower().endswith((".tar", ".zip"))


def is_compressed_tar_name(name: str) -> bool:
    return name.lower().endswith((".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst"))


def is_url(text: str) -> bool:
    """Also once Path has made one slash of its two."""
    return bool(_URL.match(text))


def refuse_url(path: Path) -> None:
    if is_url(str(path)):
        url = str(path).replace(":/", "://", 1)
        raise UsageError(f"{url}: URLs are not supported; copy or mount it, and give the local path")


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

    refuse_url(path)
    try:
        data = retry(read)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if data is None or len(data) > max_bytes:
        raise UsageError(f"{path}: larger than the limit of {max_bytes / 2**20:g} MiB")
    text = decode_text(data)
    if text is None:
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise UsageError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UsageError(f"{path}, line {line}: not a text file")
    return text


def decode_text(data: bytes) -> str | None:
    """With every line end as a newline. None if it is not Unicode."""
    from charset_normalizer import from_bytes

    # Unicode only: a guess at a legacy code page could silently name another file. So could unmarked
    # UTF-16, which almost any bytes are, unless they are rich in zeros.
    unmarked = ["utf_16_le", "utf_16_be"] if 8 * data[:4096].count(0) > len(data[:4096]) else []
    encodings = ["utf_8", "utf_16", "utf_32", *unmarked]
    text = from_bytes(data, cp_isolation=encodings, threshold=math.inf).best()
    return None if text is None else str(text).replace("\r\n", "\n").replace("\r", "\n")

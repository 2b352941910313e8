"""The segments' folders that a stage merges."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rayjobs.engine.messages import Stale
from rayjobs.storage.caches import refresh
from rayjobs.storage.reading import exists_now
from rayjobs.storage.records import read_record, write_record
from rayjobs.storage.writing import discard, remove, rename, temporary_name


@dataclass
class _Contents:
    sizes: dict[str, int]  # by path


def require_intact(parts: Sequence[Path]) -> None:
    """Before a merge. An interrupted one may have moved files out of its parts, which are then redone."""
    spoilt = []
    for part in parts:
        record_path = part.with_name(f"{part.name}.json")
        if not exists_now(part):
            remove(record_path)
            raise Stale(f"{part} is gone")
        sizes = _sizes_in(part)
        record = read_record(record_path, _Contents, "its segment is taken as it is")
        if record is None:
            write_record(record_path, {"sizes": sizes})
        elif record.sizes != sizes:
            hidden = temporary_name(part)
            rename(part, hidden)
            remove(record_path)
            discard(hidden)
            spoilt.append(part)
    if spoilt:
        raise Stale("an interrupted merge had changed its parts")


def _sizes_in(folder: Path) -> dict[str, int]:
    sizes = {}
    for path in folder.rglob("*"):
        refresh(path)
        sizes[str(path.relative_to(folder))] = 0 if path.is_dir() else path.lstat().st_size
    return sizes

"""The names of an export's shards, and finding the Parquet files of one split."""

import re
from pathlib import Path

from rayjobs.dataset.layout import SHARD_FOLDER, state_folder
from rayjobs.errors import UsageError
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import is_folder, names_in

DEFAULT = "train"

_NAME = re.compile(r"\w+", re.ASCII)  # Hugging Face allows no more.
_SHARD = re.compile(r"(\w+)-.*\.parquet", re.ASCII)
_OUR_STEM = re.compile(r"(\w+)-([0-9]{5,})-[0-9a-f]{12}", re.ASCII)
_OUR_SHARD = re.compile(rf"{_OUR_STEM.pattern}\.parquet", re.ASCII)
_UNFINISHED = "-unfinished.parquet"


def check_name(split: str) -> None:
    if not _NAME.fullmatch(split) or split == "all":  # To Hugging Face, that is all splits together.
        raise UsageError(f"--split {split}: use letters, digits and _, and any name but 'all'")


def shard_name(split: str, number: int, digest: str, suffix: str) -> str:
    return f"{split}-{number:05d}-{digest[:12]}{suffix}"


def unfinished_name(split: str, suffix: str = ".parquet") -> str:
    """Of a file that lies among the shards while they are being replaced."""
    return f"{split}-unfinished{suffix}"


def is_ours(name: str, split: str, suffix: str) -> bool:
    match = _OUR_STEM.match(name)
    return match is not None and match[1] == split and name[match.end() :] == suffix


def number_of(name: str) -> int:
    return int(name.split("-")[1])


def shards_by_split(folder: Path) -> dict[str, list[Path]]:
    """Those that an export wrote."""
    found: dict[str, list[Path]] = {}
    for name in sorted(names_in(folder)):
        if match := _OUR_SHARD.fullmatch(name):
            found.setdefault(match[1], []).append(folder / name)
    return found


def shard_files(path: Path, split: str | None = None) -> list[Path]:
    """Return the shards of a split, or none if `path` is no Parquet export.

    Args:
        path: An export's folder, its data folder, or one shard.
        split: By default "train", or the only one.
    """
    refresh_from_root(path)
    if path.suffix == ".parquet" and not is_folder(path):
        return [path]
    if is_folder(state_folder(path)):
        return []
    folder = path if path.name == SHARD_FOLDER and not is_folder(path / SHARD_FOLDER) else path / SHARD_FOLDER
    names = sorted(names_in(folder))
    present = {match[1] for match in map(_OUR_SHARD.fullmatch, names) if match}
    present |= {name.removesuffix(_UNFINISHED) for name in names if name.endswith(_UNFINISHED)}
    present |= {DEFAULT for name in names if name.startswith(f"{DEFAULT}-") and _SHARD.fullmatch(name)}
    if not present:
        return []
    chosen = split or (next(iter(present)) if len(present) == 1 else DEFAULT)
    if chosen not in present:
        raise UsageError(f"{path}: has no split '{chosen}'; choose from {', '.join(sorted(present))}")
    if unfinished_name(chosen) in names:
        raise UsageError(f"{path}: an export of '{chosen}' was interrupted, or is just ending; run it again")
    return [folder / name for name in names if name.startswith(f"{chosen}-") and _SHARD.fullmatch(name)]

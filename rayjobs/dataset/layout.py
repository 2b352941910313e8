"""Where a dataset keeps each result, and the `.complete` marker that vouches for it."""

import os
import re
from collections.abc import Iterator, Mapping
from enum import StrEnum
from pathlib import Path

from rayjobs.errors import UsageError

STATE_FOLDER = ".rayjobs"
MAP_RECORD = "map.json"
"""In the state folder of a `rayjobs map`, where each video's folder is a whole result."""
RESULT_FOLDER = "npz"
POSES = "poses.npz"
MARKER = ".complete"
REJECTED_MARKER = ".rejected"
"""What `verify --repair` renames a bad result's marker to."""
PER_FRAME_MODE = "per_frame_npz"
SINGLE_FILE_MODE = "single_poses_npy"

_FRAME_FILE = re.compile(r"[0-9]{8}\.npz")
_MAX_MARKER_BYTES = 2**16


class Format(StrEnum):
    NATIVE = "native"
    SIGNVERSE = "signverse"
    SIGNVERSE_PER_FRAME = "signverse-per-frame"


class Target(StrEnum):
    """What a dataset can be exported to."""

    POSE = "pose"
    OPENPOSE = "openpose"
    SIGNVERSE = "signverse"
    NATIVE = "native"


def state_folder(dataset: Path) -> Path:
    return dataset / STATE_FOLDER


def is_mapped(dataset: Path) -> bool:
    return (state_folder(dataset) / MAP_RECORD).exists()


def refuse_mapped(dataset: Path) -> None:
    if is_mapped(dataset):
        raise UsageError(f"{dataset}: holds the results of `rayjobs map`, not poses")


def result_folder(dataset: Path, video_id: str) -> Path:
    """The folder that holds a video's poses and its marker."""
    return Path(_result_folder(dataset, video_id))


def _result_folder(dataset: Path, video_id: str) -> str:
    if video_id in ("", ".", "..", STATE_FOLDER) or "/" in video_id or "\0" in video_id:
        raise UsageError(f"{video_id!r} cannot name a folder in {dataset}")
    return f"{dataset}/{video_id}/{RESULT_FOLDER}"


def frame_file_name(frame_index: int) -> str:
    return f"{frame_index:08d}.npz"


_DATA_FILES = (POSES, frame_file_name(1))


def frame_files(folder: Path) -> list[Path]:
    """The files of a per-frame result, in order."""
    return sorted((path for path in folder.iterdir() if _FRAME_FILE.fullmatch(path.name)), key=str)


def data_file(folder: Path) -> Path | None:
    """A result's one file, or the first of its per-frame files."""
    return next((path for name in _DATA_FILES if (path := folder / name).exists()), None)


def is_complete(dataset: Path, video_id: str) -> bool:
    """Asked of every video of a corpus, so it does without pathlib, and one odd folder raises nothing."""
    folder = _result_folder(dataset, video_id)
    is_there = (os.access(f"{folder}/{name}", os.F_OK) for name in _DATA_FILES)
    return os.access(f"{folder}/{MARKER}", os.F_OK) and any(is_there)


def video_ids(dataset: Path) -> Iterator[str]:
    """The name of every video's folder, finished or not, in no particular order."""
    try:
        with os.scandir(dataset) as entries:
            yield from (entry.name for entry in entries if entry.is_dir() and entry.name != STATE_FOLDER)
    except FileNotFoundError:
        return


def completed_ids(dataset: Path) -> Iterator[str]:
    return (video_id for video_id in video_ids(dataset) if is_complete(dataset, video_id))


def read_marker(dataset: Path, video_id: str) -> dict[str, str] | None:
    return marker_in(result_folder(dataset, video_id))


def marker_in(folder: Path, name: str = MARKER) -> dict[str, str] | None:
    try:
        with (folder / name).open("rb") as file:
            text = file.read(_MAX_MARKER_BYTES).decode(errors="surrogateescape")
    except (FileNotFoundError, NotADirectoryError):
        return None
    pairs = (line.removesuffix("\r").partition("=") for line in text.split("\n"))
    return {key: value for key, equals, value in pairs if equals}


def marker_text(marker: Mapping[str, str]) -> str:
    return "".join(f"{key}={value}\n" for key, value in marker.items())


def one_line(value: str) -> str:
    """A value as a marker holds it: a file's name may have line ends in it."""
    return value.replace("\n", " ").replace("\r", " ")


def format_of(marker: Mapping[str, str]) -> Format:
    if marker.get("format") == Format.NATIVE:
        return Format.NATIVE
    return Format.SIGNVERSE_PER_FRAME if marker.get("output_mode") == PER_FRAME_MODE else Format.SIGNVERSE

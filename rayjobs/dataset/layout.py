"""Where a dataset keeps each result, and the `.complete` marker that vouches for it."""

import re
from collections.abc import Iterator, Mapping
from enum import StrEnum
from pathlib import Path

from rayjobs.errors import UsageError
from rayjobs.files import refuse_url
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import exists, exists_now, is_folder, names_in, open_to_read, real_path
from rayjobs.storage.retries import naming, retried
from rayjobs.storage.writing import TEMPORARY_SUFFIX, discard_temporaries, remove_if_empty

STATE_FOLDER = ".rayjobs"
MAP_RECORD = "map.json"
"""In the state folder of a `rayjobs map`, where each video's folder is a whole result."""
SETTINGS_RECORD = "recipe.json"
EXPORT_LOG = ".rayjobs-export"
"""JSON lines in an export's folder: what is being exported, then each file that is done."""
EXPORT_CLAIMS = f"{EXPORT_LOG}-claims"
SHARD_FOLDER = "data"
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


def state_folder(dataset: Path) -> Path:
    return dataset / STATE_FOLDER


def is_mapped(dataset: Path) -> bool:
    return exists(state_folder(dataset) / MAP_RECORD)


def refuse_mapped(dataset: Path) -> None:
    if is_mapped(dataset):
        raise UsageError(f"{dataset}: holds the results of `rayjobs map`, not poses")


def result_folder(dataset: Path, video_id: str) -> Path:
    """The folder that holds a video's poses and its marker."""
    return Path(_result_folder(dataset, video_id))


def poses_file(dataset: Path, video_id: str) -> Path:
    return Path(f"{_result_folder(dataset, video_id)}/{POSES}")


def _result_folder(dataset: Path, video_id: str) -> str:
    if video_id in ("", ".", "..", STATE_FOLDER) or "/" in video_id or "\0" in video_id:
        raise UsageError(f"{video_id!r} cannot name a folder in {dataset}")
    return f"{dataset}/{video_id}/{RESULT_FOLDER}"


def frame_file_name(frame_index: int) -> str:
    return f"{frame_index:08d}.npz"


_DATA_FILES = (POSES, frame_file_name(1))


def frame_files(folder: Path) -> list[Path]:
    """The files of a per-frame result, in order."""
    return [folder / name for name in sorted(names_in(folder)) if _FRAME_FILE.fullmatch(name)]


def data_file(folder: Path) -> Path | None:
    """A result's one file, or the first of its per-frame files."""
    return next((path for name in _DATA_FILES if exists(path := folder / name)), None)


def is_complete(dataset: Path, video_id: str) -> bool:
    """Asked of every video of a corpus, so it does without pathlib, and a closed folder raises nothing."""
    folder = _result_folder(dataset, video_id)
    try:
        if not exists_now(f"{folder}/{MARKER}"):
            return False
        return any(exists(f"{folder}/{name}", recheck=False) for name in _DATA_FILES)
    except PermissionError:
        return False


def video_ids(dataset: Path) -> list[str]:
    """The name of every video's folder, finished or not, in no particular order."""
    names = names_in(dataset, only_folders=True)
    ours = (STATE_FOLDER, EXPORT_CLAIMS)
    return [name for name in names if name not in ours and not name.endswith(TEMPORARY_SUFFIX)]


def discard_partial(folder: Path) -> None:
    """What killed writers of the result in `folder` have left. A late one then finds its files gone."""
    if names_in(folder.parent):
        for one in (folder, folder.parent):
            discard_temporaries(one)
            remove_if_empty(one)


def refuse_as_output(out: Path) -> None:
    """Refuse an --out among results or state, whether it names a file or a folder."""
    for path in (real_path(out), real_path(out.absolute().parent) / out.name):
        for part in (path, *path.parents):
            if part.name == EXPORT_LOG or (part.name == STATE_FOLDER and _holds_state(part)):
                raise UsageError(f"{out}: that is where rayjobs keeps its state; choose another --out")
        is_result_name = path.name in (POSES, MARKER, REJECTED_MARKER) or _FRAME_FILE.fullmatch(path.name)
        if is_result_name or (path.name == RESULT_FOLDER and data_file(path)):
            raise UsageError(f"{out}: that is a result's place; choose another --out")


def completed_ids(dataset: Path) -> Iterator[str]:
    return (video_id for video_id in video_ids(dataset) if is_complete(dataset, video_id))


def read_marker(dataset: Path, video_id: str) -> dict[str, str] | None:
    return marker_in(result_folder(dataset, video_id))


@retried
def marker_in(folder: Path, name: str = MARKER) -> dict[str, str] | None:
    try:
        with naming(folder / name), open_to_read(folder / name) as file:
            text = file.read(_MAX_MARKER_BYTES).decode(errors="surrogateescape")
    except (FileNotFoundError, NotADirectoryError):
        return None
    pairs = (line.removesuffix("\r").partition("=") for line in text.split("\n"))
    return {key: value for key, equals, value in pairs if equals}


def marker_text(marker: Mapping[str, str]) -> str:
    return "".join(f"{key}={one_line(value)}\n" for key, value in marker.items())


def one_line(value: str) -> str:
    """A value as a marker holds it: a file's name may have line ends in it."""
    return value.replace("\n", " ").replace("\r", " ")


def format_of(marker: Mapping[str, str]) -> Format:
    if marker.get("format") == Format.NATIVE:
        return Format.NATIVE
    return Format.SIGNVERSE_PER_FRAME if marker.get("output_mode") == PER_FRAME_MODE else Format.SIGNVERSE


def check_output_folder(out: Path) -> None:
    refuse_url(out)
    refresh_from_root(out)
    if exists(out) and not is_folder(out):
        raise UsageError(f"--out {out}: not a folder")
    refuse_as_output(out)


def _holds_state(folder: Path) -> bool:
    """A user's own settings folder has the same name."""
    return any(exists(folder / name) for name in ("journal", "holders", SETTINGS_RECORD, MAP_RECORD))

"""Reading a video's poses from any format, and checking that a finished result can be trusted."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset import layout
from rayjobs.dataset.formats import native, signverse
from rayjobs.dataset.formats.archive import BadResult, Unreadable, open_archive
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.layout import Format
from rayjobs.dataset.poses import Poses, frame_of_row, frames_of, poses_of, rows_as_frames, times_of
from rayjobs.errors import UsageError
from rayjobs.storage.mounts import sharing_hint
from rayjobs.storage.reading import exists, is_folder, modified_ns
from rayjobs.storage.retries import StorageError, briefly, retried


def load(path: str | os.PathLike[str]) -> Poses:
    """Read one video's poses, in any format.

    SignVerse files come back like native ones, with each hand on its owner, and no code in them is run.

    Args:
        path: The video's folder in a dataset, its `npz` folder, or its `poses.npz`.

    Returns:
        `Poses`.

    Raises:
        RayjobsError: The result is missing or can't be used. The message has its path and the cause.

    Example:
        >>> rayjobs.load("dataset/walk").track().shape
        (12, 133, 3)
    """
    return read_result(find_result(Path(path)))


def find_result(path: Path) -> Path:
    """The file that holds a result, or the first of its files."""
    if not exists(path):
        raise UsageError(f"{path}: no such file or folder")
    if not is_folder(path):
        return path
    for folder in (path, path / layout.RESULT_FOLDER):
        if found := layout.data_file(folder):
            return found
    example = next(layout.completed_ids(path), None)
    hint = f"; this is a dataset, so name one video, such as {path / example}" if example else ""
    raise UsageError(f"{path}: no poses here{hint}")


@retried
def read_result(path: Path) -> Poses:
    """The arrays tell the format, so a file that was copied away from its marker still opens."""
    with open_archive(path) as archive:
        if "format_version" in archive.names:
            return native.read(archive)
        marker = layout.marker_in(path.parent) or layout.marker_in(path.parent, layout.REJECTED_MARKER) or {}
        if "frame_payloads" in archive.names:
            return signverse.read(archive, marker)
        if "num_persons" not in archive.names or path.name == layout.POSES:
            raise BadResult(path, "holds neither native nor SignVerse poses")
    return signverse.read_per_frame(path.parent, marker)


@retried
def read_part(dataset: Path, video_id: str, part: range | None) -> Poses:
    """Those frames, from 0, or all. They are read-only, and of a native result nothing else is read."""
    path = layout.poses_file(dataset, video_id)
    try:
        with open_archive(path, wants_all=not part) as archive:
            poses = native.read(archive, part or range(2**62)) if "format_version" in archive.names else None
    except BadResult:
        if (per_frame := data_path(dataset, video_id)) == path:
            raise
        path, poses = per_frame, None
    if poses is None:
        poses = _last_read(path, modified_ns(path))
        poses = part_of(poses, part) if part else poses
    if not len(poses) or (part and len(poses) != len(part)):
        raise BadResult(path, "it has fewer frames than it should")
    if not part:
        return poses
    length = len(part) * poses.meta.frame_stride
    before = poses.frame_index[0] - 1
    frames = replace(frames_of(poses), frame_index=poses.frame_index - before)
    cuts = None if poses.stored_cuts is None else poses.stored_cuts - before
    transitions = None if poses.stored_transitions is None else poses.stored_transitions - before
    meta = replace(poses.meta, total_frames=length)
    return poses_of(meta, frames, poses.track_id, poses.times, cuts, transitions)


@retried
def read_times(dataset: Path, video_id: str) -> tuple[NDArray[np.float64], float]:
    """Each frame's time and the frames' rate, without the poses."""
    with open_archive(data_path(dataset, video_id)) as archive:
        if "format_version" in archive.names:
            meta = native.read_meta(archive)
            is_stored = "times" in archive.names
            times = archive.rows("times") if is_stored else times_of(meta, archive.rows("frame_index"))
            return times, meta.fps / meta.frame_stride
    poses = read_part(dataset, video_id, None)
    return poses.times, poses.meta.fps / poses.meta.frame_stride


@retried
def read_meta(dataset: Path, video_id: str) -> Meta | None:
    """What a result says of itself, without its poses. None for one that the SignVerse pipeline wrote."""
    with open_archive(data_path(dataset, video_id)) as archive:
        if "format_version" in archive.names:
            return native.read_meta(archive)
        noted = archive.note.get("meta")
        return Meta.parse(noted, archive.path) if noted else None


def data_path(dataset: Path, video_id: str) -> Path:
    path = layout.poses_file(dataset, video_id)
    return path if exists(path) else layout.data_file(path.parent) or path


@lru_cache(maxsize=1)
def _last_read(path: Path, modified_ns: int | None) -> Poses:
    """A SignVerse result can only be read whole, and its clips tend to come in a row."""
    return read_result(path)


def part_of(poses: Poses, part: range) -> Poses:
    """Those frames, from 0, under their own numbers."""
    offsets = poses.person_offsets[part.start : part.stop + 1]
    rows = slice(*offsets[[0, -1]]) if len(offsets) else slice(0, 0)
    positions = slice(part.start, part.stop)
    frames = rows_as_frames(poses, positions, offsets - rows.start, rows)
    times = None if poses.stored_times is None else poses.stored_times[positions]
    return poses_of(
        poses.meta, frames, poses.track_id[rows], times, poses.stored_cuts, poses.stored_transitions
    )


def check_result(dataset: Path, video_id: str) -> str | None:
    """Read a result back in full, and say what is wrong with it, if anything."""
    try:
        read_checked(dataset, video_id)
    except BadResult as error:
        return describe(error)
    return None


def describe(error: BadResult) -> str:
    """The cause, with the name of the file if the fault is in one."""
    name, origin = Path(error.path).name, error.__context__
    cause = error.cause + (sharing_hint(origin) if isinstance(origin, OSError) else "")
    return cause if name == layout.RESULT_FOLDER else f"{name}: {cause}"


def read_checked(dataset: Path, video_id: str) -> Poses:
    """A finished result that has passed every check. Raises BadResult otherwise."""
    folder = layout.result_folder(dataset, video_id)
    try:
        marker, path = layout.marker_in(folder), layout.data_file(folder)
        if marker is None:
            raise BadResult(folder, f"unfinished: there is no {layout.MARKER}")
        if path is None:
            per_frame = layout.format_of(marker) == Format.SIGNVERSE_PER_FRAME
            raise BadResult(
                folder / (layout.frame_file_name(1) if per_frame else layout.POSES), "no such file"
            )
        with briefly():  # One bad block must not hold up a whole corpus.
            poses = read_result(path)
    except StorageError as error:
        raise Unreadable(error.path, error.cause) from None
    except OSError as error:
        raise Unreadable(error.filename or folder, str(error.strerror)) from None
    if problem := _frames_problem(poses) or _values_problem(poses):
        raise BadResult(path if path.name == layout.POSES else folder, problem)
    if problem := _marker_problem(marker, poses, per_frame=path.name != layout.POSES):
        raise BadResult(folder / layout.MARKER, problem)
    return poses


def _frames_problem(poses: Poses) -> str | None:
    due = poses.meta.kept_frames
    if len(poses) != len(due):
        return f"holds {len(poses)} frames, not {len(due)}"
    if not np.array_equal(poses.frame_index, np.arange(due.start, due.stop, due.step)):
        return f"its frames are not numbered from 1 in steps of {due.step}"
    if poses.cuts != sorted(cut for cut in set(poses.cuts) if cut in due):
        return "its cuts are not frame numbers in rising order"
    return None


def _values_problem(poses: Poses) -> str | None:
    if name := frames_of(poses).non_finite_array():
        return f"'{name}' has values that are not finite"
    if (poses.track_id < 0).any():
        return "'track_id' has negative values"
    if len(np.unique(frame_of_row(poses) << 32 | poses.track_id)) != len(poses.track_id):
        return "two people in one frame share a track"
    return None


def _marker_problem(marker: Mapping[str, str], poses: Poses, per_frame: bool) -> str | None:
    meta, format = poses.meta, layout.format_of(marker)
    truths: dict[str, str | float] = {"video_id": meta.video_id, "frames": meta.total_frames, "fps": meta.fps}
    for key, true in truths.items():
        if key not in marker:
            return f"has no '{key}'"
        if not _same(marker[key], true):
            return f"says {key}={marker[key]}, but the poses say {str(true).removesuffix('.0')}"
    if per_frame != (format == Format.SIGNVERSE_PER_FRAME):
        return f"says that the format is {format}, but the files are not"
    if (
        "optimized_frame_stride" in marker
        and (stride := signverse.marker_stride(marker)) != meta.frame_stride
    ):
        return f"says that the stride is {stride}, but the poses say {meta.frame_stride}"
    return None


def _same(text: str, value: str | float) -> bool:
    if isinstance(value, str):
        return text == layout.one_line(value)
    try:
        return math.isclose(float(text), value)
    except ValueError:
        return False

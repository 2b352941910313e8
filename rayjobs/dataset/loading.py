"""`rayjobs.load`: a video's poses from any format."""

import os
from pathlib import Path

from rayjobs.dataset import layout, native, signverse
from rayjobs.dataset.archive import BadResult, open_archive
from rayjobs.dataset.poses import Poses
from rayjobs.errors import UsageError


def load(path: str | os.PathLike[str]) -> Poses:
    """Read a video's folder, its npz folder, or its poses.npz. Raises RayjobsError if that cannot be done.

    SignVerse files come back like native ones, with each hand on its owner, and no code in them is run.
    """
    return read_result(find_result(Path(path)))


def find_result(path: Path) -> Path:
    """The file that holds a result, or the first of its files."""
    if path.is_file():
        return path
    if not path.exists():
        raise UsageError(f"{path}: no such file or folder")
    for folder in (path, path / layout.RESULT_FOLDER):
        if found := layout.data_file(folder):
            return found
    example = next(layout.completed_ids(path), None) if path.is_dir() else None
    hint = f"; this is a dataset, so name one video, such as {path / example}" if example else ""
    raise UsageError(f"{path}: no poses here{hint}")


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

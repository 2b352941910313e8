"""What a map works on: the videos and clips of a manifest, or the results of a dataset."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rayjobs.archives.index import Indexer
from rayjobs.dataset import layout
from rayjobs.dataset.loading import data_path
from rayjobs.files import is_archive_name, is_video_name
from rayjobs.inputs.entries import Entry
from rayjobs.inputs.manifest import read_manifest
from rayjobs.inputs.tables.columns import Chosen
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import names_in


def read_inputs(
    manifest: Path,
    video_dirs: Sequence[Path],
    recursive: bool,
    columns: str | Chosen | None,
    images: bool,
    indexer: Indexer,
) -> list[Entry]:
    """For a dataset, an entry's file is that of its poses, so that a map notices when those change."""
    if _is_dataset(manifest):
        dataset = manifest.absolute()
        ids = sorted(layout.completed_ids(dataset))
        return [
            Entry(one, str(data_path(dataset, one)), line, is_poses=True) for line, one in enumerate(ids, 1)
        ]
    entries = read_manifest(
        manifest,
        video_dirs,
        None,
        recursive,
        columns=columns,
        image_folders=images,
        keep_rows=True,
        indexer=indexer,
    )
    return [entry if entry.row else replace(entry, row={}) for entry in entries]


def _is_dataset(path: Path) -> bool:
    """A folder that has videos beside their results counts as those videos."""
    refresh_from_root(path)
    has_videos = any(is_video_name(name) or is_archive_name(name) for name in names_in(path))
    return not has_videos and any(layout.completed_ids(path))

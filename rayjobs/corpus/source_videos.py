"""Finding the video that a result was made from, and numbering its frames as the result does."""

from collections.abc import Iterator
from pathlib import Path

from rayjobs.archives.members import can_open, size_and_time
from rayjobs.dataset.formats.archive import read_note
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.origin import ORIGIN_KEY, Origin
from rayjobs.errors import UsageError, VideoError
from rayjobs.inputs.folders import Folder
from rayjobs.storage.caches import refresh_from_root
from rayjobs.video.reader import probe

GONE = "the source is no longer where it was extracted"
CHANGED = "the source has changed since its poses were extracted, or is another video"
OTHER_SIZE = "the source has another size than the video that the poses were extracted from"


def origin_of(result_file: Path) -> Origin | None:
    return Origin.parse(read_note(result_file).get(ORIGIN_KEY))


def true_source(meta: Meta, origin: Origin | None, dataset: Path, named: Path | None = None) -> Path:
    """The very video that the poses were made from. `named` is a file or a folder to try first.

    Raises VideoError rather than give another one, from which crops would be of something else.
    Where the result has no digest of it, only its name and its size can be checked.
    """
    if meta.source:
        refresh_from_root(meta.source)
    offered = [] if named is None else videos_in(named, meta) if named.is_dir() else [named]
    found = [*offered, *possible_sources(meta, dataset)]
    if not found:
        raise VideoError(meta.source or meta.video_id, GONE)
    if origin and origin.digest:
        for path in found:
            if origin.is_file(str(path), *size_and_time(str(path))):
                return path
        raise VideoError(found[0], CHANGED)
    info = probe(found[0])
    if (info.width, info.height) != (meta.width, meta.height):
        raise VideoError(found[0], OTHER_SIZE)
    return found[0]


def find_source(meta: Meta, dataset: Path) -> Path | None:
    """The video where it was extracted, or else in one of the usual places beside the dataset."""
    return next(possible_sources(meta, dataset), None)


def possible_sources(meta: Meta, dataset: Path) -> Iterator[Path]:
    if meta.source and can_open(meta.source):
        yield Path(meta.source)
    # The SignVerse pipeline records no source, but keeps raw_video beside its dataset.
    for folder in (dataset.parent / "raw_video", dataset.parent / "videos", dataset.parent):
        yield from videos_in(folder, meta)


def source_in(folder: Path, meta: Meta) -> Path:
    if not (found := videos_in(folder, meta)):
        raise UsageError(f"{folder}: holds no video named {meta.clip.video if meta.clip else meta.video_id}")
    return found[0]


def videos_in(folder: Path, meta: Meta) -> list[Path]:
    """Those that have the name of this result's source."""
    video_id = meta.clip.video if meta.clip else meta.video_id
    return [folder / name for name in Folder(str(folder), listed=False).videos_with_id(video_id)]

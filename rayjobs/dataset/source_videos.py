"""Whether a result's source video is still the one that its poses were made from."""

from pathlib import Path

from rayjobs.archives.members import can_open, size_and_time
from rayjobs.dataset.formats.archive import read_note
from rayjobs.dataset.origin import ORIGIN_KEY, Origin
from rayjobs.storage.caches import refresh_from_root


def source_fault(poses_file: Path, source: str) -> str:
    """Why that video's pixels can't go with those poses. Empty if they can."""
    if not source:
        return "the dataset does not record where its video is"
    refresh_from_root(source)
    if not can_open(source):
        return "the video is no longer where it was extracted"
    origin = Origin.parse(read_note(poses_file).get(ORIGIN_KEY))
    if origin and not origin.is_file(source, *size_and_time(source)):
        return "the video has changed since its poses were extracted"
    return ""

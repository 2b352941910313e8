"""Giving a finished result another text, without touching its poses."""

import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

from rayjobs.dataset import layout
from rayjobs.dataset.formats.archive import ArchiveWriter, BadResult, open_archive
from rayjobs.dataset.formats.signverse import MAX_TEXT
from rayjobs.dataset.loading import data_path, read_meta
from rayjobs.storage.retries import retried
from rayjobs.storage.writing import atomic_writer, write_text_atomically


def has_text(dataset: Path, video_id: str, text: str) -> bool:
    """Also True if the result can't take one: it is damaged, or the SignVerse pipeline wrote it."""
    try:
        meta = read_meta(dataset, video_id)
    except BadResult:
        return True
    if meta is None or meta.text == text:
        return True
    marker = layout.read_marker(dataset, video_id) or {}
    return layout.format_of(marker) is not layout.Format.NATIVE and meta.text == text[:MAX_TEXT]


@retried
def replace_text(dataset: Path, video_id: str, text: str) -> None:
    """For the holder of the video's claim. Raises BadResult if the result is damaged."""
    meta = read_meta(dataset, video_id)
    assert meta, "has_text is true of such a result"
    path = data_path(dataset, video_id)
    # Exports go by the marker's time. It changes first too, or a kill in between would hide the new text.
    _renew_marker(path.parent)
    with atomic_writer(path) as file, open_archive(path) as old, zipfile.ZipFile(file, "w") as copy:
        new = ArchiveWriter(copy)
        is_native = "meta" in old.names
        new.set_note(
            old.note if is_native else old.note | {"meta": replace(meta, text=text[:MAX_TEXT]).stored}
        )
        for member in old.zip.namelist():
            if member == "meta.npy":
                new.add("meta", json.dumps(replace(meta, text=text).stored))
                continue
            with (
                old.zip.open(member) as data,
                copy.open(zipfile.ZipInfo(member), "w", force_zip64=True) as same,
            ):
                shutil.copyfileobj(data, same)
    _renew_marker(path.parent)


def _renew_marker(folder: Path) -> None:
    """Written anew, since only its owner could set its time."""
    write_text_atomically(folder / layout.MARKER, layout.marker_text(layout.marker_in(folder) or {}))

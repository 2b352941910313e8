"""The files that `render` wrote in a folder, which must not be taken for videos to work on."""

from contextlib import closing
from pathlib import Path
from typing import Any

from rayjobs.dataset.layout import EXPORT_LOG, RESULT_FOLDER
from rayjobs.storage.reading import is_folder
from rayjobs.storage.records import VERSION, LineWriter, read_lines

OVERLAY_SETTING = "overlay"
"""Among a file's settings in an export's log, it tells an overlay from a conditioning video."""
_OVERLAY_LIST = ".rayjobs-overlays"
_SUFFIXES = (".mp4", ".png")


def note_overlay(path: Path) -> None:
    """Record a single result's overlay beside it. A result's own folder is never searched, and needs none."""
    if not is_folder(path.parent / RESULT_FOLDER) and path.name not in _listed_overlays(path.parent):
        with closing(LineWriter(path.parent / _OVERLAY_LIST)) as lines:
            lines.append([{"version": VERSION, "name": path.name}])


def rendered_among(folder: Path, names: set[str], only_overlays: bool = False) -> set[str]:
    """Those of the folder's `names` that `render` wrote. Sources may lie beside them.

    Only files that a record names are opened, since opening all of a large folder would take minutes.
    """
    finished = set()
    doubtful = _listed_overlays(folder)  # The user may have put another file there since.
    for line in _lines(folder / EXPORT_LOG):
        if "stamp" in line and not only_overlays:  # in version 1
            finished.add(f"{line.get('video')}.mp4")
        elif line.get("group") == "mp4":
            video, picture = (f"{line.get('name')}{suffix}" for suffix in _SUFFIXES)
            if not line.get("source"):  # It was being replaced, or was refused for being a source.
                doubtful |= {video, picture}
            elif only_overlays and OVERLAY_SETTING not in line.get("settings", ()):
                doubtful -= {video, picture}
            elif picture in names:
                doubtful |= {video, picture}
            else:
                finished.add(video)
    doubtful = (doubtful & names) - finished
    if doubtful:
        from rayjobs.video.writer import was_written_here  # Listing a folder otherwise needs no PyAV.

        finished |= {name for name in doubtful if was_written_here(folder / name)}
    return finished & names


def _listed_overlays(folder: Path) -> set[str]:
    return {str(line.get("name")) for line in _lines(folder / _OVERLAY_LIST)}


def _lines(path: Path) -> list[dict[str, Any]]:
    return list(read_lines(path, lambda line: line if isinstance(line, dict) else {}, newest=2**31))

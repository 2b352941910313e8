"""Links from the report to the overlays that `render` has drawn."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from rayjobs.corpus.datasets import marker_stamp
from rayjobs.corpus.render import FILE_NAME
from rayjobs.storage.caches import refresh
from rayjobs.storage.reading import real_path
from rayjobs.video.writer import PNG


class OverlayLink(NamedTuple):
    url: str
    is_outdated: bool  # It was drawn before the poses were written.


def overlay_links(
    page: Path, dataset: Path, overlays: Path, video_ids: Iterable[str]
) -> dict[str, OverlayLink]:
    """Each video's newest overlay, in the folder `overlays` or in its result's own."""
    dataset = real_path(dataset)
    overlays = real_path(overlays)
    refresh(overlays)
    links = {}
    for video_id in video_ids:
        times = {}
        for video in (overlays / f"{video_id}.mp4", dataset / video_id / FILE_NAME):
            for file in (video, video.with_suffix(PNG)):
                with suppress(OSError):
                    times[file] = file.stat().st_mtime_ns
        if times:
            newest = max(times, key=times.__getitem__)
            is_outdated = times[newest] < (marker_stamp(dataset, video_id) or 0)
            links[video_id] = OverlayLink(_url(newest, page.parent), is_outdated)
    return links


def _url(file: Path, folder: Path) -> str:
    """Relative if it can be, so that the link still works once the folders are copied or served."""
    relative = os.path.relpath(file, real_path(folder))
    # A browser takes ".." off the address, and so does not go back through a symbolic link.
    as_opened = Path(os.path.normpath(folder.absolute() / relative))
    return quote(os.fsencode(relative)) if real_path(as_opened) == real_path(file) else file.as_uri()

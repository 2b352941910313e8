"""Writing a video's result so that it is whole or absent, in any format."""

import errno
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset import layout
from rayjobs.dataset.formats import native, signverse
from rayjobs.dataset.formats.archive import BadResult, open_archive
from rayjobs.dataset.formats.frames import Finish, Links, PoseFrames
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.layout import Format
from rayjobs.dataset.linking.linker import Linker
from rayjobs.dataset.loading import describe
from rayjobs.dataset.origin import ORIGIN_KEY, Origin
from rayjobs.dataset.presence import PRESENCE_KEY, PresenceMeter
from rayjobs.dataset.quality import QUALITY_KEY, QualityMeter
from rayjobs.storage.retries import naming, retry
from rayjobs.storage.writing import (
    make_folder,
    new_file,
    publish,
    remove,
    remove_if_empty,
    rename,
    sync,
)

_COMPLETED_AT = "completed_at"


class _Writer(NamedTuple):
    write: Callable[[Path, Meta, Iterable[PoseFrames], Finish, NDArray[np.float64] | None], None]
    marker_fields: Callable[[Meta], dict[str, str]]


_WRITERS = {
    Format.NATIVE: _Writer(native.write, native.marker_fields),
    Format.SIGNVERSE: _Writer(signverse.write, partial(signverse.marker_fields, per_frame=False)),
    Format.SIGNVERSE_PER_FRAME: _Writer(
        signverse.write_per_frame, partial(signverse.marker_fields, per_frame=True)
    ),
}


def write_result(
    folder: Path,
    meta: Meta,
    chunks: Iterable[PoseFrames],
    format: Format,
    *,
    links: Links | None = None,
    origin: Origin | None = None,
    times: NDArray[np.float64] | None = None,
) -> None:
    """Find a video's cuts and tracks, unless `links` has them, and write its files for `publish_result`.

    Raises BadResult if the frames are not the ones that `meta` promises, or hold values that are not finite.
    """
    # SignVerse files hold neither tracks nor looks, and their summary must count the tracks that they give.
    linker = Linker(meta, uses_looks=format is Format.NATIVE)
    meter = QualityMeter(meta, times)
    presence = PresenceMeter(meta, times)

    def measured() -> Iterator[PoseFrames]:
        for frames in _checked(meta, chunks):
            if links is None:
                linker.add(frames)
            meter.add(frames)
            presence.add(frames)
            yield frames

    def finish() -> tuple[Links, dict[str, Any]]:
        found = links or linker.finish()
        note = {QUALITY_KEY: asdict(meter.summary(found)), PRESENCE_KEY: asdict(presence.summary(found))}
        if origin:
            note[ORIGIN_KEY] = asdict(origin)
        return found, note

    writer = _WRITERS[format]
    with naming(folder):
        writer.write(folder, meta, measured(), finish, times)
    marker = {
        "video_id": meta.video_id,
        "fps": str(meta.fps).removesuffix(".0"),
        "frames": str(meta.total_frames),
        **writer.marker_fields(meta),
        _COMPLETED_AT: time.strftime("%Y-%m-%d %H:%M:%S"),
    }
    with new_file(folder / layout.MARKER) as file:
        file.write(layout.marker_text(marker).encode(errors="surrogateescape"))


def publish_result(finished: Path, dataset: Path, video_id: str) -> None:
    """Move what `write_result` wrote, and what was then synced, into the place of any old result."""
    folder = layout.result_folder(dataset, video_id)
    is_new = make_folder(folder.parent)
    try:
        if not (is_new and _publish_new(finished, folder)):
            _publish_over(finished, folder)
    except BaseException:
        remove_if_empty(folder.parent)
        raise
    sync(dataset)


def marker_of_new(finished: Path) -> dict[str, str]:
    """Of a result that is yet to be published, without the time at which it was written."""
    marker = layout.marker_in(finished)
    if marker is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(finished))
    return {key: value for key, value in marker.items() if key != _COMPLETED_AT}


def remove_result(dataset: Path, video_id: str) -> None:
    """Its marker goes first, so that what is left of it never counts as whole. Other files beside it stay."""
    folder = layout.result_folder(dataset, video_id)
    for path in (folder / layout.MARKER, folder / layout.POSES, *layout.frame_files(folder)):
        remove(path)
    layout.discard_partial(folder)


def read_back(dataset: Path, video_id: str, marker: Mapping[str, str]) -> str | None:
    """Whether the storage gives back what `write_result` checked and wrote. Its memory stays flat."""
    folder = layout.result_folder(dataset, video_id)

    def check(name: str) -> None:
        with open_archive(folder / name) as archive:
            if not archive.names or not archive.note:
                raise BadResult(folder / name, "it is empty")
            archive.check_sums()

    try:
        for name in _data_files(marker):
            retry(partial(check, name))
    except BadResult as error:
        return describe(error)
    return None if marker.items() <= (layout.marker_in(folder) or {}).items() else "its marker differs"


def _data_files(marker: Mapping[str, str]) -> list[str]:
    """Not from a listing, which would miss the files that another job has just cleared away."""
    if layout.format_of(marker) is not Format.SIGNVERSE_PER_FRAME:
        return [layout.POSES]
    numbers = range(1, int(marker["frames"]) + 1, signverse.marker_stride(marker))
    return [layout.frame_file_name(number) for number in numbers]


def _checked(meta: Meta, chunks: Iterable[PoseFrames]) -> Iterator[PoseFrames]:
    due = meta.kept_frames
    for frames in chunks:
        if problem := frames.problem():
            raise BadResult(meta.video_id, problem)
        if name := frames.non_finite_array():
            raise BadResult(meta.video_id, f"'{name}' has values that are not finite")
        if frames.frame_index.tolist() != list(due[: len(frames)]):
            raise BadResult(meta.video_id, "frames are missing, repeated or out of order")
        due = due[len(frames) :]
        yield frames
    if due or not meta.kept_frames:
        raise BadResult(meta.video_id, f"frames are missing from number {due.start}")


def _publish_new(finished: Path, folder: Path) -> bool:
    """In one rename. False if another writer has been there since."""
    try:
        publish(finished, folder)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


def _publish_over(finished: Path, folder: Path) -> None:
    marker = marker_of_new(finished)
    data = _data_files(marker)
    make_folder(folder)
    # The old marker may stay only if it is true of the new data too: then a crash here loses nothing.
    old = layout.marker_in(folder)
    if old is not None and not marker.items() <= old.items():
        remove(folder / layout.MARKER)
        sync(folder)
    for name in data:
        rename(finished / name, folder / name)
    older = {path.name for path in layout.frame_files(folder)} | {layout.POSES, layout.REJECTED_MARKER}
    for name in older.difference(data):
        remove(folder / name)
    sync(folder)
    publish(finished / layout.MARKER, folder / layout.MARKER)
    layout.discard_partial(folder)
    sync(folder.parent)

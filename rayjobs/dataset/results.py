"""Writing a video's result so that it is whole or absent, in any format."""

import errno
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset import layout
from rayjobs.dataset.formats import native, signverse
from rayjobs.dataset.formats.archive import BadResult, open_archive
from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.layout import Format
from rayjobs.dataset.loading import check_result, describe
from rayjobs.dataset.origin import ORIGIN_KEY, Origin
from rayjobs.dataset.quality import QUALITY_KEY, QualityMeter
from rayjobs.dataset.tracks import Tracker
from rayjobs.storage.retries import naming, retry
from rayjobs.storage.writing import (
    discard,
    make_folder,
    new_file,
    publish,
    remove,
    remove_if_empty,
    rename,
    sync,
    temporary_name,
)

__all__ = ["Meta", "check_result", "read_back", "remove_result", "write_result"]


def write_result(
    dataset: Path,
    meta: Meta,
    chunks: Iterable[PoseFrames],
    format: Format,
    before_publish: Callable[[], None] = lambda: None,
    *,
    link: Callable[[PoseFrames], NDArray[np.int32]] | None = None,
    origin: Origin | None = None,
    times: NDArray[np.float64] | None = None,
) -> None:
    """Link a video's frames into tracks (unless `link` knows them) and store them.

    Any old result stays until the new one is whole and `before_publish` has returned. Raises BadResult
    if the frames are not the ones that `meta` promises, or hold values that are not finite.
    """
    folder = layout.result_folder(dataset, meta.video_id)
    stage = temporary_name(folder)
    link = link or Tracker(meta.fps, meta.frame_stride).link
    try:
        is_new = make_folder(folder.parent)
        make_folder(stage)
        with naming(folder):
            _write_data(stage, meta, _checked(folder, meta, chunks), format, link, origin, times)
        marker = {key: layout.one_line(value) for key, value in _marker(meta, format).items()}
        stamped = {**marker, "completed_at": time.strftime("%Y-%m-%d %H:%M:%S")}
        with new_file(stage / layout.MARKER) as file:
            file.write(layout.marker_text(stamped).encode(errors="surrogateescape"))
        sync(stage)
        before_publish()
        if not (is_new and _publish_new(stage, folder)):
            _publish_over(stage, _data_files(meta, format), folder, marker)
        sync(dataset)
    except BaseException:
        discard(stage)
        remove_if_empty(folder.parent)
        raise


def remove_result(dataset: Path, video_id: str) -> None:
    """Its marker goes first, so that what is left of it never counts as whole. Other files beside it stay."""
    folder = layout.result_folder(dataset, video_id)
    for path in (folder / layout.MARKER, folder / layout.POSES, *layout.frame_files(folder)):
        remove(path)
    layout.discard_partial(folder)


def read_back(dataset: Path, meta: Meta, format: Format) -> str | None:
    """Whether the storage gives back what `write_result` checked and wrote. Its memory stays flat."""
    folder = layout.result_folder(dataset, meta.video_id)

    def check(name: str) -> None:
        with open_archive(folder / name) as archive:
            if not archive.names or not archive.note:
                raise BadResult(folder / name, "it is empty")
            archive.check_sums()

    try:
        for name in _data_files(meta, format):
            retry(partial(check, name))
    except BadResult as error:
        return describe(error)
    wanted = {key: layout.one_line(value) for key, value in _marker(meta, format).items()}
    return None if wanted.items() <= (layout.marker_in(folder) or {}).items() else "its marker differs"


def _data_files(meta: Meta, format: Format) -> list[str]:
    if format == Format.SIGNVERSE_PER_FRAME:
        return [layout.frame_file_name(index) for index in meta.kept_frames]
    return [layout.POSES]


def _checked(folder: Path, meta: Meta, chunks: Iterable[PoseFrames]) -> Iterator[PoseFrames]:
    due = meta.kept_frames
    for frames in chunks:
        if problem := frames.problem():
            raise BadResult(folder, problem)
        if name := frames.non_finite_array():
            raise BadResult(folder, f"'{name}' has values that are not finite")
        if frames.frame_index.tolist() != list(due[: len(frames)]):
            raise BadResult(folder, "frames are missing, repeated or out of order")
        due = due[len(frames) :]
        yield frames
    if due or not meta.kept_frames:
        raise BadResult(folder, f"frames are missing from number {due.start}")


def _write_data(
    stage: Path,
    meta: Meta,
    chunks: Iterable[PoseFrames],
    format: Format,
    link: Callable[[PoseFrames], NDArray[np.int32]],
    origin: Origin | None,
    times: NDArray[np.float64] | None,
) -> None:
    meter = QualityMeter(meta)

    def linked() -> Iterator[tuple[PoseFrames, NDArray[np.int32]]]:
        for frames in chunks:
            track_id = link(frames)
            meter.add(frames, track_id)
            yield frames, track_id

    def note() -> dict[str, Any]:
        return {QUALITY_KEY: asdict(meter.summary()), **({ORIGIN_KEY: asdict(origin)} if origin else {})}

    if format == Format.NATIVE:
        native.write(stage, meta, linked(), note, times)
    else:
        write = signverse.write if format == Format.SIGNVERSE else signverse.write_per_frame
        write(stage, meta, (frames for frames, _ in linked()), note)


def _marker(meta: Meta, format: Format) -> dict[str, str]:
    common = {
        "video_id": meta.video_id,
        "fps": str(meta.fps).removesuffix(".0"),
        "frames": str(meta.total_frames),
    }
    if format == Format.NATIVE:
        return {**common, **native.marker_fields(meta)}
    return {**common, **signverse.marker_fields(meta, per_frame=format == Format.SIGNVERSE_PER_FRAME)}


def _publish_new(stage: Path, folder: Path) -> bool:
    """In one rename. False if another writer has been there since."""
    try:
        publish(stage, folder)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


def _publish_over(stage: Path, data: list[str], folder: Path, marker: dict[str, str]) -> None:
    make_folder(folder)
    # The old marker may stay only if it is true of the new data too: then a crash here loses nothing.
    old = layout.marker_in(folder)
    if old is not None and not marker.items() <= old.items():
        remove(folder / layout.MARKER)
        sync(folder)
    for name in data:
        rename(stage / name, folder / name)
    older = {path.name for path in layout.frame_files(folder)} | {layout.POSES, layout.REJECTED_MARKER}
    for name in older.difference(data):
        remove(folder / name)
    sync(folder)
    publish(stage / layout.MARKER, folder / layout.MARKER)
    layout.discard_partial(folder)  # Our own stage too.
    sync(folder.parent)

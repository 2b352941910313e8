"""Writing a video's result so that it is whole or absent, in any format."""

import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset import layout
from rayjobs.dataset.formats import native, signverse
from rayjobs.dataset.formats.archive import BadResult, archive_writer
from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.layout import Format
from rayjobs.dataset.loading import check_result
from rayjobs.dataset.quality import QUALITY_KEY, QualityMeter
from rayjobs.dataset.tracks import Tracker
from rayjobs.files import TEMPORARY_SUFFIX, sync, temporary_name

__all__ = ["Meta", "check_result", "write_result"]


def write_result(
    dataset: Path,
    meta: Meta,
    chunks: Iterable[PoseFrames],
    format: Format,
    before_publish: Callable[[], None] = lambda: None,
    *,
    link: Callable[[PoseFrames], NDArray[np.int32]] | None = None,
) -> None:
    """Link a video's frames into tracks (unless `link` knows them) and store them.

    Any old result stays until the new one is whole and `before_publish` has returned. Raises BadResult
    if the frames are not the ones that `meta` promises, or hold values that are not finite.
    """
    folder = layout.result_folder(dataset, meta.video_id)
    stage = temporary_name(folder / layout.POSES)
    link = link or Tracker(meta.fps, meta.frame_stride).link
    try:
        stage.mkdir(parents=True)
        _write_data(stage, meta, _checked(folder, meta, chunks), format, link)
        # Listed now: a writer that takes the video over removes this stage when it publishes.
        data = {path.name for path in stage.iterdir()}
        marker = {key: layout.one_line(value) for key, value in _marker(meta, format).items()}
        stamped = {**marker, "completed_at": time.strftime("%Y-%m-%d %H:%M:%S")}
        (stage / layout.MARKER).write_bytes(layout.marker_text(stamped).encode(errors="surrogateescape"))
        for path in stage.iterdir():
            sync(path)
        before_publish()
        _publish(stage, data, folder, marker)
    except BaseException:
        shutil.rmtree(stage, ignore_errors=True)
        with suppress(OSError):
            folder.rmdir()
            folder.parent.rmdir()
        raise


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
) -> None:
    meter = QualityMeter(meta)

    def linked() -> Iterator[tuple[PoseFrames, NDArray[np.int32]]]:
        for frames in chunks:
            track_id = link(frames)
            meter.add(frames, track_id)
            yield frames, track_id

    if format == Format.NATIVE:
        native.write(stage, meta, linked())
    else:
        write = signverse.write if format == Format.SIGNVERSE else signverse.write_per_frame
        write(stage, meta, (frames for frames, _ in linked()))
    first_file = layout.frame_file_name(1) if format == Format.SIGNVERSE_PER_FRAME else layout.POSES
    note = {} if format == Format.NATIVE else signverse.note(meta)
    with archive_writer(stage / first_file, append=True) as archive:
        archive.set_note({**note, QUALITY_KEY: asdict(meter.summary())})


def _marker(meta: Meta, format: Format) -> dict[str, str]:
    common = {
        "video_id": meta.video_id,
        "fps": str(meta.fps).removesuffix(".0"),
        "frames": str(meta.total_frames),
    }
    if format == Format.NATIVE:
        return {**common, **native.marker_fields(meta)}
    return {**common, **signverse.marker_fields(meta, per_frame=format == Format.SIGNVERSE_PER_FRAME)}


def _publish(stage: Path, data: set[str], folder: Path, marker: dict[str, str]) -> None:
    # The old marker may stay only if it is true of the new data too: then a crash here loses nothing.
    old = layout.marker_in(folder)
    if old is not None and not marker.items() <= old.items():
        (folder / layout.MARKER).unlink(missing_ok=True)
        sync(folder)
    for name in data:
        (stage / name).replace(folder / name)
    for path in [*layout.frame_files(folder), folder / layout.POSES, folder / layout.REJECTED_MARKER]:
        if path.name not in data:
            path.unlink(missing_ok=True)
    sync(folder)
    (stage / layout.MARKER).replace(folder / layout.MARKER)
    # Our own stage, and those of writers that were killed.
    for leftover in list(folder.glob(f".*{TEMPORARY_SUFFIX}")):
        shutil.rmtree(leftover, ignore_errors=True)
    for changed in (folder, folder.parent, folder.parent.parent):
        sync(changed)

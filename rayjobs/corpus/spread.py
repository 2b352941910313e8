"""Doing one thing to each video of a dataset: in this process, or in Ray tasks where that pays."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from rayjobs.dataset import layout
from rayjobs.dataset.manifest.folders import is_there
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import exists, is_folder, modified_ns

Piece = TypeVar("Piece")
Result = TypeVar("Result")

# Below these, one core is done in about the time that Ray takes to start.
LARGE_VIDEOS, LARGE_FILES, LARGE_BYTES = 2_000, 20_000, 2**29
_MAX_BATCH = 100
_BATCHES_PER_CPU = 8
_PROGRESS_EVERY_S = 5.0


def require_dataset(dataset: Path) -> None:
    refresh_from_root(dataset)
    if not is_folder(dataset):
        raise UsageError(f"{dataset}: {'not a' if exists(dataset) else 'no such'} dataset folder")
    layout.refuse_mapped(dataset)
    if is_folder(layout.state_folder(dataset)):
        return
    if any(is_there(str(layout.result_folder(dataset, name))) for name in layout.video_ids(dataset)):
        return
    is_video = is_folder(dataset / layout.RESULT_FOLDER)
    raise UsageError(
        f"{dataset}: " + ("one video's folder; name the dataset above it" if is_video else "holds no results")
    )


def marker_stamp(dataset: Path, video_id: str) -> int | None:
    """Changes whenever a result is written again. None if it has no marker; 0 if that cannot be told."""
    try:
        return modified_ns(layout.result_folder(dataset, video_id) / layout.MARKER)
    except OSError:
        return 0


def is_large(dataset: Path, video_ids: Sequence[str], weight: int = 1) -> bool:
    """`weight` is how many times as long as reading them the work takes."""
    if len(video_ids) >= LARGE_VIDEOS:
        return True
    files = size = 0
    for video_id in video_ids:
        with suppress(OSError), os.scandir(layout.result_folder(dataset, video_id)) as entries:
            for entry in entries:
                files, size = files + 1, size + entry.stat().st_size
                if files >= LARGE_FILES or (
                    size * weight >= LARGE_BYTES and (weight == 1 or len(video_ids) > 1)
                ):
                    return True
    return False


def each_video(
    work: Callable[[Piece], Result],
    pieces: Sequence[Piece],
    *,
    on_ray: bool,
    folders: Sequence[Path],
    verb: str,
    noun: str = "videos",
) -> Iterator[tuple[Piece, Result]]:
    """Each piece, such as an id, with its result, in any order.

    `on_ray` needs the caller's Ray session. `folders` are those that the work uses.
    """
    batches = _in_tasks(work, pieces, folders) if on_ray else (_batch(work, [name]) for name in pieces)
    done, told_at = 0, time.monotonic()
    for batch in batches:
        yield from batch
        done += len(batch)
        if time.monotonic() - told_at > _PROGRESS_EVERY_S:
            told_at = time.monotonic()
            print(f"progress: {verb} {done:,} of {len(pieces):,} {noun}", file=sys.stderr, flush=True)


def _in_tasks(
    work: Callable[[Piece], Result], pieces: Sequence[Piece], folders: Sequence[Path]
) -> Iterator[list[tuple[Piece, Result]]]:
    """Empty batches too, so that progress is shown while other jobs hold every CPU."""
    import ray

    cpus = max(1, int(ray.cluster_resources().get("CPU", 1)))
    size = max(1, min(_MAX_BATCH, len(pieces) // (cpus * _BATCHES_PER_CPU)))
    task: Any = ray.remote(_batch)
    batches = (pieces[first : first + size] for first in range(0, len(pieces), size))
    waiting = [task.remote(work, batch, folders) for batch in batches]
    while waiting:
        ready, waiting = ray.wait(waiting, timeout=_PROGRESS_EVERY_S)
        try:
            yield ray.get(ready[0]) if ready else []
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), OSError | RayjobsError):
                raise cause from None
            raise RayjobsError(f"a Ray task failed: {error}") from None


def _batch(
    work: Callable[[Piece], Result], pieces: Sequence[Piece], folders: Sequence[Path] = ()
) -> list[tuple[Piece, Result]]:
    for folder in folders:
        refresh_from_root(folder)
    return [(piece, work(piece)) for piece in pieces]

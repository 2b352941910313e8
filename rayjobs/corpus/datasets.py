"""A dataset that a command was given: whether it is one, a sample of it, and whether Ray would pay."""

import hashlib
import heapq
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from rayjobs.dataset import layout
from rayjobs.errors import UsageError
from rayjobs.files import refuse_url
from rayjobs.inputs.folders import is_there
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import exists, is_folder, modified_ns

# Below these, one core is done in about the time that Ray takes to start.
LARGE_VIDEOS = 2_000
LARGE_FILES = 20_000
LARGE_BYTES = 2**29


def require_dataset(dataset: Path) -> None:
    refuse_url(dataset)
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


def random_sample(video_ids: Iterable[str], count: int) -> list[str]:
    """The same ids on every run and machine. A larger sample holds the smaller ones."""
    return heapq.nsmallest(count, video_ids, key=lambda name: hashlib.sha256(os.fsencode(name)).digest())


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

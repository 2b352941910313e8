"""Each video's quality summary: from its file's note, else from a cache, else by reading its poses."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from rayjobs.console import with_progress
from rayjobs.dataset import layout
from rayjobs.dataset.formats.archive import BadResult, read_note
from rayjobs.dataset.loading import data_path, read_result
from rayjobs.dataset.origin import ORIGIN_KEY, Origin
from rayjobs.dataset.poses import frames_of
from rayjobs.dataset.quality import QUALITY_KEY, Quality, measure
from rayjobs.storage.caches import refresh
from rayjobs.storage.records import read_record
from rayjobs.storage.retries import StorageError, briefly
from rayjobs.storage.writing import make_folder, write_text_atomically

Stamp = list[int]
"""A file's size and time of change."""


@dataclass
class Summaries:
    dataset: Path
    qualities: dict[str, Quality] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)  # the cause, by id
    missing: list[str] = field(default_factory=list)  # whose poses are yet to be read
    clips: set[str] = field(default_factory=set)  # the ids that are not known to be whole videos
    _stamps: dict[str, Stamp] = field(default_factory=dict)  # of the videos that have no note

    @staticmethod
    def gather(dataset: Path, video_ids: Sequence[str]) -> "Summaries":
        """All that is known without reading any poses."""
        summaries = Summaries(dataset.absolute())
        cache = summaries._read_cache()
        for video_id in with_progress(video_ids, "looked at", "videos"):
            quality = summaries._look_up(cache, video_id)
            if quality:
                summaries.qualities[video_id] = quality
            else:
                summaries.missing.append(video_id)
        return summaries

    def complete(self, *, on_ray: bool) -> None:
        """Read the poses of the missing ones. What is learnt is kept, even if that is interrupted."""
        if not self.missing:
            return
        from rayjobs.engine.calls import CallFailed, call_for_each

        measure_one = partial(_measure, self.dataset)
        ids = {video_id: video_id for video_id in self.missing}
        try:
            for video_id, result in call_for_each(measure_one, ids, self.dataset, on_ray=on_ray, verb="read"):
                if isinstance(result, Quality):
                    self.qualities[video_id] = result
                else:
                    self.unreadable[video_id] = result.cause if isinstance(result, CallFailed) else result
        finally:
            self._write_cache()

    def _look_up(self, cache: dict[str, Any], video_id: str) -> Quality | None:
        try:
            path, status = self._data_file(video_id)
            stamp = [status.st_size, status.st_mtime_ns]
            cached_stamp, fields = cache.get(video_id, (None, None))
            if cached_stamp != stamp:
                with briefly():
                    note = read_note(path)
                fields = note.get(QUALITY_KEY)
                origin = Origin.parse(note.get(ORIGIN_KEY))
                if fields and (origin is None or origin.span):
                    self.clips.add(video_id)
            if cached_stamp == stamp or not fields:
                self._stamps[video_id] = stamp
            return Quality.parse(fields)
        except (OSError, StorageError, BadResult, TypeError, ValueError):
            return None

    def _data_file(self, video_id: str) -> tuple[Path, os.stat_result]:
        """Asked of every video, so the usual name is tried without first asking whether it is there."""
        path = layout.poses_file(self.dataset, video_id)
        try:
            refresh(path)
            return path, path.stat()
        except FileNotFoundError:
            path = data_path(self.dataset, video_id)
            refresh(path)
            return path, path.stat()

    @property
    def _cache_path(self) -> Path:
        return layout.state_folder(self.dataset) / f"{QUALITY_KEY}.json"

    def _read_cache(self) -> dict[str, Any]:
        try:
            return read_record(self._cache_path, dict[str, Any], "it is made anew") or {}
        except PermissionError:
            return {}

    def _write_cache(self) -> None:
        known = self._stamps.keys() & self.qualities.keys()
        cache = {video_id: (self._stamps[video_id], vars(self.qualities[video_id])) for video_id in known}
        # Somebody else's corpus may be read-only. Its report only takes longer.
        with suppress(OSError, StorageError), briefly():
            make_folder(self._cache_path.parent)
            write_text_atomically(self._cache_path, json.dumps(cache, separators=(",", ":")))


def _measure(dataset: Path, video_id: str) -> Quality | str:
    try:
        with briefly():
            poses = read_result(data_path(dataset, video_id))
    except (BadResult, StorageError) as error:
        return error.cause
    except OSError as error:
        return str(error.strerror)
    if name := frames_of(poses).non_finite_array():
        return f"'{name}' has values that are not finite"
    return measure(poses)

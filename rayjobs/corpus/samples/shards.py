"""The Parquet shards of one split, as a source of samples."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rayjobs.corpus.samples.cleaning import Cleaning
from rayjobs.corpus.samples.shard_file import Shard, open_shard, tracks_of
from rayjobs.corpus.samples.shard_format import described
from rayjobs.corpus.samples.sources import Item, Preparation, Sample, points_of
from rayjobs.corpus.stats import Stats
from rayjobs.dataset.clips import Clip
from rayjobs.errors import UsageError
from rayjobs.people import BODY

TABLES_TRACKS = "the tracks of a table"

_UNDONE = asdict(Cleaning())


class Shards:
    """They hold one person, who may already be cleaned. Only what is left to do is done."""

    def __init__(self, path: Path, files: Sequence[Path], asked: Preparation) -> None:
        self.path = path
        self.follows_tracks = asked.follows_tracks
        self._shards = [open_shard(file) for file in files]
        self._places: dict[str, tuple[Shard, int]] = {}
        self._tracks: dict[str, int] = {}
        stored = self._shards[0].options
        for shard in self._shards:
            if shard.options != stored:
                raise UsageError(
                    f"{shard.path} and {files[0]} were exported with other options; open one export"
                )
            self._places |= {result: (shard, row) for row, result in enumerate(shard.ids())}
            self._tracks |= tracks_of(shard.path)
        if self._tracks:
            stored = stored | {"person": TABLES_TRACKS}
        held = points_of(stored["parts"])
        wanted = described(asked)
        self._cleaning = replace(
            asked.cleaning, **{key: value for key, value in _UNDONE.items() if stored[key]}
        )
        differing = [key for key in _UNDONE if stored[key] and wanted[key] and stored[key] != wanted[key]]
        differing += ["person"] * (asked.person is not None and wanted["person"] != stored["person"])
        lacks_shoulders = self._cleaning.normalize and held[BODY] != points_of(["body"])
        differing += ["parts"] * bool(lacks_shoulders or not set(asked.parts or ()) <= set(stored["parts"]))
        if differing:
            how = ", ".join(f"{key}={stored[key]!r}" for key in differing)
            raise UsageError(f"{path}: exported with {how}, which can't be undone; export the dataset again")
        points = [*map(held.index, points_of(asked.parts))] if asked.parts else None
        self._points = None if points == list(range(len(held))) else points
        self._has_filled_points = bool(stored["fill_gaps"])
        self._person = stored["person"]
        cleaning = Cleaning(**{key: stored[key] or wanted[key] for key in _UNDONE})
        self.given = Preparation(None, asked.parts or tuple(stored["parts"]), cleaning)

    def ids(self) -> list[str]:
        return list(self._places)

    def clip_of(self, result: str) -> Clip | None:
        shard, row = self._places[result]
        about = shard.about(row)
        clip = Clip(about["video"], about["start"], about["end"])
        return None if clip.video == result and not clip.start_s else clip

    def origin_of(self, result: str) -> None:
        return None

    def source_fps(self, result: str) -> None:
        return None

    def times(self, result: str) -> tuple[NDArray[np.float64], float]:
        shard, row = self._places[result]
        (times,) = shard.frames(row, ("times",))
        return times, shard.about(row)["fps"]

    def length(self, result: str) -> int:
        shard, row = self._places[result]
        return shard.length(row)

    def check_tracks(self, items: Sequence[Item]) -> None:
        in_doubt = [item for item in items if not self._was_exported_for(item)]
        if not in_doubt:
            return
        lone = {row["id"] for shard in self._shards for row in shard.stats() if row["tracks"] == 1}
        for item in in_doubt:
            if item.result not in lone or item.track != 0:
                raise UsageError(
                    f"{self.path}: shards hold one person, and for '{item.id}' that may not be the table's "
                    f"track {item.track}. Export the dataset with --clips and this table, "
                    "or add --columns track= to take whom they hold"
                )

    def _was_exported_for(self, item: Item) -> bool:
        if item.track is None or self._tracks.get(item.result) == item.track:
            return True
        return self._person == str(item.track) and not item.is_renumbered

    def stats(self, items: Sequence[Item]) -> Iterator[Stats | str]:
        if any(item.frames for item in items):
            raise UsageError(
                f"{self.path}: shards have figures only for whole rows; of clips, test `frames` or `id`"
            )
        rows = {row["id"]: row for shard in self._shards for row in shard.stats()}
        return (rows[item.result] | {"id": item.id} for item in items)

    def sample(self, item: Item) -> Sample:
        shard, row = self._places[item.result]
        pose, times = shard.frames(row, ("pose", "times"), item.frames)
        about = shard.about(row)
        positions = shard.cuts(row) - (item.frames.start if item.frames else 0)
        cuts = positions[(positions > 0) & (positions < len(times))].tolist()
        pose = self._cleaning.apply_reusing(pose, about["pixel_ratio"], self._has_filled_points, cuts)
        if item.clip:
            about |= {"text": item.text, "start": item.clip.start_s, "end": item.clip.end_s}
        sample = {
            "id": item.id,
            "pose": pose.take(self._points, axis=1) if self._points else pose,
            "times": times,
            "cuts": cuts,
            **about,
            "text": item.text or about["text"],
        }
        track = self._tracks.get(item.result, item.track)
        if track is not None:
            sample["track"] = int(track)
        return sample

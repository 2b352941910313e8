"""A dataset as a sequence of samples, for a training loop."""

import operator
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np

from rayjobs.corpus.datasets import require_dataset
from rayjobs.corpus.samples.cleaning import Cleaning
from rayjobs.corpus.samples.person import Person
from rayjobs.corpus.samples.selection import Selection
from rayjobs.corpus.samples.sources import Preparation, Results, Sample, Source
from rayjobs.dataset.splits import shard_files
from rayjobs.errors import UsageError

PathLike = str | os.PathLike[str]


class Corpus:
    """A native, SignVerse or Parquet dataset, by index or by id. It pickles, and needs no PyTorch.

    A sample is a dict: `id`, `pose` (frames, points, 3), `times`, `cuts`, `fps`, `text`, `video`, `start`,
    `end`, `width` and `height`. `clips` is a table and `captions` a folder of .vtt or .srt files, by which
    whole videos are cut.
    `person` is "largest", "signer", a track's id, or a function from Poses to one.
    `split` chooses among those of a Parquet export: by default "train", or the only one.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        clips: PathLike | None = None,
        columns: str | Mapping[str, str] | None = None,
        captions: PathLike | None = None,
        where: str | None = None,
        person: Person | None = None,
        parts: str | Sequence[str] | None = None,
        fill_gaps: int = 0,
        smooth: int = 0,
        normalize: str | None = None,
        split: str | None = None,
    ) -> None:
        selection = Selection(
            Path(clips) if clips else None, columns, Path(captions) if captions else None, where
        )
        self._source = open_source(
            Path(path), Preparation.of(person, parts, Cleaning(fill_gaps, smooth, normalize)), split
        )
        self._items, self.skipped = selection.items(self._source)
        """`skipped` has the cause for each clip that could not be cut."""
        if self.skipped:
            name, cause = next(iter(self.skipped.items()))
            count = len(self.skipped)
            warnings.warn(
                f"{path}: {count:,} left out, as `skipped` lists; the first is {name}: {cause}", stacklevel=2
            )

    def __repr__(self) -> str:
        return f"<Corpus of {len(self):,} samples in {self._source.path}>"

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, key: SupportsIndex | str) -> Sample:
        return self._source.sample(
            self._items[self._places[key] if isinstance(key, str) else operator.index(key)]
        )

    def __iter__(self) -> Iterator[Sample]:
        return map(self._source.sample, self._items)

    def __contains__(self, sample_id: object) -> bool:
        return sample_id in self._places

    @property
    def ids(self) -> list[str]:
        return [item.id for item in self._items]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {item.id: place for place, item in enumerate(self._items)}


def open_source(path: Path, preparation: Preparation, split: str | None = None) -> Source:
    if files := shard_files(path.absolute(), split):
        from rayjobs.corpus.samples.shards import Shards

        return Shards(path.absolute(), files, preparation)
    require_dataset(path)
    if split:
        raise UsageError(f"{path}: only a Parquet export has splits")
    return Results(path.absolute(), preparation.with_a_person())


def collate(samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A zero-padded `pose` (samples, frames, points, 3), a `mask` of real frames, and lists of the rest."""
    poses = [np.asarray(sample["pose"]) for sample in samples]
    lengths = np.array([len(pose) for pose in poses])
    padded = np.zeros((len(poses), lengths.max(), *poses[0].shape[1:]), poses[0].dtype)
    for row, pose in zip(padded, poses, strict=True):
        row[: len(pose)] = pose
    lists = {key: [sample[key] for sample in samples] for key in samples[0]}
    return lists | {"pose": padded, "mask": np.arange(lengths.max()) < lengths[:, None]}

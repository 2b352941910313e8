"""A dataset as a sequence of samples, for a training loop."""

import operator
import os
import random
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from rayjobs.console import counted
from rayjobs.corpus.datasets import require_dataset
from rayjobs.corpus.samples.cleaning import Cleaning
from rayjobs.corpus.samples.person import Person
from rayjobs.corpus.samples.points import Arrangement, Points, numbers_of
from rayjobs.corpus.samples.selection import Selection
from rayjobs.corpus.samples.sources import Preparation, Results, Sample, Source, points_of
from rayjobs.corpus.samples.timing import Span, Timing
from rayjobs.dataset.splits import shard_files
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.people import CONFIDENT, POINT_COUNT
from rayjobs.video import previews

PathLike = str | os.PathLike[str]
_PREVIEWED_SAMPLES = 8
_PREVIEW_SIDE = 240
_LONGEST_OPTION = 200  # characters


class Corpus:
    """A native, SignVerse or Parquet dataset as a sequence of samples, for a training loop.

    It has a length, and takes an index or an id. It pickles, and needs no PyTorch. In a notebook it shows one
    frame each of a few samples, as they are before `points`, `relative_hands` and `flip`.

    A sample is a dict. Its `pose` is one person as (frames, points, 3) float32: x, y and score, with
    (0, 0, 0) for a missing point. Its `times` are (frames,) seconds, and its `cuts` are the positions at
    which new shots begin. It also has `id`, `fps`, `text`, `video`, `start`, `end`, `width`, `height` and
    `pixel_ratio`.

    Args:
        path: The dataset's folder.
        clips: A table by which whole videos are cut. One from `rayjobs clips` names each clip's person too.
        columns: Which of its columns hold what, such as "video=name,start=from,end=to".
        captions: A folder of .vtt or .srt files by which whole videos are cut.
        where: A condition on the columns of `rayjobs stats`, such as "hands > 0.8".
        person: "largest", "signer", "dominant", a track's id, or a function from Poses to one.
        parts: Some of "body", "feet", "face", "left_hand" and "right_hand", in the order given.
        points: Instead of `parts`, any numbers from 0 to 132 and names of points or parts, in the order
            given. "uni-sign" names Uni-Sign's 69.
        fill_gaps: Interpolate a point across up to so many frames.
        smooth: Average over so many frames, an odd number.
        normalize: "shoulders" centres on them, and divides by their distance.
        relative_hands: Subtract from each hand its own first point, the wrist.
        flip: The chance that a sample is mirrored, with left and right points swapped. It is drawn from
            Python's `random` at each reading, and the sample's `flipped` tells the outcome.
        fps: Resample to this rate, without interpolating across a cut or a gap.
        window: Cut each sample into samples of just so many frames, and drop the frames left over.
        split: Of a Parquet export: by default "train", or the only one.

    Attributes:
        skipped: The cause for each clip that could not be cut, by id. Any such clip also brings a warning.

    Example:
        >>> corpus = rayjobs.Corpus("dataset", points="uni-sign", relative_hands=True, fps=12, window=4)
        >>> corpus
        <Corpus of 2 samples in .../dataset: points='uni-sign', relative_hands=True, fps=12, window=4>
        >>> corpus[0]["pose"].shape
        (4, 69, 3)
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
        points: Points | None = None,
        fill_gaps: int = 0,
        smooth: int = 0,
        normalize: str | None = None,
        relative_hands: bool = False,
        flip: float = 0.0,
        fps: float | None = None,
        window: int | None = None,
        split: str | None = None,
    ) -> None:
        self._asked = _changed_options(locals())
        if parts is not None and points is not None:
            raise UsageError("give parts or points, not both; points takes the names of parts too")
        if not (isinstance(flip, int | float | np.number) and 0 <= flip <= 1):
            raise UsageError(f"flip must be a chance from 0 to 1, not {flip!r}")
        self._flip = flip
        self._timing = Timing(fps, window)
        selection = Selection(
            Path(clips) if clips else None, columns, Path(captions) if captions else None, where
        )
        preparation = Preparation.of(person, parts, Cleaning(fill_gaps, smooth, normalize))
        self._arrangement = None
        if points is None and not (relative_hands or flip):
            self._source = open_source(Path(path), preparation, split)
        else:  # These may need points that the samples won't have.
            chosen = preparation.parts if points is None else points
            wanted = None if chosen is None else numbers_of(chosen)
            self._source = open_source(Path(path), replace(preparation, parts=None), split)
            self._arrangement = Arrangement(self._source.given, wanted, relative_hands, flip > 0)
        self._items, self.skipped = selection.items(self._source)
        self._spans: list[Span] = []
        if window:
            self._items, self._spans = self._timing.windows(self._source, self._items, self.skipped)
        if self.skipped:
            name, cause = next(iter(self.skipped.items()))
            count = len(self.skipped)
            warnings.warn(
                f"{path}: {count:,} left out, as `skipped` lists; the first is {name}: {cause}", stacklevel=2
            )

    def __repr__(self) -> str:
        options = f": {', '.join(self._asked)}" if self._asked else ""
        return f"<Corpus of {counted(len(self), 'sample')} in {self._source.path}{options}>"

    def _repr_png_(self) -> bytes | None:
        places = previews.spread(len(self), _PREVIEWED_SAMPLES)
        return previews.png_of(lambda: previews.sheet(list(map(self._preview, places)))) if places else None

    def _preview(self, place: int) -> tuple[previews.Image, str]:
        """The middle one of the frames in which the person is seen, with a caption."""
        whole = np.zeros((POINT_COUNT, 3), np.float32)
        caption = self._items[place].id
        try:
            pose = self._timed_sample(place)["pose"]
        except RayjobsError:
            caption = f"unreadable: {caption}"
        else:
            seen = np.flatnonzero((pose[..., 2] > CONFIDENT).any(axis=1))
            if len(seen):
                whole[points_of(self._source.given.parts)] = pose[seen[len(seen) // 2]]
        return previews.lone_figure(whole, _PREVIEW_SIDE), caption

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, key: SupportsIndex | str) -> Sample:
        place = self._places[key] if isinstance(key, str) else operator.index(key)
        sample = self._timed_sample(place)
        if self._flip:  # A DataLoader seeds `random` anew for each worker and epoch.
            sample["flipped"] = bool(random.random() < self._flip)
        if self._arrangement:
            flips = sample.get("flipped", False)
            sample["pose"] = self._arrangement.apply(sample["pose"], sample["width"], flips)
        return sample

    def _timed_sample(self, place: int) -> Sample:
        sample = self._source.sample(self._items[place])
        span = self._spans[place] if self._spans else None
        return self._timing.apply(sample, span, bool(self._source.given.cleaning.fill_gaps))

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, sample_id: object) -> bool:
        return sample_id in self._places

    @property
    def ids(self) -> list[str]:
        """Each sample's id, as a list in the samples' order.

        Example:
            >>> rayjobs.Corpus("dataset").ids
            ['jump', 'walk']
        """
        return [item.id for item in self._items]

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """The frames of each sample's `pose` with the options in force, as (samples,) int64.

        No poses are read, except those of SignVerse results when `fps` is given.

        Example:
            >>> order = corpus.lengths.argsort()  # Batches of like lengths need little padding.
            >>> batches = [order[start : start + 32] for start in range(0, len(order), 32)]
        """
        return np.array(self._timing.lengths(self._source, self._items), np.int64)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {item.id: place for place, item in enumerate(self._items)}


def _changed_options(arguments: Mapping[str, Any]) -> list[str]:
    """Those of Corpus's arguments that differ from their defaults, as they would be typed."""
    defaults = Corpus.__init__.__kwdefaults__ or {}
    shown = {name: repr(arguments[name]) for name in defaults}
    changed = (f"{name}={text}" for name, text in shown.items() if text != repr(defaults[name]))
    return [textwrap.shorten(text, _LONGEST_OPTION, placeholder=" ...") for text in changed]


def open_source(path: Path, preparation: Preparation, split: str | None = None) -> Source:
    if files := shard_files(path.absolute(), split):
        from rayjobs.corpus.samples.shards import Shards

        return Shards(path.absolute(), files, preparation)
    require_dataset(path)
    if split:
        raise UsageError(f"{path}: only a Parquet export has splits")
    return Results(path.absolute(), preparation.with_a_person())


def collate(samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Join samples of a `Corpus` into a batch. Give it to a DataLoader as its `collate_fn`.

    Args:
        samples: The samples, which may differ in length.

    Returns:
        A dict. Its `pose` is (samples, frames, points, 3), padded with zeros to the longest sample. Its
        `mask` is (samples, frames), and true for real frames. Both are NumPy arrays. Each other key has a
        list.

    Example:
        >>> batch = rayjobs.collate(list(rayjobs.Corpus("dataset")))
        >>> batch["pose"].shape, batch["mask"].sum(axis=1), batch["id"]
        ((2, 12, 133, 3), array([ 8, 12]), ['jump', 'walk'])
    """
    poses = [np.asarray(sample["pose"]) for sample in samples]
    lengths = np.array([len(pose) for pose in poses])
    padded = np.zeros((len(poses), lengths.max(), *poses[0].shape[1:]), poses[0].dtype)
    for row, pose in zip(padded, poses, strict=True):
        row[: len(pose)] = pose
    keys = dict.fromkeys(key for sample in samples for key in sample)  # Only some may have a `track`.
    lists = {key: [sample.get(key) for sample in samples] for key in keys}
    return lists | {"pose": padded, "mask": np.arange(lengths.max()) < lengths[:, None]}

"""Where samples come from: what a folder of results and a folder of shards have in common."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rayjobs.corpus.samples import person as choice
from rayjobs.corpus.samples.cleaning import Cleaning
from rayjobs.corpus.stats import Stats, stats_of
from rayjobs.corpus.summaries import Summaries
from rayjobs.corpus.track_cleaning import cut_positions
from rayjobs.dataset import layout
from rayjobs.dataset.clips import Clip
from rayjobs.dataset.formats.archive import BadResult, open_archive, read_note
from rayjobs.dataset.loading import data_path, read_meta, read_part, read_times
from rayjobs.dataset.origin import ORIGIN_KEY, Origin
from rayjobs.dataset.poses import Poses, duration_s, frame_of_row
from rayjobs.dataset.quality import Quality, measure
from rayjobs.errors import UsageError
from rayjobs.people import PARTS, POINT_COUNT, Floats, Rows
from rayjobs.settings import suggestion

Sample = dict[str, Any]


class RenumberedTrack(int):
    """A table's track for a result that is the clip alone, and so has other numbers for its own.

    A field of Item would say the same, and make each of a large table's items 16 bytes larger.
    """


class Item(NamedTuple):
    """A sample that is yet to be read."""

    id: str
    result: str
    frames: range | None = None  # of the result's, from 0; None for all
    clip: Clip | None = None
    text: str = ""
    track: int | None = None  # that which its row of a table names

    @property
    def is_renumbered(self) -> bool:
        return isinstance(self.track, RenumberedTrack)


@dataclass(frozen=True)
class Preparation:
    person: choice.Person | None = None  # None: whom shards hold, and in figures anybody
    parts: tuple[str, ...] | None = None
    cleaning: Cleaning = field(default_factory=Cleaning)
    is_default_person: bool = False  # Nobody asked for `person`, so a table's track comes first.

    @staticmethod
    def of(
        person: choice.Person | None, parts: str | Sequence[str] | None, cleaning: Cleaning
    ) -> "Preparation":
        parts = [name.strip() for name in parts.split(",")] if isinstance(parts, str) else parts
        for name in () if parts is None else parts or [""]:
            if name not in PARTS:
                raise UsageError(f"there is no part '{name}'{suggestion(name, PARTS)}")
        return Preparation(
            None if person is None else choice.checked(person), tuple(parts or ()) or None, cleaning
        )

    def with_a_person(self) -> "Preparation":
        """For samples, which always hold one."""
        return replace(self, person=choice.DEFAULT, is_default_person=True) if self.person is None else self

    @property
    def follows_tracks(self) -> bool:
        """Whether a table may name each clip's person, since the user has named none."""
        return self.person is None or self.is_default_person


def points_of(parts: Sequence[str] | None) -> list[int]:
    """Their places among the 133."""
    return [point for name in parts or PARTS for point in range(POINT_COUNT)[PARTS[name]]]


class Source(Protocol):
    path: Path
    follows_tracks: bool
    given: Preparation
    """Its samples' parts, and all of the cleaning that they have had."""

    def ids(self) -> list[str]: ...

    def clip_of(self, result: str) -> Clip | None:
        """The clip that it holds, or None for a whole video."""

    def origin_of(self, result: str) -> Origin | None:
        """The file that it was made from, as far as that is recorded."""

    def source_fps(self, result: str) -> float | None:
        """That file's own rate, if it is recorded."""

    def times(self, result: str) -> tuple[NDArray[np.float64], float]:
        """Of each frame, and the frames' rate."""

    def length(self, result: str) -> int:
        """Its frames, without reading their poses."""

    def check_tracks(self, items: Sequence[Item]) -> None:
        """Raise UsageError if it is known already that their tracks can't be followed."""

    def stats(self, items: Sequence[Item]) -> Iterator[Stats | str]:
        """For each in turn, or else why it can't be read."""

    def sample(self, item: Item) -> Sample: ...


class Results:
    """A native or SignVerse dataset."""

    def __init__(self, path: Path, preparation: Preparation, summaries: Summaries | None = None) -> None:
        self.path, self._preparation, self._summaries = path, preparation, summaries
        self.follows_tracks = preparation.follows_tracks
        self.given = preparation
        self._points = points_of(preparation.parts) if preparation.parts else None

    def ids(self) -> list[str]:
        return sorted(layout.completed_ids(self.path))

    def clip_of(self, result: str) -> Clip | None:
        if self._summaries and result not in self._summaries.clips:
            return None
        meta = read_meta(self.path, result)
        return meta.clip if meta else None

    def origin_of(self, result: str) -> Origin | None:
        meta = read_meta(self.path, result)
        if meta is None or not meta.source:
            return None
        noted = Origin.parse(read_note(data_path(self.path, result)).get(ORIGIN_KEY))
        return noted or Origin(meta.source, 0, 0, digest="")

    def source_fps(self, result: str) -> float | None:
        meta = read_meta(self.path, result)
        return meta.source_fps if meta else None

    def times(self, result: str) -> tuple[NDArray[np.float64], float]:
        return read_times(self.path, result)

    def length(self, result: str) -> int:
        if meta := read_meta(self.path, result):
            return len(meta.kept_frames)
        # The SignVerse pipeline wrote it, and not all of its modes number their frames.
        path = data_path(self.path, result)
        if path.name != layout.POSES:
            return len(layout.frame_files(path.parent))
        with open_archive(path) as archive:
            return len(archive.array("frame_widths"))

    def check_tracks(self, items: Sequence[Item]) -> None:
        """A result holds everybody, so only its poses can tell that a track is absent."""

    def stats(self, items: Sequence[Item]) -> Iterator[Stats | str]:
        if not (summaries := self._summaries):
            summaries = Summaries.gather(self.path, [item.result for item in items if item.frames is None])
            summaries.complete(on_ray=False)
        for item in items:
            try:
                quality = summaries.qualities.get(item.result) if item.frames is None else None
                if quality and self._describes_the_person(item, quality):
                    yield stats_of(item.id, quality)
                else:
                    yield self.stats_of(item, self.poses(item))
            except BadResult as error:
                yield error.cause

    def stats_of(self, item: Item, poses: Poses) -> Stats:
        everybody = measure(poses)
        if self._describes_the_person(item, everybody):
            return stats_of(item.id, everybody)
        rows = choice.rows_of(poses, self.person_of(item))
        return stats_of(item.id, everybody, measure(choice.only(poses, rows)))

    def _describes_the_person(self, item: Item, everybody: Quality) -> bool:
        if self._preparation.person is None and item.track is None:
            return True
        tracks = everybody.most_people + everybody.extra_tracks
        return tracks <= 1 and choice.takes_a_lone_track(self.person_of(item))

    def person_of(self, item: Item) -> choice.Person:
        """Return whom `rows_of` is to follow: the user's choice, else the table's track, else the largest."""
        if item.track is not None and self._preparation.follows_tracks:
            return choice.present_throughout if item.is_renumbered else item.track
        person = self._preparation.person
        return choice.DEFAULT if person is None else person

    def poses(self, item: Item) -> Poses:
        return read_part(self.path, item.result, item.frames)

    def sample(self, item: Item, poses: Poses | None = None) -> Sample:
        poses = poses or self.poses(item)
        rows = choice.rows_of(poses, self.person_of(item))
        xy, scores, meta = np.ascontiguousarray(poses.keypoints), poses.scores, poses.meta
        if not len(rows) == len(poses) == len(scores):
            frames = frame_of_row(poses)[rows]
            xy, scores = (_by_frame(values[rows], frames, len(poses)) for values in (xy, scores))
        if not (np.isfinite(xy).all() and np.isfinite(scores).all()):
            raise BadResult(self.path / item.result, "it has values that are not finite")
        cuts = cut_positions(poses) if poses.cuts else []
        pose = self._preparation.cleaning.apply(xy, scores, meta.pixel_ratio, cuts=cuts)
        clip = item.clip or meta.clip
        sample = {
            "id": item.id,
            "pose": pose.take(self._points, axis=1) if self._points else pose,
            "times": poses.times,
            "cuts": cuts,
            "fps": meta.fps / meta.frame_stride,
            "text": item.text if item.clip else item.text or meta.text,
            "video": clip.video if clip else item.result,
            "start": clip.start_s if clip else 0.0,
            "end": clip.end_s if clip else duration_s(meta, poses.stored_times),
            "width": meta.width,
            "height": meta.height,
            "pixel_ratio": meta.pixel_ratio,
        }
        if item.track is not None and self.follows_tracks:
            sample["track"] = int(item.track)
        return sample


def _by_frame(values: Floats, frames: Rows, count: int) -> Floats:
    """Zeros where the person is absent."""
    spread = np.zeros((count, *values.shape[1:]), np.float32)
    spread[frames] = values
    return spread

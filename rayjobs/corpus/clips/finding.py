"""One result's clips, with their figures, less those that a rule on the poses drops."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from rayjobs.corpus.clips import figures, pixels, table
from rayjobs.corpus.clips.clock import Clock
from rayjobs.corpus.clips.stretches import Cue, Cutter, Lengths, Stretch, excerpt
from rayjobs.corpus.samples.person import Person
from rayjobs.corpus.samples.sources import Preparation, Results
from rayjobs.corpus.stats import Stats
from rayjobs.corpus.where import Rule, Where
from rayjobs.dataset.clips import Clip
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.loading import read_part
from rayjobs.dataset.poses import Poses, frames_of


@dataclass(frozen=True)
class Request:
    dataset: Path  # absolute
    person: Person
    lengths: Lengths
    where: str | None = None
    captions: Path | None = None
    asks_for_pixels: bool = False

    @property
    def pose_rules(self) -> list[Rule]:
        return [rule for rule in self._rules() if rule.columns.isdisjoint(pixels.COLUMNS)]

    @property
    def pixel_rules(self) -> list[Rule]:
        return [rule for rule in self._rules() if not rule.columns.isdisjoint(pixels.COLUMNS)]

    @property
    def needs_pixels(self) -> bool:
        """Raises UsageError for a bad condition."""
        return bool(self.pixel_rules) or self.asks_for_pixels

    def _rules(self) -> list[Rule]:
        return _rules_of(self.where, bool(self.captions)) if self.where else []


@lru_cache(maxsize=1)
def _rules_of(where: str, has_text: bool) -> list[Rule]:
    return Where(where, {"id": str} | table.columns_of(has_text, has_pixels=True)).rules


class Candidate(NamedTuple):
    row: Stats
    length: int  # in microseconds
    probe: pixels.Probe | None


class Found(NamedTuple):
    clips: list[Candidate]
    length: int  # of the result
    lost: Counter[str]  # by the cause, or the rule's text
    has_cuts: bool  # whether they were looked for


def first_broken(rules: Iterable[Rule], row: Stats) -> str | None:
    return next((rule.text for rule in rules if not rule.holds(row)), None)


def find_clips(request: Request, result: str, cues: Sequence[Cue]) -> Found:
    """Raises BadResult."""
    poses = read_part(request.dataset, result, None)
    if name := frames_of(poses).non_finite_array():
        raise BadResult(result, f"'{name}' has values that are not finite")
    clock = Clock(poses)
    cutter = Cutter(poses, clock, request.person, request.lengths)
    stretches = cutter.by_cues(cues) if request.captions else cutter.by_shots()
    origin = Results(request.dataset, Preparation()).origin_of(result) if request.needs_pixels else None

    clips = []
    lost = cutter.lost
    for stretch in stretches:
        part = excerpt(poses, stretch.frames)
        row = _row_of(result, part, stretch, clock)
        length = clock.length(stretch.frames)
        if rule := first_broken(request.pose_rules, row):
            lost[rule] += length
        elif request.needs_pixels:
            probe = pixels.Probe(poses.meta, origin, pixels.looks_at(part, stretch.track))
            clips.append(Candidate(row, length, probe))
        else:
            clips.append(Candidate(row, length, None))
    return Found(clips, clock.length(range(len(poses))), lost, poses.stored_cuts is not None)


def _row_of(result: str, part: Poses, stretch: Stretch, clock: Clock) -> Stats:
    # A result that is itself a clip has its video's times. The id then says whose tracks are meant.
    video = part.meta.clip.video if part.meta.clip else result
    start_s, end_s = clock.times_s(stretch.frames)
    clip_id = Clip(result, start_s, end_s).default_id
    if fault := table.id_fault(video) or table.id_fault(clip_id):
        raise BadResult(result, fault)
    return {
        "video": video,
        "clip_id": clip_id,
        "start": start_s,
        "end": end_s,
        "track": stretch.track,
        "text": stretch.text,
        "cuts_checked": int(part.stored_cuts is not None),
        **figures.figures_of(clip_id, part, stretch.track),
    }

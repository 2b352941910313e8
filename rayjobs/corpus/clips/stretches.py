"""Which frames of a result become clips: one person's stretches within a shot, or the cues of captions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayjobs.corpus.clips.clock import SECOND, Clock
from rayjobs.corpus.clips.figures import speeds
from rayjobs.corpus.samples import person as choice
from rayjobs.corpus.track_cleaning import cut_positions
from rayjobs.dataset.loading import part_of
from rayjobs.dataset.poses import Poses, frame_of_row

NO_CUE = "outside the cues"
OVERLAP = "counted again, where cues overlap"
ACROSS_A_CUT = "cues across a cut"
IN_A_TRANSITION = "in dissolves and fades"
ABSENT = "without the chosen person"
TOO_LONG = "longer than --max-seconds"
TOO_SHORT = "shorter than --min-seconds"
CAUSES = (NO_CUE, OVERLAP, ACROSS_A_CUT, IN_A_TRANSITION, ABSENT, TOO_LONG, TOO_SHORT)
"""For which time is lost, in the order in which they apply."""

_LEAST_OF_A_CUE = 0.9
"""Cues often overrun their shot by a few frames. With more cut off, the text would no longer be true."""


@dataclass(frozen=True)
class Lengths:
    min_s: float
    max_s: float
    bridge_s: float  # the longest dropout within a clip


class Cue(NamedTuple):
    frames: range
    text: str


class Stretch(NamedTuple):
    frames: range  # of the result's, from 0
    track: int
    text: str = ""


def excerpt(poses: Poses, frames: range) -> Poses:
    """Those frames under their own numbers, with the length that `stats --clips` gives them."""
    meta = replace(poses.meta, total_frames=len(frames) * poses.meta.frame_stride)
    return replace(part_of(poses, frames), meta=meta)


class Cutter:
    """Cuts one result. `lost` counts the microseconds that each of CAUSES has taken away."""

    def __init__(self, poses: Poses, clock: Clock, person: choice.Person, lengths: Lengths) -> None:
        self._poses = poses
        self._clock = clock
        self._shortest = round(lengths.min_s * SECOND)
        self._longest = round(lengths.max_s * SECOND)
        self._bridge = round(lengths.bridge_s * SECOND)
        self._cuts = cut_positions(poses)
        self._whole = range(len(poses))
        self._is_clear = np.ones(len(poses), bool)  # of dissolves and fades
        if poses.stored_transitions is not None:
            for first, stop in np.searchsorted(poses.frame_index, poses.stored_transitions):
                self._is_clear[first:stop] = False
        self._person = person
        self._track: int | None = None  # if one is followed through the whole result
        if isinstance(person, int) or person == choice.DOMINANT:
            rows = choice.rows_of(poses, person)
            self._track = int(poses.track_id[rows[0]]) if len(rows) else None
        self.lost: Counter[str] = Counter()

    def by_shots(self) -> list[Stretch]:
        """Each shot's stretches, with the long ones split."""
        shots = self._shots(self._whole)
        clear = self._clock.total(shots)
        self.lost[IN_A_TRANSITION] += self._clock.length(self._whole) - clear
        found = (one for shot in shots for one in self._stretches(shot))
        pieces = [self._trimmed(piece) for one in found for piece in self._split(one)]
        self.lost[ABSENT] += clear - self._clock.total(one.frames for one in pieces)
        return self._of_a_good_length(pieces)

    def by_cues(self, cues: Sequence[Cue]) -> list[Stretch]:
        """A cue is never split, since its text can't be."""
        clock = self._clock
        has_cue = np.zeros(len(self._whole), bool)
        for cue in cues:
            has_cue[cue.frames.start : cue.frames.stop] = True
        covered = int(np.diff(clock.edges)[has_cue].sum())
        self.lost[NO_CUE] += clock.length(self._whole) - covered
        self.lost[OVERLAP] += covered - clock.total(cue.frames for cue in cues)
        return self._of_a_good_length([one for one in map(self._of_cue, cues) if one])

    def _of_cue(self, cue: Cue) -> Stretch | None:
        length = self._clock.length
        least = _LEAST_OF_A_CUE * length(cue.frames)
        shot = max(self._shots(cue.frames), key=length, default=range(0))
        if not shot or length(shot) < least:
            self.lost[ACROSS_A_CUT] += length(cue.frames)
            return None
        self.lost[ACROSS_A_CUT] += length(cue.frames) - length(shot)
        for stretch in map(self._trimmed, self._stretches(shot)):
            if length(stretch.frames) >= least:
                self.lost[ABSENT] += length(shot) - length(stretch.frames)
                return stretch._replace(text=cue.text)
        self.lost[ABSENT] += length(shot)
        return None

    def _shots(self, frames: range) -> list[range]:
        """Without the dissolves and fades between them, whose frames may show two people in one."""
        cuts = {cut for cut in self._cuts if frames.start < cut < frames.stop}
        changes = frames.start + 1 + np.flatnonzero(np.diff(self._is_clear[frames.start : frames.stop]))
        edges = sorted({frames.start, *cuts, *changes.tolist(), frames.stop})
        return [range(first, stop) for first, stop in pairwise(edges) if self._is_clear[first]]

    def _stretches(self, shot: range) -> Iterator[Stretch]:
        """The choice joins tracks, but a table names a stored one. So a stretch ends where that changes."""
        poses = excerpt(self._poses, shot)
        if self._track is not None:
            rows = np.flatnonzero(poses.track_id == self._track)
        else:
            rows = choice.rows_of(poses, self._person)
        if not len(rows):
            return
        frames = shot.start + frame_of_row(poses)[rows]
        tracks = poses.track_id[rows]
        dropouts = self._clock.edges[frames[1:]] - self._clock.edges[frames[:-1] + 1]
        breaks = 1 + np.flatnonzero((dropouts > self._bridge) | (tracks[1:] != tracks[:-1]))
        for first, stop in pairwise([0, *breaks, len(rows)]):
            yield Stretch(range(frames[first], frames[stop - 1] + 1), int(tracks[first]))

    def _split(self, stretch: Stretch) -> Iterator[Stretch]:
        frames = stretch.frames
        first = 0
        if self._clock.length(frames) > self._longest:
            # A place where the person is missing is the worst, not the calmest.
            movement = np.nan_to_num(speeds(excerpt(self._poses, frames), stretch.track), nan=np.inf)
            edges = self._clock.edges[frames.start : frames.stop + 1]
            while edges[-1] - edges[first] > self._longest and first + 1 < len(frames):
                stop = first + self._first_piece(edges[first:], movement[first:])
                yield stretch._replace(frames=frames[first:stop])
                first = stop
        yield stretch._replace(frames=frames[first:])

    def _first_piece(self, edges: NDArray[np.int64], movement: NDArray[np.float64]) -> int:
        """How many frames it has: it ends at the calmest place that wastes nothing."""
        most = max(int(np.searchsorted(edges, edges[0] + self._longest, side="right")) - 1, 1)
        counts = np.arange(most, 0, -1)  # Of equally calm places, the last one wins.
        piece = edges[counts] - edges[0]
        rest = edges[-1] - edges[counts]
        pieces_left = np.ceil(rest / self._longest)
        wastes_nothing = (piece >= self._shortest) & (rest >= pieces_left * self._shortest)
        # Or else a long calm passage would fall into many of the shortest clips.
        is_worth_it = (2 * piece >= self._longest) | (pieces_left == 1)
        counts = counts[wastes_nothing & is_worth_it]
        return int(counts[movement[counts].argmin()]) if len(counts) else most

    def _trimmed(self, stretch: Stretch) -> Stretch:
        """So that it begins and ends with its person, at times that select just its frames. Or empty."""
        poses = part_of(self._poses, stretch.frames)
        present = stretch.frames.start + frame_of_row(poses)[poses.track_id == stretch.track]
        firsts = present[self._clock.is_exact[present]]
        lasts = present[self._clock.is_exact[present + 1]]
        if len(firsts) and len(lasts) and firsts[0] <= lasts[-1]:
            return stretch._replace(frames=range(firsts[0], lasts[-1] + 1))
        return stretch._replace(frames=range(0))

    def _of_a_good_length(self, stretches: list[Stretch]) -> list[Stretch]:
        kept = []
        for stretch in stretches:
            length = self._clock.length(stretch.frames)
            if length > self._longest:
                self.lost[TOO_LONG] += length
            elif length < self._shortest or not stretch.frames:
                self.lost[TOO_SHORT] += length
            else:
                kept.append(stretch)
        return kept

"""Which videos are most worth a look, and a thumbnail of each."""

import base64
import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count, zip_longest
from typing import NamedTuple

from rayjobs.dataset.quality import SKETCH_POINTS, SKETCH_UNSEEN, Quality
from rayjobs.people import BODY, BODY_LIMBS, HAND_LIMBS, LEFT_HAND

NOBODY, NO_HANDS, BREAKING = REASONS = ("nobody found", "hands mostly missing", "tracks breaking")
FLAG_COLUMNS = {reason: reason.replace(" ", "_") for reason in REASONS}
"""Their names in `stats` and `--where`."""
FLAG_THRESHOLD = 0.5
"""A video is flagged for each reason whose severity, from 0 to 1, is above this."""
ROWS_PER_REASON = 200
BREAKS_PER_MINUTE = 6.0
_SHORTEST_MINUTES = 0.5  # or one stray detection would condemn a short clip

_HAND_STARTS = (BODY.stop, BODY.stop + LEFT_HAND.stop - LEFT_HAND.start)
_SKETCH_HAND_LIMBS = tuple((start + a, start + b) for start in _HAND_STARTS for a, b in HAND_LIMBS)


class Figure(NamedTuple):
    """SVG paths, on a canvas that is SKETCH_UNSEEN high and `aspect` times as wide."""

    body: str
    hands: str
    track: int


@dataclass(frozen=True)
class VideoRow:
    video_id: str
    quality: Quality
    peopled: float  # share of the frames with somebody
    handed: float  # share of the frames with a hand, as in `stats`
    breaks_per_minute: float
    severities: dict[str, float]

    @staticmethod
    def of(video_id: str, quality: Quality) -> "VideoRow":
        peopled_frames = sum(quality.people[1:])
        peopled = peopled_frames / max(1, sum(quality.people))
        handed = quality.frames_with_a_hand / max(1, sum(quality.people))
        unexplained = max(quality.extra_tracks - quality.cuts, 0)  # A new shot may well show a new person.
        breaks = unexplained / max(quality.duration_s / 60, _SHORTEST_MINUTES)
        severities = {
            NOBODY: 1 - peopled,
            NO_HANDS: 1 - quality.frames_with_a_hand / peopled_frames if peopled_frames else 0.0,
            BREAKING: breaks / (breaks + BREAKS_PER_MINUTE),
        }
        return VideoRow(video_id, quality, peopled, handed, breaks, severities)

    @property
    def severity(self) -> float:
        return max(self.severities.values())

    @property
    def reasons(self) -> list[str]:
        return [reason for reason, severity in self.severities.items() if severity > FLAG_THRESHOLD]

    @property
    def figures(self) -> list[Figure]:
        data, step = base64.b64decode(self.quality.sketch), 2 * len(SKETCH_POINTS)
        people = (data[first : first + step] for first in range(0, len(data) - step + 1, step))
        tracks = chain(self.quality.sketch_tracks, count())
        return [
            Figure(self._path(one, BODY_LIMBS), self._path(one, _SKETCH_HAND_LIMBS), track)
            for one, track in zip(people, tracks, strict=False)
        ]

    def _path(self, person: bytes, limbs: tuple[tuple[int, int], ...]) -> str:
        points = [
            f"{x * self.quality.aspect:.0f} {y}" for x, y in zip(person[::2], person[1::2], strict=True)
        ]
        seen = ((a, b) for a, b in limbs if SKETCH_UNSEEN not in (person[2 * a], person[2 * b]))
        return "".join(f"M{points[a]} {points[b]}" for a, b in seen)


def most_flagged(rows: Sequence[VideoRow]) -> tuple[list[VideoRow], dict[str, int]]:
    """The worst by each reason, so that no reason crowds out another; and how many each reason flags."""
    worst = chain.from_iterable(worst_by(reason, rows, ROWS_PER_REASON) for reason in REASONS)
    flagged = {reason: sum(row.severities[reason] > FLAG_THRESHOLD for row in rows) for reason in REASONS}
    return by_severity(worst), flagged


def worst_by(reason: str, rows: Sequence[VideoRow], limit: int) -> list[VideoRow]:
    return heapq.nlargest(limit, rows, key=lambda row: (row.severities[reason], row.severity))


def worst_in_turn(rows: Sequence[VideoRow], limit: int) -> list[VideoRow]:
    """Each reason's worst, then each one's second, and so on. Only videos that are flagged."""
    flagged = ([row for row in worst_by(reason, rows, limit) if reason in row.reasons] for reason in REASONS)
    in_turn = {row.video_id: row for row in chain.from_iterable(zip_longest(*flagged)) if row}
    return list(in_turn.values())[:limit]


def by_severity(rows: Iterable[VideoRow]) -> list[VideoRow]:
    """Each video once, the worst first."""
    unique = {row.video_id: row for row in rows}
    return sorted(unique.values(), key=lambda row: (-row.severity, row.peopled, row.video_id))

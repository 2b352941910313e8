"""A few hundred bytes on how a video came out, kept with its poses so that a report need not read them."""

import base64
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.formats.frames import Links, PoseFrames, select
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.poses import Poses, duration_s, frames_of
from rayjobs.people import BODY, CONFIDENT, FACE, LEFT_HAND, RIGHT_HAND, People
from rayjobs.storage.records import Amount, Count, convert

QUALITY_KEY = "quality_2"
"""Names the summary in a result's note. Change it whenever Quality changes its meaning."""
CROWD = 5
SCORE_BINS = 10
SKETCH_POINTS = np.r_[BODY, LEFT_HAND, RIGHT_HAND]
SKETCH_UNSEEN = 255
_SKETCH_PEOPLE = 4


@dataclass(frozen=True)
class Quality:
    """Counts only, so that it does not depend on how the frames were cut into segments."""

    duration_s: Amount
    aspect: Amount
    people: list[Count]  # frames with 0, 1, ... and CROWD or more people
    body: list[Count]  # people by the mean score of that part, in SCORE_BINS bins from 0 to 1
    face: list[Count]
    hands: list[Count]
    frames_with_a_hand: Count
    extra_tracks: Count  # beyond the most people in any one frame
    sketch: str  # base64 of (people, SKETCH_POINTS, 2) bytes, from the peopled frame nearest the middle
    sketch_frame: Count
    most_people: Count
    frames_with_part: list[Count]  # a face, a left hand, a right hand
    confidence: Amount  # the mean score of all people's points
    cuts: Count = 0
    sketch_tracks: list[Count] = field(default_factory=list)  # Earlier releases did not record them.

    @staticmethod
    def parse(fields: Any) -> "Quality":
        """From stored JSON. Raises TypeError or ValueError if that is not a summary."""
        quality = convert(fields, Quality)
        if quality is None:
            raise ValueError("fields of other types")
        histograms = quality.people, quality.body, quality.face, quality.hands, quality.frames_with_part
        if [len(counts) for counts in histograms] != [CROWD + 1, *3 * [SCORE_BINS], 3]:
            raise ValueError("histograms of other sizes")
        if len(base64.b64decode(quality.sketch)) % (2 * len(SKETCH_POINTS)):
            raise ValueError("a sketch of another size")
        return quality


class QualityMeter:
    def __init__(self, meta: Meta, times: NDArray[np.float64] | None) -> None:
        self._meta = meta
        self._duration_s = duration_s(meta, times)
        self._frames_with_part = np.zeros(3, np.int64)
        self._count = self._score_millionths = 0
        self._sketch_frame = meta.kept_frames[len(meta.kept_frames) // 2] if meta.kept_frames else 1
        self._people = np.zeros(CROWD + 1, np.int64)
        self._scores = np.zeros((3, SCORE_BINS), np.int64)
        self._frames_with_a_hand = self._most_people = 0
        self._sketch, self._sketch_distance = "", np.inf
        self._sketch_rows = slice(0)  # among all of the video's people

    def add(self, frames: PoseFrames) -> None:
        counts = np.diff(frames.person_offsets)
        self._people += np.bincount(np.minimum(counts, CROWD), minlength=CROWD + 1)
        if not len(frames.people):
            return
        scores = np.clip(frames.people.scores, 0, 1)
        means = np.stack([scores[:, part].mean(axis=1) for part in (BODY, FACE, LEFT_HAND, RIGHT_HAND)])
        bins = np.minimum(means * SCORE_BINS, SCORE_BINS - 1).astype(np.intp)
        for row, values in enumerate((bins[0], bins[1], bins[2:].ravel())):
            self._scores[row] += np.bincount(values, minlength=SCORE_BINS)
        in_frame = np.logical_or.reduceat(
            means[1:] > CONFIDENT, frames.person_offsets[:-1][counts > 0], axis=1
        )
        self._frames_with_part += in_frame.sum(axis=1)
        self._frames_with_a_hand += int(in_frame[1:].any(axis=0).sum())
        rows_before = self._count
        self._count += len(scores)
        self._score_millionths += int((scores.mean(axis=1) * 1e6).astype(np.int64).sum())
        self._most_people = max(self._most_people, int(counts.max()))

        distances = np.where(counts > 0, np.abs(frames.frame_index - self._meta.total_frames / 2), np.inf)
        nearest = int(distances.argmin())
        if distances[nearest] < self._sketch_distance:
            first = frames.person_offsets[nearest]
            stop = first + min(counts[nearest], _SKETCH_PEOPLE)
            self._sketch = self._draw(select(frames.people, slice(first, stop)))
            self._sketch_rows = slice(rows_before + first, rows_before + stop)
            self._sketch_distance, self._sketch_frame = distances[nearest], int(frames.frame_index[nearest])

    def _draw(self, people: People) -> str:
        points = people.keypoints[:, SKETCH_POINTS] / (self._meta.width, self._meta.height)
        seen = (people.scores[:, SKETCH_POINTS] > CONFIDENT) & ((points >= 0) & (points <= 1)).all(axis=-1)
        levels = np.where(seen[..., None], np.round(points * (SKETCH_UNSEEN - 1)), SKETCH_UNSEEN)
        return base64.b64encode(levels.astype(np.uint8).tobytes()).decode()

    def summary(self, links: Links) -> Quality:
        meta, (body, face, hands) = self._meta, self._scores.tolist()
        return Quality(
            duration_s=round(self._duration_s, 3),
            aspect=round(meta.width * meta.pixel_ratio / meta.height, 3),
            people=self._people.tolist(),
            body=body,
            face=face,
            hands=hands,
            frames_with_a_hand=self._frames_with_a_hand,
            extra_tracks=max(0, len(np.unique(links.track_id)) - self._most_people),
            sketch=self._sketch,
            sketch_frame=self._sketch_frame,
            most_people=self._most_people,
            frames_with_part=self._frames_with_part.tolist(),
            confidence=round(self._score_millionths / 1e6 / max(self._count, 1), 4),
            cuts=0 if links.cuts is None else len(links.cuts),
            sketch_tracks=links.track_id[self._sketch_rows].clip(0).tolist(),
        )


def measure(poses: Poses) -> Quality:
    meter = QualityMeter(poses.meta, poses.stored_times)
    meter.add(frames_of(poses))
    return meter.summary(Links(poses.track_id, poses.stored_cuts))

"""What only the whole video tells: its cuts, and each person's track."""

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.formats.frames import Links, PoseFrames
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.linking.identities import identify
from rayjobs.dataset.linking.pieces import Sightings
from rayjobs.dataset.linking.signatures import layouts_of
from rayjobs.dataset.tracks import Tracker
from rayjobs.pose.cuts import CutFinder


class Linker:
    """Give it a video's frames in order, in runs of any length.

    It holds about 100 bytes for each person in each frame, which is 6% of the result. Frames without
    thumbnails, as in a segment that an earlier release left, make a result without cuts.
    """

    def __init__(self, meta: Meta, uses_looks: bool = True) -> None:
        self._meta = meta
        self._uses_looks = uses_looks
        self._tracker = Tracker(meta.fps, meta.frame_stride)
        self._cut_finder: CutFinder | None = CutFinder(meta.fps / meta.frame_stride)
        self._tracks: list[NDArray[np.int32]] = []
        self._sightings: list[Sightings] = []

    def add(self, frames: PoseFrames) -> None:
        if not len(frames):
            return
        self._tracks.append(self._tracker.link(frames))
        if frames.thumbnails is None or frames.signatures is None:
            self._cut_finder = None
        elif self._cut_finder:
            self._cut_finder.add(frames.thumbnails)
            if self._uses_looks:
                counts = np.diff(frames.person_offsets)
                layouts = layouts_of(frames.thumbnails).repeat(counts, axis=0)
                numbers = frames.frame_index.repeat(counts)
                # Copies, since a view would keep its whole segment in memory.
                boxes, signatures = frames.people.boxes.copy(), frames.signatures.copy()
                self._sightings.append(Sightings(numbers, boxes, signatures, layouts, self._tracks[-1]))

    def finish(self) -> Links:
        if self._cut_finder is None:
            return Links(np.concatenate(self._tracks), None)
        found = self._cut_finder.finish()
        stride = self._meta.frame_stride
        cuts = 1 + stride * np.array([cut.position for cut in found], np.int32)
        ends = [(cut.transition.start, cut.transition.stop) for cut in found if cut.transition]
        transitions = 1 + stride * np.array(ends, np.int32).reshape(-1, 2)
        if not self._uses_looks:
            return Links(np.concatenate(self._tracks), cuts, transitions)
        seen = Sightings(*map(np.concatenate, zip(*self._sightings, strict=True)))
        return Links(identify(seen, cuts, self._meta), cuts, transitions)

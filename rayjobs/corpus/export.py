"""Converting a dataset into another folder, video by video, and resuming where the last run stopped."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from rayjobs.corpus.spread import each_video, marker_stamp
from rayjobs.corpus.tool_formats import write_openpose, write_pose
from rayjobs.dataset import layout
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.formats.frames import PoseFrames, select
from rayjobs.dataset.layout import Target
from rayjobs.dataset.loading import describe, read_checked
from rayjobs.dataset.poses import Poses, frames_of, poses_of
from rayjobs.dataset.results import write_result
from rayjobs.errors import UsageError
from rayjobs.files import TEMPORARY_SUFFIX

LOG = ".rayjobs-export"
"""JSON lines in the output folder: what is being exported, then each video that is done."""
LOG_VERSION = 1


@dataclass(frozen=True)
class Export:
    dataset: Path  # both resolved
    out: Path
    target: Target
    main_person: bool

    def check(self) -> None:
        """Refuse an export that cannot work, or that could overwrite results."""
        if self.target == Target.POSE and not find_spec("pose_format"):
            raise UsageError("--to pose needs the pose-format library: pip install 'rayjobs[pose]'")
        if self.out == self.dataset:
            raise UsageError(f"{self.out}: --out must be a new folder, not the dataset itself")
        if self.out.exists() and not self.out.is_dir():
            raise UsageError(f"{self.out}: not a folder")
        head = next(iter(self._log()), {})
        is_ours = (head.get("dataset"), head.get("to")) == (str(self.dataset), self.target)
        if not is_ours and next(layout.completed_ids(self.out), None):
            raise UsageError(f"{self.out}: already holds other results; give --out a new folder")

    def due(self, video_ids: Sequence[str]) -> list[str]:
        """Those that no earlier try at this same export has written since they last changed."""
        log = self._log()
        done = {line.get("video"): line.get("stamp") for line in log[1:]} if log[:1] == [self._head()] else {}
        return [
            video_id
            for video_id in video_ids
            if video_id not in done
            or done[video_id] != marker_stamp(self.dataset, video_id)
            or not self._exists(video_id)
        ]

    def run(self, video_ids: Sequence[str], *, on_ray: bool) -> Iterator[tuple[str, str]]:
        """Export these, and yield the id and the problem of each one that cannot be."""
        self.out.mkdir(parents=True, exist_ok=True)
        resumes = self._log()[:1] == [self._head()]
        for leftover in list(self.out.glob(f".*{TEMPORARY_SUFFIX}")) if resumes else ():
            leftover.unlink(missing_ok=True)
        with (self.out / LOG).open("a" if resumes else "w", buffering=1) as log:
            # On resuming, the empty line ends any that a kill has torn.
            log.write("\n" if resumes else json.dumps(self._head()) + "\n")
            for video_id, (stamp, problem) in each_video(
                self._one, video_ids, on_ray=on_ray, verb="exported"
            ):
                if problem:
                    yield video_id, problem
                else:
                    log.write(json.dumps({"video": video_id, "stamp": stamp}) + "\n")

    def _one(self, video_id: str) -> tuple[int | None, str | None]:
        stamp = marker_stamp(self.dataset, video_id)
        try:
            poses = read_checked(self.dataset, video_id)
        except BadResult as error:
            return stamp, describe(error)
        if self.main_person:
            poses = _main_person(poses)
        if self.target == Target.POSE:
            write_pose(poses, self._path(video_id))
        elif self.target == Target.OPENPOSE:
            write_openpose(poses, self._path(video_id))
        else:
            meta, format = replace(poses.meta, video_id=video_id), layout.Format(self.target)
            write_result(self.out, meta, [frames_of(poses)], format, link=lambda _: poses.track_id)
        return stamp, None

    def _path(self, video_id: str) -> Path:
        return self.out / (f"{video_id}.pose" if self.target == Target.POSE else video_id)

    def _exists(self, video_id: str) -> bool:
        if self.target in (Target.POSE, Target.OPENPOSE):
            return self._path(video_id).exists()
        return layout.is_complete(self.out, video_id)

    def _head(self) -> dict[str, object]:
        what = {"dataset": str(self.dataset), "to": self.target, "main_person": self.main_person}
        return {"version": LOG_VERSION, **what}

    def _log(self) -> list[dict[str, object]]:
        path, records = self.out / LOG, []
        for line in path.read_bytes().splitlines() if path.exists() else ():
            try:
                records.append(dict(json.loads(line)))
            except (ValueError, TypeError):
                continue
        return records


def _main_person(poses: Poses) -> Poses:
    rows = np.flatnonzero(np.isin(poses.track_id, poses.tracks[:1]))
    offsets = np.searchsorted(rows, poses.person_offsets).astype(np.int64)
    frames = PoseFrames(poses.frame_index, offsets, select(frames_of(poses).people, rows))
    return poses_of(poses.meta, frames, poses.track_id[rows])

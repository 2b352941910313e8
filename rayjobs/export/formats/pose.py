"""The .pose files of the pose-format library."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.poses import Poses, frame_of_row
from rayjobs.errors import UsageError
from rayjobs.export.writer import Writer
from rayjobs.people import POINT_COUNT
from rayjobs.storage.writing import new_file


class PoseWriter(Writer):
    suffix = ".pose"

    def check(self) -> None:
        if not find_spec("pose_format"):
            raise UsageError("--to pose needs the pose-format library: pip install 'rayjobs[pose]'")

    def write(self, poses: Poses, path: Path) -> None:
        from pose_format import Pose
        from pose_format.numpy import NumPyPoseBody
        from pose_format.pose_header import VERSION, PoseHeader, PoseHeaderDimensions
        from pose_format.utils.cocowholebody133_header import cocowholebody_components

        frames = frame_of_row(poses)
        slot_of_row = _slots(poses, frames)
        # The library's reader needs a person's room even where there is nobody.
        shape = len(poses), int(slot_of_row.max(initial=0)) + 1, POINT_COUNT
        points, confidence = np.zeros((*shape, 2), np.float32), np.zeros(shape, np.float32)
        points[frames, slot_of_row] = poses.keypoints
        confidence[frames, slot_of_row] = np.maximum(poses.scores, 0)

        meta = poses.meta
        header = PoseHeader(
            VERSION, PoseHeaderDimensions(meta.width, meta.height), cocowholebody_components()
        )
        with new_file(path) as file:
            Pose(header, NumPyPoseBody(meta.fps / meta.frame_stride, points, confidence)).write(file)


def _slots(poses: Poses, frames: NDArray[np.intp]) -> NDArray[np.intp]:
    """The format has a fixed number of people. A track keeps one slot, the dominant track the first.

    Tracks that never meet share a slot, or a video with many cuts would be nearly all zeros.
    """
    slot_of_row = np.zeros(len(frames), np.intp)
    taken: list[NDArray[np.bool_]] = []
    for track in poses.tracks:
        rows = np.flatnonzero(poses.track_id == track)
        span = slice(frames[rows[0]], frames[rows[-1]] + 1)
        slot = next((slot for slot, used in enumerate(taken) if not used[span].any()), len(taken))
        if slot == len(taken):
            taken.append(np.zeros(len(poses), bool))
        taken[slot][span], slot_of_row[rows] = True, slot
    return slot_of_row


WRITER = PoseWriter()

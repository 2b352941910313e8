"""Other tools' formats: .pose files, and OpenPose JSON as ControlNet's tools read it."""

import errno
import fnmatch
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.formats.payloads import openpose_body
from rayjobs.dataset.poses import Frame, Poses
from rayjobs.people import CONFIDENT, FACE, LEFT_HAND, NAMES, POINT_COUNT, RIGHT_HAND, Floats
from rayjobs.storage.reading import exists_now, is_folder, names_in
from rayjobs.storage.writing import (
    atomic_writer,
    make_folder,
    new_file,
    publish,
    remove,
    remove_if_empty,
    rename,
    sync,
    temporary_name,
)


def write_pose(poses: Poses, path: Path) -> None:
    from pose_format import Pose
    from pose_format.numpy import NumPyPoseBody
    from pose_format.pose_header import VERSION, PoseHeader, PoseHeaderDimensions
    from pose_format.utils.cocowholebody133_header import cocowholebody_components

    frame_of_row = np.repeat(np.arange(len(poses)), np.diff(poses.person_offsets))
    slot_of_row = _slots(poses, frame_of_row)
    # The library's reader needs a person's room even where there is nobody.
    shape = len(poses), int(slot_of_row.max(initial=0)) + 1, POINT_COUNT
    points, confidence = np.zeros((*shape, 2), np.float32), np.zeros(shape, np.float32)
    points[frame_of_row, slot_of_row] = poses.keypoints
    confidence[frame_of_row, slot_of_row] = np.maximum(poses.scores, 0)

    meta = poses.meta
    header = PoseHeader(VERSION, PoseHeaderDimensions(meta.width, meta.height), cocowholebody_components())
    with atomic_writer(path) as file:
        Pose(header, NumPyPoseBody(meta.fps / meta.frame_stride, points, confidence)).write(file)


def _slots(poses: Poses, frame_of_row: NDArray[np.intp]) -> NDArray[np.intp]:
    """The format has a fixed number of people. A track keeps one slot, the dominant track the first.

    Tracks that never meet share a slot, or a video with many cuts would be nearly all zeros.
    """
    slot_of_row = np.zeros(len(frame_of_row), np.intp)
    taken: list[NDArray[np.bool_]] = []
    for track in poses.tracks:
        rows = np.flatnonzero(poses.track_id == track)
        span = slice(frame_of_row[rows[0]], frame_of_row[rows[-1]] + 1)
        slot = next((slot for slot, frames in enumerate(taken) if not frames[span].any()), len(taken))
        if slot == len(taken):
            taken.append(np.zeros(len(poses), bool))
        taken[slot][span], slot_of_row[rows] = True, slot
    return slot_of_row


SUFFIX = "_keypoints.json"
_OPENPOSE_VERSION = 1.3
# OpenPose's face ends with the two pupils.
_FACE_WITH_PUPILS = np.r_[FACE, NAMES.index("right_eye"), NAMES.index("left_eye")]


def write_openpose(poses: Poses, folder: Path) -> None:
    """An old folder is hidden while its files are replaced, and then moved back: it may hold the user's."""
    new = temporary_name(folder)
    make_folder(new)
    canvas = {"canvas_width": poses.meta.width, "canvas_height": poses.meta.height}
    for frame in poses:
        document = {"version": _OPENPOSE_VERSION, "people": _people(frame), **canvas}
        with new_file(new / f"{frame.index:08d}{SUFFIX}") as file:
            file.write(json.dumps(document, separators=(",", ":")).encode())
    stage = _emptied(folder)
    if stage:
        for name in names_in(new):
            rename(new / name, stage / name)
        remove_if_empty(new)
    sync(stage or new)
    publish(stage or new, folder)


def remove_openpose(folder: Path) -> None:
    if stage := _emptied(folder):
        publish(stage, folder)
        remove_if_empty(folder)


def _emptied(folder: Path) -> Path | None:
    """Hide the folder, if there is one, and remove our files from it. Gives its hidden name."""
    stage = folder.with_name(f".{hashlib.sha256(os.fsencode(folder.name)).hexdigest()[:16]}.unfinished")
    if not exists_now(stage):  # as an interrupted export leaves it
        if not exists_now(folder):
            return None
        if not is_folder(folder):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(folder))
        rename(folder, stage)
    for name in fnmatch.filter(names_in(stage), f"{'[0-9]' * 8}{SUFFIX}"):
        remove(stage / name)
    return stage


def _people(frame: Frame) -> list[dict[str, Any]]:
    points = {"face": _FACE_WITH_PUPILS, "hand_left": LEFT_HAND, "hand_right": RIGHT_HAND}
    parts = {
        "pose": _triples(*openpose_body(frame)),
        **{name: _triples(frame.keypoints[:, at], frame.scores[:, at]) for name, at in points.items()},
    }
    return [
        {"person_id": [track], **{f"{name}_keypoints_2d": values[row] for name, values in parts.items()}}
        for row, track in enumerate(frame.track_id.tolist())
    ]


def _triples(keypoints: Floats, scores: Floats) -> list[list[float]]:
    """Each person's x, y, c, x, y, c... ControlNet drops a point whose c is below 1, so c is 1 or 0."""
    seen = (scores > CONFIDENT)[..., None]
    triples = np.concatenate([np.where(seen, keypoints.astype(np.float64).round(3), 0), seen], axis=-1)
    return [person.ravel().tolist() for person in triples]

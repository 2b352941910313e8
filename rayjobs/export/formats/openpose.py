"""OpenPose JSON as ControlNet's tools read it: a folder a video, and a file a frame."""

import errno
import fnmatch
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from rayjobs.dataset.formats.payloads import openpose_body
from rayjobs.dataset.poses import Frame, Poses
from rayjobs.export.writer import Writer
from rayjobs.people import CONFIDENT, FACE, LEFT_HAND, NAMES, RIGHT_HAND, Floats
from rayjobs.storage.reading import exists_now, is_folder, names_in
from rayjobs.storage.writing import (
    make_folder,
    new_file,
    publish,
    remove,
    remove_if_empty,
    rename,
    sync,
)

SUFFIX = "_keypoints.json"
_OPENPOSE_VERSION = 1.3
# OpenPose's face ends with the two pupils.
_FACE_WITH_PUPILS = np.r_[FACE, NAMES.index("right_eye"), NAMES.index("left_eye")]


class OpenPoseWriter(Writer):
    def write(self, poses: Poses, path: Path) -> None:
        make_folder(path)
        canvas = {"canvas_width": poses.meta.width, "canvas_height": poses.meta.height}
        for frame in poses:
            document = {"version": _OPENPOSE_VERSION, "people": _people(frame), **canvas}
            with new_file(path / f"{frame.index:08d}{SUFFIX}") as file:
                file.write(json.dumps(document, separators=(",", ":")).encode())

    def publish(self, finished: Path, place: Path) -> None:
        """An old folder may hold the user's files too, so it is hidden, refilled and moved back."""
        old = _emptied(place)
        if old:
            for name in names_in(finished):
                rename(finished / name, old / name)
        sync(old or finished)
        publish(old or finished, place)

    def remove(self, place: Path) -> None:
        if old := _emptied(place):
            publish(old, place)
            remove_if_empty(place)


def _emptied(folder: Path) -> Path | None:
    """Hide the folder, if there is one, and remove our files from it. Returns its hidden name."""
    hidden = folder.with_name(f".{hashlib.sha256(os.fsencode(folder.name)).hexdigest()[:16]}.unfinished")
    if not exists_now(hidden):  # as an interrupted export leaves it
        if not exists_now(folder):
            return None
        if not is_folder(folder):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(folder))
        rename(folder, hidden)
    for name in fnmatch.filter(names_in(hidden), f"{'[0-9]' * 8}{SUFFIX}"):
        remove(hidden / name)
    return hidden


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


WRITER = OpenPoseWriter()

"""OpenPose JSON, one file a frame, as ControlNet's tools read it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from rayjobs.dataset.payloads import openpose_body
from rayjobs.dataset.poses import Frame, Poses
from rayjobs.people import Floats
from rayjobs.skeleton import CONFIDENT, FACE, LEFT_HAND, NAMES, RIGHT_HAND

SUFFIX = "_keypoints.json"
_OPENPOSE_VERSION = 1.3
# OpenPose's face ends with the two pupils.
_FACE_WITH_PUPILS = np.r_[FACE, NAMES.index("right_eye"), NAMES.index("left_eye")]


def write_openpose(poses: Poses, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for stale in list(folder.glob(f"{'[0-9]' * 8}{SUFFIX}")):
        stale.unlink()
    canvas = {"canvas_width": poses.meta.width, "canvas_height": poses.meta.height}
    for frame in poses:
        document = {"version": _OPENPOSE_VERSION, "people": _people(frame), **canvas}
        (folder / f"{frame.index:08d}{SUFFIX}").write_text(json.dumps(document, separators=(",", ":")))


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

"""The video of the face that Wan-Animate takes beside its drawing, cut from the source."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from rayjobs.corpus.alignment import SEVERAL_PEOPLE, shows_several_people
from rayjobs.corpus.framing import Boxes, crop_boxes
from rayjobs.corpus.render import Look, encoding_of, source_pictures
from rayjobs.corpus.samples.person import only, rows_of
from rayjobs.corpus.source_videos import GONE, origin_of, true_source
from rayjobs.corpus.track_cleaning import cleaned, cut_positions
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.loading import part_of
from rayjobs.dataset.poses import Poses
from rayjobs.errors import RayjobsError, VideoError
from rayjobs.video.cropping import cut
from rayjobs.video.reader import Image

STYLE = "wan"
SIZE = (512, 512)
TAG = ".face"
"""Between the drawing's name and its suffix."""


class NoFaceVideo(RayjobsError):
    """Why a result has none. Its drawing is good without it."""


def source_of(result_file: Path, meta: Meta, dataset: Path, named: Path | None) -> Path:
    """Raises NoFaceVideo unless it is the result's own. Without a digest, the user must name it."""
    origin = origin_of(result_file)
    if origin is None and named is None:
        raise NoFaceVideo("the result does not record which file it was made from; name it with --source")
    try:
        return true_source(meta, origin, dataset, named)
    except VideoError as error:
        raise NoFaceVideo(error.cause + "; name it with --source" * (error.cause == GONE)) from None


def face_frames(poses: Poses, source: Path, look: Look) -> Iterator[Image]:
    """One for each frame of the drawing. Raises NoFaceVideo if there is no face, or no telling whose."""
    if shows_several_people(poses):
        raise NoFaceVideo(SEVERAL_PEOPLE)
    boxes = _face_boxes(cleaned(poses, look.cleaning))
    if not boxes.any():
        raise NoFaceVideo("no face was found")
    pictures = source_pictures(poses, source)
    return (cut(picture, box, SIZE) for picture, box in zip(pictures, boxes.tolist(), strict=True))


def face_encoding(poses: Poses, look: Look) -> dict[str, Any]:
    return encoding_of(poses, Look(STYLE, SIZE, look.lossless))


def _face_boxes(poses: Poses) -> Boxes:
    """Of each shot's largest person. Zeros where they are absent, so that nobody else shows in their box."""
    shots = []
    for first, stop in pairwise([0, *cut_positions(poses), len(poses)]):
        shot = part_of(poses, range(first, stop))
        person = only(shot, rows_of(shot, "largest"))
        boxes = crop_boxes("face", person.track(), SIZE, poses.meta)
        boxes[np.diff(person.person_offsets) == 0] = 0
        shots.append(boxes)
    return np.concatenate(shots)

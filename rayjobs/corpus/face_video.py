"""The video of the face that Wan-Animate takes beside its drawing, cut from the source."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from rayjobs.archives.members import size_and_time
from rayjobs.corpus.alignment import SEVERAL_PEOPLE, shows_several_people
from rayjobs.corpus.framing import Boxes, crop_boxes
from rayjobs.corpus.render import Look, encoding_of, possible_sources, source_pictures, videos_in
from rayjobs.corpus.samples.person import only, rows_of
from rayjobs.corpus.track_cleaning import cleaned, cut_positions
from rayjobs.dataset.formats.archive import read_note
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.loading import part_of
from rayjobs.dataset.origin import ORIGIN_KEY, Origin
from rayjobs.dataset.poses import Poses
from rayjobs.errors import RayjobsError
from rayjobs.storage.caches import refresh_from_root
from rayjobs.video.cropping import cut
from rayjobs.video.reader import Image, probe

STYLE = "wan"
SIZE = (512, 512)
TAG = ".face"
"""Between the drawing's name and its suffix."""


class NoFaceVideo(RayjobsError):
    """Why a result has none. Its drawing is good without it."""


def true_source(result_file: Path, meta: Meta, dataset: Path, named: Path | None) -> Path:
    """The very video that the poses were made from. `named` is a file or a folder to try first.

    Raises NoFaceVideo rather than give another one, from which the crops would be of something else.
    """
    origin = Origin.parse(read_note(result_file).get(ORIGIN_KEY))
    if origin is None:
        return _vouched_source(meta, named)
    if meta.source:
        refresh_from_root(meta.source)
    found = [*_named_videos(meta, named), *possible_sources(meta, dataset)]
    for path in found:
        if origin.is_file(str(path), *size_and_time(str(path))):
            return path
    if found:
        raise NoFaceVideo("the source has changed since its poses were extracted, or is another video")
    raise NoFaceVideo("the source is no longer where it was extracted; name it with --source")


def _vouched_source(meta: Meta, named: Path | None) -> Path:
    """For a result that has no digest of its source, only the user's word will do."""
    if named is None:
        raise NoFaceVideo("the result does not record which file it was made from; name it with --source")
    offered = _named_videos(meta, named)
    if not offered:
        raise NoFaceVideo("the folder of --source does not hold the source")
    info = probe(offered[0])
    if (info.width, info.height) != (meta.width, meta.height):
        raise NoFaceVideo("the source has another size than the video that the poses were extracted from")
    return offered[0]


def _named_videos(meta: Meta, named: Path | None) -> list[Path]:
    if named is None:
        return []
    return videos_in(named, meta) if named.is_dir() else [named]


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

"""A clip's figures that need its pictures: which few frames to look at, and what they show."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np

from rayjobs.corpus.framing import crop_boxes
from rayjobs.corpus.source_videos import true_source
from rayjobs.corpus.stats import Stats
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.origin import Origin
from rayjobs.dataset.poses import Poses, frame_of_row
from rayjobs.dataset.source import source_video
from rayjobs.errors import VideoError
from rayjobs.people import CONFIDENT, PARTS
from rayjobs.video.cropping import SHARPNESS_SIZE, cut, sharpness
from rayjobs.video.pictures import Converter, Image
from rayjobs.video.reader import Video, probe

COLUMNS = ("brightness", "face_sharpness", "hand_sharpness")

_COLUMN_OF_PART = {"face": "face_sharpness", "left_hand": "hand_sharpness", "right_hand": "hand_sharpness"}
_FRAMES_A_CLIP = 5


class Look(NamedTuple):
    """A frame to look at."""

    number: int  # in its result
    boxes: dict[str, list[float]]  # of the parts that are seen in it


class Probe(NamedTuple):
    """What to look at for one clip."""

    meta: Meta  # of its result
    origin: Origin | None
    looks: list[Look]


def looks_at(poses: Poses, track: int) -> list[Look]:
    """A few frames, evenly spread, and one more for each part that is seen only in others."""
    pose = poses.track(track)
    present = frame_of_row(poses)[poses.track_id == track]
    middles = (2 * np.arange(_FRAMES_A_CLIP) + 1) * len(present) // (2 * _FRAMES_A_CLIP)
    chosen = set(present[middles].tolist())
    is_seen = {part: pose[:, PARTS[part], 2].mean(axis=1) > CONFIDENT for part in _COLUMN_OF_PART}
    for frames in map(np.flatnonzero, is_seen.values()):
        if len(frames) and chosen.isdisjoint(frames.tolist()):
            chosen.add(int(frames[len(frames) // 2]))

    boxes = {part: crop_boxes(part, pose, SHARPNESS_SIZE, poses.meta) for part in _COLUMN_OF_PART}
    looks = []
    for frame in sorted(chosen):
        seen = {part: boxes[part][frame].tolist() for part in boxes if is_seen[part][frame]}
        looks.append(Look(int(poses.frame_index[frame]), seen))
    return looks


def figures_of(dataset: Path, probes: Sequence[Probe]) -> list[Stats]:
    """COLUMNS for each of some clips, which have one source and one rate. Raises VideoError."""
    meta = probes[0].meta
    source = true_source(meta, probes[0].origin, dataset)
    video = source_video(replace(meta, clip=None), source)

    wanted: dict[int, list[tuple[int, Look]]] = defaultdict(list)  # by the whole video's frame number
    for place, one in enumerate(probes):
        skipped = video.timeline.frames_before(one.meta.clip.start_s) if one.meta.clip else 0
        for look in one.looks:
            wanted[skipped + look.number].append((place, look))

    values: list[dict[str, list[float]]] = [defaultdict(list) for _ in probes]
    for number, image in _pictures(video, sorted(wanted)):
        brightness = float(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).mean())
        for place, look in wanted.pop(number):
            values[place]["brightness"].append(brightness)
            for part, box in look.boxes.items():
                if inside := _moved_inside(box, meta):
                    values[place][_COLUMN_OF_PART[part]].append(sharpness(cut(image, inside, SHARPNESS_SIZE)))
    if wanted:
        raise VideoError(source, "its video ends before the poses do")
    return [{column: round(median(one[column] or [0.0]), 1) for column in COLUMNS} for one in values]


def _pictures(video: Video, numbers: list[int]) -> Iterator[tuple[int, Image]]:
    """It seeks only where a keyframe lies before the next number, so nothing is decoded twice."""
    info = probe(video.path)
    keyframes = numbers if info.images else video.timeline.cut_points(info.keyframes_s, 1)
    convert = Converter(video.geometry)
    for _, group in groupby(numbers, lambda number: bisect_right(keyframes, number)):
        run = set(group)
        with closing(video.select(min(run), max(run) + 1)) as frames:
            for frame, filled in frames:
                for number in run.intersection(filled):
                    yield number, convert(frame)


def _moved_inside(box: list[float], meta: Meta) -> list[float] | None:
    """A black border would pass for a sharp edge. None if the box's centre is not in the picture."""
    left, top, width, height = box
    if not (width and 0 <= left + width / 2 < meta.width and 0 <= top + height / 2 < meta.height):
        return None
    last_x, last_y = meta.width - 1, meta.height - 1
    scale = min(1, last_x / width, last_y / height)
    width *= scale
    height *= scale
    return [min(max(left, 0), last_x - width), min(max(top, 0), last_y - height), width, height]

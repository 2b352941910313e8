"""A SignVerse frame: a dict of small arrays, with OpenPose's body and coordinates from 0 to 1."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.dataset.formats.pickles import Payload
from rayjobs.people import (
    CONFIDENT,
    FACE,
    LEFT_HAND,
    LEFT_SHOULDER,
    LEFT_WRIST,
    OPENPOSE_FROM_COCO,
    OPENPOSE_NECK,
    POINT_COUNT,
    RIGHT_HAND,
    RIGHT_SHOULDER,
    RIGHT_WRIST,
    Floats,
    People,
)

BODY_POINTS = len(OPENPOSE_FROM_COCO) + 1
_SIZES = {"body": BODY_POINTS, "face": 68, "left_hand": 21, "right_hand": 21}
_UNCHANGED_PARTS = {"face": FACE, "left_hand": LEFT_HAND, "right_hand": RIGHT_HAND}
_JOINTS = np.delete(np.arange(BODY_POINTS), OPENPOSE_NECK)
_PLAINLY_NEARER = 0.25


def openpose_body(people: People) -> tuple[Floats, Floats]:
    """Points (P, 18, 2) and scores (P, 18). The neck scores what the weaker shoulder does."""
    shoulders, order = [LEFT_SHOULDER, RIGHT_SHOULDER], list(OPENPOSE_FROM_COCO)
    neck, neck_score = people.keypoints[:, shoulders].mean(axis=1), people.scores[:, shoulders].min(axis=1)
    return (
        np.insert(people.keypoints[:, order], OPENPOSE_NECK, neck, axis=1),
        np.insert(people.scores[:, order], OPENPOSE_NECK, neck_score, axis=1),
    )


@lru_cache(maxsize=4096)
def _key(person: int, part: str, kind: str) -> str:
    return f"person_{person:03d}_{part}_{kind}"


def to_payloads(frames: PoseFrames, width: int, height: int) -> Iterator[Payload]:
    people, size = frames.people, np.array([width, height], np.float32)
    body, body_scores = openpose_body(people)
    # Readers count on these "scores" being each seen joint's place among the frame's joints, else -1.
    place = np.arange(len(people)) - np.repeat(frames.person_offsets[:-1], np.diff(frames.person_offsets))
    joints = np.where(body_scores > CONFIDENT, BODY_POINTS * place[:, None] + np.arange(BODY_POINTS), -1)
    parts = {
        "body": (body / size, joints.astype(np.float32)),
        **{
            name: (people.keypoints[:, at] / size, people.scores[:, at])
            for name, at in _UNCHANGED_PARTS.items()
        },
    }
    for first, stop in zip(frames.person_offsets, frames.person_offsets[1:], strict=False):
        counts = {"num_persons": stop - first, "frame_width": width, "frame_height": height}
        payload: dict[str, NDArray[Any]] = {name: np.array(count, np.int32) for name, count in counts.items()}
        for person, row in enumerate(range(first, stop)):
            for part, (points, scores) in parts.items():
                payload[_key(person, part, "keypoints")] = points[row]
                payload[_key(person, part, "scores")] = scores[row]
        yield payload


def from_payloads(
    indices: NDArray[np.int32],
    payloads: Sequence[Payload],
    width: int,
    height: int,
    mixed_hands: Sequence[bool],
) -> PoseFrames:
    """`mixed_hands` says which payloads the old pipeline wrote. Raises ValueError on a malformed one."""
    counts = [_person_count(payload) for payload in payloads]
    rows = [
        (payload, person) for payload, count in zip(payloads, counts, strict=True) for person in range(count)
    ]
    keypoints = np.zeros((len(rows), POINT_COUNT, 2), np.float32)
    scores = np.zeros((len(rows), POINT_COUNT), np.float32)
    keypoints[:, OPENPOSE_FROM_COCO] = _gather(rows, "body", "keypoints")[:, _JOINTS]
    joints = _gather(rows, "body", "scores")[:, _JOINTS]
    scores[:, OPENPOSE_FROM_COCO] = np.where(np.isfinite(joints), joints >= 0, joints)
    for part, at in _UNCHANGED_PARTS.items():
        keypoints[:, at], scores[:, at] = _gather(rows, part, "keypoints"), _gather(rows, part, "scores")

    offsets = np.cumsum([0, *counts], dtype=np.int64)
    if max(counts, default=0) > 1:
        _return_hands(keypoints, scores, offsets, mixed_hands)
    with np.errstate(over="ignore", invalid="ignore"):
        keypoints *= np.array([width, height], np.float32)
    people = People(keypoints, scores, _boxes_around(keypoints, scores), np.ones(len(rows), np.float32))
    return PoseFrames(indices, offsets, people)


def _person_count(payload: Payload) -> int:
    try:
        count = int(payload["num_persons"])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise ValueError("a frame has no 'num_persons'") from None
    if not 0 <= count <= len(payload) or _key(count, "body", "keypoints") in payload:
        raise ValueError("a frame's 'num_persons' is not the number of its people")
    return count


def _gather(rows: Sequence[tuple[Payload, int]], part: str, kind: str) -> Floats:
    shape = (_SIZES[part], 2) if kind == "keypoints" else (_SIZES[part],)
    try:
        arrays = [payload[_key(person, part, kind)] for payload, person in rows]
    except KeyError as error:
        raise ValueError(f"a frame has no {error}") from None
    if any(not isinstance(array, np.ndarray) or array.shape != shape for array in arrays):
        raise ValueError(f"a frame's {part} {kind} are not of shape {shape}")
    return np.array(arrays, np.float32).reshape(len(rows), *shape)


def _return_hands(
    keypoints: Floats, scores: Floats, offsets: NDArray[np.int64], mixed: Sequence[bool]
) -> None:
    """The old pipeline fills the slots 0 left, 0 right, 1 left... with all left hands, then all right."""
    counts, rows = np.diff(offsets), np.arange(offsets[-1])
    first, count, is_mixed = (np.repeat(values, counts) for values in (offsets[:-1], counts, mixed))
    left_slots = np.where(is_mixed, first + rows, 2 * rows)
    right_slots = left_slots + np.where(is_mixed, count, 1)
    # A file of ours that was saved again, say to compress it, has lost its note. Its hands still tell.
    roots = keypoints[:, [LEFT_HAND.start, RIGHT_HAND.start]].astype(np.float64).reshape(-1, 2)
    wrists = keypoints[:, [LEFT_WRIST, RIGHT_WRIST]].reshape(-1, 2)
    fixed = np.stack([left_slots, right_slots], axis=1).ravel()
    moved = fixed != np.arange(len(fixed))
    with np.errstate(invalid="ignore"):
        as_stored, as_fixed = (np.abs(hands - wrists)[moved].sum() for hands in (roots, roots[fixed]))
    if as_stored < _PLAINLY_NEARER * as_fixed:
        return
    for array in (keypoints, scores):
        slots = np.stack([array[:, LEFT_HAND], array[:, RIGHT_HAND]], axis=1)
        slots = slots.reshape(-1, *slots.shape[2:])
        array[:, LEFT_HAND], array[:, RIGHT_HAND] = slots[left_slots], slots[right_slots]


def _boxes_around(keypoints: Floats, scores: Floats) -> Floats:
    """The format keeps no boxes, so bound the seen points, or failing those the body."""
    seen = scores > CONFIDENT
    seen[:, : len(OPENPOSE_FROM_COCO)] |= seen.sum(axis=1, keepdims=True) < 2
    x, y = keypoints[..., 0], keypoints[..., 1]
    lows = [np.where(seen, axis, np.inf).min(axis=1) for axis in (x, y)]
    highs = [np.where(seen, axis, -np.inf).max(axis=1) for axis in (x, y)]
    return np.stack(lows + highs, axis=1, dtype=np.float32)

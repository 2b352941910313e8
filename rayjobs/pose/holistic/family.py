"""The holistic model as the pipeline sees it: bodies, hands and faces, put together as the 133 points."""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np

from rayjobs.device import Array
from rayjobs.models.catalogue import Model
from rayjobs.people import CONFIDENT, FACE, LEFT_HAND, POINT_COUNT, RIGHT_HAND, People
from rayjobs.pose.family import Detections
from rayjobs.pose.holistic.bodies import (
    BODY_FROM_LANDMARKS,
    FACE_FROM_MESH,
    HEAD,
    MARGIN,
    Body,
    BodyNetwork,
    distinct,
)
from rayjobs.pose.holistic.crops import Crop, Points, Sighting, unit
from rayjobs.pose.holistic.faces import FaceNetwork
from rayjobs.pose.holistic.hands import LEFT, RIGHT, HandNetworks
from rayjobs.pose.holistic.search import Search
from rayjobs.pose.ops.operations import Size, size_of
from rayjobs.pose.options import PoseOptions
from rayjobs.pose.runtime.runtime import Runtime

# After a detection's box and score comes its crop.
_CENTRE, _UP, _COLUMNS = slice(5, 7), slice(7, 9), 9
# MediaPipe draws its line between seen and unseen at 0.5. This power moves that to ours.
_SCORE_POWER = math.log(CONFIDENT) / math.log(0.5)


class Holistic:
    def __init__(self, model: Model, runtime: Runtime, options: PoseOptions) -> None:
        files, half = model.files, options.precision == "fp16-all"
        self._bodies = BodyNetwork(runtime, files["body"], half)
        # Being tight means fewer looks. After the closest views, a second look at hands costs most.
        hand_looks = 1 if options.tight_detector else 2
        self._hands = HandNetworks(runtime, files["hand_crop"], files["hand"], half, hand_looks)
        self._faces = FaceNetwork(runtime, files["face"], half)
        self._search = Search(runtime, files["detector"], self._bodies, self._faces, options)
        # Fingers need more pixels than the detector does.
        self._long_side = max(1280 if options.decoder_scaling else 1920, 2 * options.detect_resolution)

    def working_size(self, source: Size) -> Size:
        scale = min(self._long_side / max(source), 1)
        return max(round(source[0] * scale), 1), max(round(source[1] * scale), 1)

    def detect(self, images: Sequence[Array]) -> list[Detections]:
        rows = ([_detection(body) for body in bodies] for bodies in self._search.find(images))
        return [np.array(found, np.float32).reshape(-1, _COLUMNS) for found in rows]

    def estimate(self, images: Sequence[Array], detections: Sequence[Detections]) -> list[People]:
        crops = [
            Crop(image, row[_CENTRE], row[_UP])
            for image, found in zip(images, detections, strict=True)
            for row in found.astype(np.float64)
        ]
        measured = iter(self._bodies.measure(crops))
        groups = [distinct(islice(measured, len(found))) for found in detections]
        bodies = [body for group in groups for body in group]
        people = map(_person, bodies, self._hands.measure(bodies), self._faces.measure(bodies))
        return [People.concatenate(list(islice(people, len(group)))) for group in groups]

    def outgrown(
        self, images: Sequence[Array], detections: Sequence[Detections], people: Sequence[People]
    ) -> list[bool]:
        # A crop that cuts a person off is corrected by the body network itself, unless it loses the person.
        return [len(found) < len(boxes) for found, boxes in zip(people, detections, strict=True)]


def _detection(body: Body) -> list[float]:
    """The box is the square about the hips, which stays put while the arms move."""
    crop = body.better_crop
    reach = crop.reach / MARGIN
    return [*(crop.centre - reach), *(crop.centre + reach), body.certainty, *crop.centre, *crop.up]


def _person(body: Body, hands: dict[int, Sighting], face: Sighting | None) -> People:
    keypoints, chances = np.zeros((POINT_COUNT, 2)), np.zeros(POINT_COUNT)
    places, landmarks = list(BODY_FROM_LANDMARKS), list(BODY_FROM_LANDMARKS.values())
    keypoints[places], chances[places] = body.points[landmarks], body.visibility[landmarks]
    for side, hand in hands.items():
        part = {LEFT: LEFT_HAND, RIGHT: RIGHT_HAND}[side]
        keypoints[part], chances[part] = hand.points, hand.presence
    if face:
        keypoints[FACE], chances[FACE] = face.points[FACE_FROM_MESH], face.presence
    scores = chances**_SCORE_POWER
    box = _box(body, keypoints[scores > CONFIDENT]).clip(0, size_of(body.crop.image)).ravel()
    box_score = max(body.certainty, CONFIDENT)
    return People(*(np.array([values], np.float32) for values in (keypoints, scores, box, box_score)))


def _box(body: Body, seen: Points) -> Points:
    """Two corners about the whole figure: joints lie inside the flesh, and the skull rises above the eyes."""
    head = body.points[HEAD].mean(axis=0)
    crown = head + unit(head - body.neck) * 0.15 * body.better_crop.reach
    outline = np.vstack([body.points, seen, crown])
    flesh = 0.04 * body.better_crop.reach
    return np.array([outline.min(axis=0) - flesh, outline.max(axis=0) + flesh])

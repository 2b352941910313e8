"""Each body's two hands."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rayjobs.people import Floats
from rayjobs.pose.holistic.bodies import FOREFINGERS, LITTLE_FINGERS, WRISTS, Body
from rayjobs.pose.holistic.crops import (
    Crop,
    CropNetwork,
    Sighting,
    landmark_findings,
    length,
    look_until_framed,
    unit,
)
from rayjobs.pose.ops.operations import size_of
from rayjobs.pose.runtime.findings import Findings
from rayjobs.pose.runtime.runtime import Runtime

LEFT, RIGHT = 0, 1
_MIN_WRIST_VISIBILITY = 0.1
_MIN_PRESENCE = 0.05
_PALM_AND_KNUCKLES = [0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18]
_WRIST, _MIDDLE_KNUCKLES = 0, [5, 9, 9, 13]


class HandNetworks:
    def __init__(self, runtime: Runtime, framing: Path, landmarks: Path, half: bool, looks: int) -> None:
        self._looks = looks
        self._framing = CropNetwork(runtime, framing, 256, half, _framing_findings)
        self._landmarks = CropNetwork(runtime, landmarks, 224, half, _findings)

    def measure(self, bodies: Sequence[Body]) -> list[dict[int, Sighting]]:
        """For each body, the hands that were found, under LEFT and RIGHT."""
        arms = [(i, side) for i, body in enumerate(bodies) for side in (LEFT, RIGHT) if _may_show(body, side)]
        crops = self._reframe([_rough_crop(bodies[index], side) for index, side in arms])
        sightings = look_until_framed(self._look, crops, self._looks, _needs_another_look)
        found: list[dict[int, Sighting]] = [{} for _ in bodies]
        for (index, side), hand in zip(arms, sightings, strict=True):
            if hand.presence > _MIN_PRESENCE and _is_attached(bodies[index], side, hand):
                found[index][side] = hand
        for body, hands in zip(bodies, found, strict=True):
            if len(hands) == 2 and _coincide(hands[LEFT], hands[RIGHT]):
                del hands[max(hands, key=lambda side: _gap(body, side, hands[side]))]
        return found

    def _reframe(self, crops: Sequence[Crop]) -> list[Crop]:
        better = []
        for crop, (points,) in zip(crops, self._framing.run(crops), strict=True):
            centre, below = crop.to_image(points.reshape(2, 2), self._framing.side_px)
            better.append(Crop(crop.image, centre, centre - below).raised(0.1))
        return better

    def _look(self, crops: Sequence[Crop]) -> list[Sighting]:
        hands = []
        for crop, (landmarks, presence) in zip(crops, self._landmarks.run(crops), strict=True):
            points = crop.to_image(landmarks.reshape(-1, 3)[:, :2], self._landmarks.side_px)
            upward = points[_MIDDLE_KNUCKLES].mean(axis=0) - points[_WRIST]
            better_crop = Crop.around(crop.image, points[_PALM_AND_KNUCKLES], upward, 2.0).raised(0.1)
            hands.append(Sighting(points, presence.item(), crop, better_crop))
        return hands


def _framing_findings(outputs: list[Floats]) -> Findings:
    return landmark_findings(np.ones(len(outputs[0])), outputs[0])


def _findings(outputs: list[Floats]) -> Findings:
    landmarks, presence = outputs
    return landmark_findings(presence, landmarks)


def _may_show(body: Body, side: int) -> bool:
    points = body.points[[WRISTS[side], FOREFINGERS[side], LITTLE_FINGERS[side]]]
    in_picture = ((points >= 0) & (points < size_of(body.crop.image))).all(axis=1).any()
    return bool(in_picture and body.visibility[WRISTS[side]] > _MIN_WRIST_VISIBILITY)


def _rough_crop(body: Body, side: int) -> Crop:
    knuckles = (2 * body.points[FOREFINGERS[side]] + body.points[LITTLE_FINGERS[side]]) / 3
    along = knuckles - body.points[WRISTS[side]]
    # A hand that points at the camera is short, but no smaller.
    reach = max(2.7 * length(along), 0.1 * body.better_crop.reach)
    return Crop(body.crop.image, knuckles, unit(along) * reach).raised(0.1)


def _needs_another_look(hand: Sighting) -> bool:
    is_good = hand.presence > 0.7 and hand.crop.misfit(hand.better_crop) < 0.6
    return not is_good and hand.presence > _MIN_PRESENCE


def _gap(body: Body, side: int, hand: Sighting) -> float:
    return length(hand.points[_WRIST] - body.points[WRISTS[side]])


def _is_attached(body: Body, side: int, hand: Sighting) -> bool:
    """A crop can also catch the other hand, or a neighbour's."""
    return _gap(body, side, hand) < max(hand.better_crop.reach, 0.1 * body.better_crop.reach)


def _coincide(left: Sighting, right: Sighting) -> bool:
    """Where the hands are close, both crops can settle on the same one."""
    apart = np.linalg.norm(left.points - right.points, axis=1).mean()
    return bool(apart < 0.2 * left.better_crop.reach)

"""Finding everyone in a frame: candidates from each of the detector's views, checked by the body network."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rayjobs.device import Array
from rayjobs.pose.holistic.bodies import MARGIN, Body, BodyNetwork, body_crop, distinct
from rayjobs.pose.holistic.crops import length, unit
from rayjobs.pose.holistic.detector import TRAINED_SIDE_PX, Candidate, Detector
from rayjobs.pose.holistic.faces import FaceNetwork
from rayjobs.pose.ops.operations import size_of
from rayjobs.pose.options import PoseOptions
from rayjobs.pose.runtime.runtime import Runtime

_PLAINLY_A_PERSON = 0.5
"""MediaPipe's own bar for the whole frame. It admits a face that fills the frame and hides the body."""
_CLEAR_FACE = 0.99
_SURE_CANDIDATE, _FAIRLY_CERTAIN = 0.75, 0.5
"""In a close view, both together admit somebody who is partly hidden or turned away."""
_WORTH_A_SECOND_TRY = 0.4
_LEANING_DEGREES = 35
_NECK_HEIGHT = 0.6


class Search:
    def __init__(
        self, runtime: Runtime, path: Path, bodies: BodyNetwork, faces: FaceNetwork, options: PoseOptions
    ) -> None:
        half = options.halves_detector
        self._bodies, self._faces = bodies, faces
        self._whole = Detector(runtime, path, TRAINED_SIDE_PX, close=False, half=half)
        self._closer = [
            Detector(runtime, path, side, close=True, half=half) for side in _close_sides(options)
        ]

    def find(self, images: Sequence[Array]) -> list[list[Body]]:
        """Each image's people, best first."""
        found: list[list[Body]] = [[] for _ in images]
        for detector in (self._whole, *self._closer):
            roomy = [index for index, bodies in enumerate(found) if not any(map(_fills_frame, bodies))]
            waiting = dict(zip(roomy, detector.candidates([images[index] for index in roomy]), strict=True))
            # One candidate of each image at a time, so that a person once found is not checked again.
            while turn := [(i, one) for i in roomy if (one := _next_unexplained(waiting[i], found[i]))]:
                crops = [body_crop(images[index], one.hips, one.above_head) for index, one in turn]
                bodies = self._bodies.check(crops)
                with_face = self._doubtful_with_a_face(bodies)
                for (index, one), body in zip(turn, bodies, strict=True):
                    is_plain = detector is self._whole and one.score > _PLAINLY_A_PERSON
                    is_plain |= one.score > _SURE_CANDIDATE and body.certainty > _FAIRLY_CERTAIN
                    known = len(found[index])
                    if body.is_certain or is_plain or body in with_face:
                        found[index] = distinct([*found[index], body])
                    if len(found[index]) == known and one.score > _WORTH_A_SECOND_TRY and _leans(one):
                        waiting[index].append(_upright(one))
        return found

    def _doubtful_with_a_face(self, bodies: list[Body]) -> list[Body]:
        doubtful = [body for body in bodies if body.is_present and not body.is_certain]
        faces = self._faces.measure(doubtful)
        return [
            body for body, face in zip(doubtful, faces, strict=True) if face and face.presence > _CLEAR_FACE
        ]


def _close_sides(options: PoseOptions) -> list[int]:
    """The sides of the close views, doubling up to `detect_resolution`, or half of it if tight."""
    sides, side = [], options.detect_resolution / (2 if options.tight_detector else 1)
    while side >= 0.75 * TRAINED_SIDE_PX:
        sides.append(round(side / 32) * 32)
        side /= 2
    return sides[::-1]


def _next_unexplained(waiting: list[Candidate], bodies: list[Body]) -> Candidate | None:
    while waiting:
        candidate = waiting.pop(0)
        reach = length(candidate.above_head - candidate.hips) * MARGIN
        if not any(
            body.is_certain and length(candidate.neck - body.neck) < 0.2 * min(reach, body.better_crop.reach)
            for body in bodies
        ):
            return candidate
    return None


def _leans(candidate: Candidate) -> bool:
    return bool(-unit(candidate.above_head - candidate.hips)[1] < math.cos(math.radians(_LEANING_DEGREES)))


def _upright(candidate: Candidate) -> Candidate:
    """Where two people are close, the detector may join one's hips to the other's head."""
    up = np.array([0, -length(candidate.above_head - candidate.hips)])
    return candidate._replace(neck=candidate.hips + _NECK_HEIGHT * up, above_head=candidate.hips + up)


def _fills_frame(body: Body) -> bool:
    """Such a frame has no room for far people, and close views are most of the detector's cost."""
    size = size_of(body.crop.image)
    extent = np.ptp(body.points.clip(0, size), axis=0)
    return body.is_certain and bool(extent.prod() > 0.5 * size[0] * size[1])

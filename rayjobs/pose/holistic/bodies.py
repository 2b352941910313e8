"""The body network and its landmarks, and telling real people from phantoms and doubles."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rayjobs.device import Array
from rayjobs.people import Floats
from rayjobs.pose.holistic.crops import (
    TOLERANCE_PX,
    Crop,
    CropNetwork,
    Points,
    Sighting,
    length,
    look_until_framed,
    sigmoid,
)
from rayjobs.pose.runtime.findings import Findings
from rayjobs.pose.runtime.runtime import Runtime

# The body network's landmarks. After the first 33 come two that frame the person for the next crop.
BODY_LANDMARKS = 33
HIP_CENTRE, ABOVE_HEAD = 33, 34
HEAD = list(range(11))
NOSE, LEFT_EYE, RIGHT_EYE = 0, 2, 5
SHOULDERS, WRISTS = [11, 12], [15, 16]  # left, then right
LITTLE_FINGERS, FOREFINGERS, HIPS = [17, 18], [19, 20], [23, 24]

BODY_FROM_LANDMARKS = {
    **dict(enumerate((0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28))),
    **{17: 31, 19: 29, 20: 32, 22: 30},  # big toes and heels; there are no little toes
}

FACE_FROM_MESH = [
    *(127, 234, 93, 132, 58, 136, 150, 176, 152, 400, 379, 365, 288, 361, 323, 454, 356),  # jaw
    *(70, 63, 105, 66, 107, 336, 296, 334, 293, 300),  # brows
    *(168, 197, 5, 4, 98, 97, 2, 326, 327),  # nose
    *(33, 160, 158, 133, 153, 144, 362, 385, 387, 263, 373, 380),  # eyes
    *(61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181),  # outer lips
    *(78, 82, 13, 312, 308, 317, 14, 87),  # inner lips
]
MESH_RIGHT_EYE, MESH_LEFT_EYE = 33, 263


MARGIN = 1.25
"""A crop reaches this much further from the hips than the point above the head."""

_CERTAIN = 0.58
"""On the sample clips, most people are near 0.8, and the things taken for them below 0.55."""

_HOPELESS = 0.2
_BEYOND_DOUBT = 0.65
"""`presence` can be low for somebody whose legs are hidden, however clear the rest is."""
_MAX_MISFIT = 0.2


@dataclass(frozen=True, eq=False)
class Body(Sighting):
    visibility: NDArray[np.float64]  # of each landmark
    certainty: float
    """The heat under the head, shoulders and hips. `presence` is near 1 even for a camera on a wall."""

    @cached_property
    def neck(self) -> Points:
        middle: Points = self.points[SHOULDERS].mean(axis=0)
        return middle

    @property
    def is_present(self) -> bool:
        return self.certainty > (_HOPELESS if self.presence > 0.5 else _BEYOND_DOUBT)

    @property
    def is_certain(self) -> bool:
        return self.is_present and self.certainty > _CERTAIN

    def repeats(self, better: "Body") -> bool:
        """Whether this is the same person again, or a doubtful one made of that person's parts."""
        reach = min(self.better_crop.reach, better.better_crop.reach)
        if length(self.neck - better.neck) < 0.12 * reach:
            return True
        if length(self.points[NOSE] - better.points[NOSE]) < 0.06 * reach:
            return True
        inside = (better.points.min(axis=0) < self.neck) & (self.neck < better.points.max(axis=0))
        return not self.is_certain and bool(inside.all())


def body_crop(image: Array, hips: Points, above_head: Points) -> Crop:
    return Crop(image, hips, (above_head - hips) * MARGIN)


def distinct(bodies: Iterable[Body]) -> list[Body]:
    """The best sighting of each person, best first."""
    kept: list[Body] = []
    for body in sorted(bodies, key=lambda body: -body.certainty):
        if body.is_present and not any(body.repeats(better) for better in kept):
            kept.append(body)
    return kept


class BodyNetwork:
    def __init__(self, runtime: Runtime, path: Path, half: bool) -> None:
        self._network = CropNetwork(runtime, path, 256, half, _findings)

    def check(self, crops: Sequence[Crop]) -> list[Body]:
        """From the detector's rough crops, only until it is clear whether each holds a person."""
        return look_until_framed(
            self._look, crops, 3, lambda body: _is_misframed(body) and not body.is_certain
        )

    def measure(self, crops: Sequence[Crop]) -> list[Body]:
        return look_until_framed(self._look, crops, 2, _is_misframed)

    def _look(self, crops: Sequence[Crop]) -> list[Body]:
        bodies = []
        for crop, (presence, landmarks) in zip(crops, self._network.run(crops), strict=True):
            points = crop.to_image(landmarks[:, :2], self._network.side_px)
            better_crop = body_crop(crop.image, points[HIP_CENTRE], points[ABOVE_HEAD])
            visibility = sigmoid(landmarks[:BODY_LANDMARKS, 3])
            certainty = _certainty(landmarks[:, 5])
            bodies.append(
                Body(points[:BODY_LANDMARKS], presence.item(), crop, better_crop, visibility, certainty)
            )
        return bodies


def _findings(outputs: list[Floats]) -> Findings:
    """Each landmark twice: under its visibility, and under its heat."""
    presence, landmarks = outputs
    scores = presence[..., None] * np.stack([sigmoid(landmarks[..., 3]), landmarks[..., 5]], axis=-1)
    return Findings(scores, landmarks[..., None, :2].repeat(2, axis=-2), TOLERANCE_PX)


def _certainty(heat: Floats) -> float:
    head, shoulders, hips = (float(heat[part].mean()) for part in (HEAD, SHOULDERS, HIPS))
    # A clear head is enough, since a signer's hips are often below the picture or behind a desk.
    return max((head + shoulders + hips) / 3, 0.7 * head)


def _is_misframed(body: Body) -> bool:
    return body.is_present and body.crop.misfit(body.better_crop) > _MAX_MISFIT

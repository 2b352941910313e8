"""Each body's face."""

from collections.abc import Sequence
from pathlib import Path

from rayjobs.people import Floats
from rayjobs.pose.holistic.bodies import HEAD, LEFT_EYE, MESH_LEFT_EYE, MESH_RIGHT_EYE, RIGHT_EYE, Body
from rayjobs.pose.holistic.crops import (
    Crop,
    CropNetwork,
    Sighting,
    landmark_findings,
    look_until_framed,
    quarter_turn,
    sigmoid,
)
from rayjobs.pose.runtime.findings import Findings
from rayjobs.pose.runtime.runtime import Runtime

_MAX_MISFIT = 0.12
_MIN_PRESENCE = 0.02


class FaceNetwork:
    def __init__(self, runtime: Runtime, path: Path, half: bool) -> None:
        self._network = CropNetwork(runtime, path, 192, half, _findings)

    def measure(self, bodies: Sequence[Body]) -> list[Sighting | None]:
        """For each body, its mesh of 468 points if a face was found."""
        faces = look_until_framed(self._look, [_rough_crop(body) for body in bodies], 3, _is_misframed)
        return [face if face.presence > _MIN_PRESENCE else None for face in faces]

    def _look(self, crops: Sequence[Crop]) -> list[Sighting]:
        faces = []
        for crop, (mesh, logit) in zip(crops, self._network.run(crops), strict=True):
            points = crop.to_image(mesh.reshape(-1, 3)[:, :2], self._network.side_px)
            upward = quarter_turn(points[MESH_RIGHT_EYE] - points[MESH_LEFT_EYE])
            faces.append(
                Sighting(points, sigmoid(logit).item(), crop, Crop.around(crop.image, points, upward, 1.5))
            )
        return faces


def _findings(outputs: list[Floats]) -> Findings:
    mesh, logits = outputs
    return landmark_findings(sigmoid(logits), mesh)


def _rough_crop(body: Body) -> Crop:
    upward = quarter_turn(body.points[RIGHT_EYE] - body.points[LEFT_EYE])
    return Crop.around(body.crop.image, body.points[HEAD], upward, 2.15).raised(0.04)


def _is_misframed(face: Sighting) -> bool:
    return face.presence > _MIN_PRESENCE and face.crop.misfit(face.better_crop) > _MAX_MISFIT

"""Turned squares of an image, and the networks that look at them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from rayjobs.device import Array
from rayjobs.people import Floats
from rayjobs.pose.ops.operations import Levels
from rayjobs.pose.runtime.findings import Decode, Findings
from rayjobs.pose.runtime.network import Network
from rayjobs.pose.runtime.runtime import Runtime

Points = NDArray[np.float64]
"""(..., 2), in the image's pixels."""

TOLERANCE_PX = 1.0
_LEVELS = Levels.between(0, 1)


@dataclass(frozen=True, eq=False)
class Crop:
    image: Array
    centre: Points
    up: Points  # from the centre to the middle of the top edge

    @staticmethod
    def around(image: Array, points: Points, upward: Points, margin: float) -> "Crop":
        """The square whose side is `margin` times the points' larger extent along and across `upward`."""
        up = unit(upward)
        axes = np.array([quarter_turn(up), up])
        along = points @ axes.T
        low, high = along.min(axis=0), along.max(axis=0)
        return Crop(image, (low + high) / 2 @ axes, up * max((high - low).max() * margin / 2, 1))

    @property
    def reach(self) -> float:
        """Half the side."""
        return length(self.up)

    def raised(self, share: float) -> "Crop":
        """Moved up by a share of its side."""
        return Crop(self.image, self.centre + 2 * share * self.up, self.up)

    def misfit(self, wanted: "Crop") -> float:
        """How far the centre or the top edge is from where it should be, as a share of half the side."""
        return max(length(self.centre - wanted.centre), length(self.up - wanted.up)) / max(wanted.reach, 1)

    def matrix(self, side_px: int) -> NDArray[np.float64]:
        """(2, 3): from the pixels of a network's input to the image's."""
        right, down = quarter_turn(self.up), -self.up
        return np.column_stack([right * 2 / side_px, down * 2 / side_px, self.centre - right - down])

    def to_image(self, points: Floats | Points, side_px: int) -> Points:
        matrix = self.matrix(side_px)
        placed: Points = points @ matrix[:, :2].T + matrix[:, 2]
        return placed


class CropNetwork:
    """A landmark network. Its outputs are small enough to come to the host whole."""

    def __init__(self, runtime: Runtime, path: Path, side_px: int, half: bool, decode: Decode) -> None:
        self.side_px = side_px
        self._runtime = runtime
        self._network = Network(runtime, path, (side_px, side_px), decode, half=half)

    def run(self, crops: Sequence[Crop]) -> list[tuple[Floats, ...]]:
        batches = self._network.run(range(len(crops)), partial(self._fill, crops), self._read)
        return [outputs for batch in batches for outputs in zip(*batch, strict=True)]

    def _fill(self, crops: Sequence[Crop], batch: range, inputs: Array) -> None:
        own = crops[batch.start : batch.stop]
        matrices = np.array([crop.matrix(self.side_px) for crop in own])
        # As in MediaPipe. Against black, a limb that leaves the picture bends to stay in it.
        self._runtime.operations.crop(
            [crop.image for crop in own], matrices, _LEVELS, inputs, repeat_edge=True
        )

    def _read(self, batch: range, outputs: list[Array]) -> list[Floats]:
        downloaded = self._runtime.device.download(*outputs)
        self._network.require_finite(*downloaded)
        return downloaded


def landmark_findings(scores: Floats | Points, landmarks: Floats) -> Findings:
    """Each crop's landmarks as one finding, under the chance that its subject is there."""
    return Findings(scores.ravel(), landmarks.reshape(len(landmarks), -1), TOLERANCE_PX)


@dataclass(frozen=True, eq=False)
class Sighting:
    """What a network saw in a crop."""

    points: Points
    presence: float  # the network's chance that its subject is there
    crop: Crop
    better_crop: Crop  # the one that those points call for


Seen = TypeVar("Seen", bound=Sighting)


def look_until_framed(
    look: Callable[[Sequence[Crop]], list[Seen]],
    crops: Sequence[Crop],
    looks: int,
    again: Callable[[Seen], bool],
) -> list[Seen]:
    """Look at each crop, then at the better one for as long as `again` holds, up to `looks` times in all.

    MediaPipe takes the better crop from the previous frame. This needs no other frame, so it batches.
    """
    sightings = look(crops)
    for _ in range(looks - 1):
        unsettled = [index for index, sighting in enumerate(sightings) if again(sighting)]
        for index, new in zip(unsettled, look([sightings[i].better_crop for i in unsettled]), strict=True):
            sightings[index] = new
    return sightings


def length(vector: Points) -> float:
    return float(np.hypot(*vector))


def unit(vector: Points) -> Points:
    return vector / size if (size := length(vector)) else np.array([0.0, -1.0])


def quarter_turn(vector: Points) -> Points:
    """Clockwise as seen, since y runs down: up becomes right."""
    return np.array([-vector[1], vector[0]])


def sigmoid(logits: Floats) -> NDArray[np.float64]:
    chances: NDArray[np.float64] = (1 + np.tanh(logits.astype(np.float64) / 2)) / 2
    return chances

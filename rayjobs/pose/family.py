"""What the pipeline asks of a model."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from rayjobs.device import Array
from rayjobs.people import Floats, People
from rayjobs.pose.ops.operations import Size

Detections: TypeAlias = Floats
"""(P, 5 or more), best first: x0, y0, x1, y1, the score, then whatever else the family's crops need.

Every column is interpolated linearly between frames, so a rotation goes as two points, not as an angle.
"""


class Family(Protocol):
    """Built as `Family(model, runtime, options)`. Images are uploaded working images, of any mix of sizes,
    and every position is in their pixels. An image's answer must not depend on the others in the call.
    Several threads may call it at once.
    """

    def working_size(self, source: Size) -> Size:
        """The size to which frames are scaled before they are uploaded."""

    def detect(self, images: Sequence[Array]) -> Sequence[Detections]: ...

    def estimate(self, images: Sequence[Array], detections: Sequence[Detections]) -> list[People]: ...

    def outgrown(
        self, images: Sequence[Array], detections: Sequence[Detections], people: Sequence[People]
    ) -> list[bool]:
        """For each image: whether keypoints reach the edge of their crop, which may then cut them off."""

"""A YOLOX that decodes and suppresses its own boxes, as rtmlib's exports do."""

from collections.abc import Sequence

import numpy as np

from rayjobs.device import Array
from rayjobs.models.catalogue import Model
from rayjobs.models.detector_output import with_fixed_output
from rayjobs.people import Floats
from rayjobs.pose.family import Detections
from rayjobs.pose.ops.operations import MAX_PEOPLE, size_of
from rayjobs.pose.options import PoseOptions
from rayjobs.pose.runtime.findings import Findings
from rayjobs.pose.runtime.network import Network
from rayjobs.pose.runtime.runtime import Runtime
from rayjobs.pose.yolox import Letterbox, box_findings, lowest_score


class NmsDetector:
    """Its graph has the places of one input size's cells, so it takes one padded square at a time."""

    def __init__(self, runtime: Runtime, model: Model, options: PoseOptions) -> None:
        path = with_fixed_output(model.files["detector"], model.hashes["detector"], MAX_PEOPLE)
        size = model.traits.detector_size
        self._network = Network(runtime, path, size, _findings, half=options.halves_detector, rows=1)
        self._letterbox = Letterbox(runtime, self._network.size, model, options)
        self._device = runtime.device
        self._min_score = lowest_score(options)

    def detect(self, images: Sequence[Array]) -> list[Detections]:
        def fill(batch: range, inputs: Array) -> None:
            self._letterbox.fill(images, batch, inputs)

        def read(batch: range, outputs: list[Array]) -> Detections:
            rows: Floats = self._device.download(outputs[0])[0][0]
            self._network.require_finite(rows)
            found: Floats = rows[rows[:, 4] > self._min_score]
            found[:, :4] /= np.float32(self._letterbox.ratio(size_of(images[batch.start])))
            return found

        return self._network.run(range(len(images)), fill, read)


def _findings(outputs: list[Floats]) -> Findings:
    return box_findings(outputs[0][..., 4], outputs[0][..., :4])

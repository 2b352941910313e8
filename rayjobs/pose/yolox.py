"""YOLOX as a detector of people, on its own square or on the smallest rectangle that holds the frame."""

import math
import threading
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import groupby

import numpy as np

from rayjobs.device import Array
from rayjobs.models.catalogue import Model
from rayjobs.models.detector_shape import FixedShape, free_shape
from rayjobs.people import Floats
from rayjobs.pose.family import Detections
from rayjobs.pose.ops.operations import (
    MAX_PEOPLE,
    MIN_BOX_SCORE,
    MIN_HINT_SCORE,
    YOLOX_STRIDES,
    Levels,
    Rectangle,
    Size,
    cell_corners,
    cell_count,
    cell_grid,
    size_of,
)
from rayjobs.pose.options import PoseOptions, detector_rows
from rayjobs.pose.runtime.findings import Findings
from rayjobs.pose.runtime.network import Network
from rayjobs.pose.runtime.runtime import Runtime

_FILL = 114
_SIDE_MULTIPLE = max(YOLOX_STRIDES)
_COMMONEST_FRAME = (896, 512)
# Each shape costs a GPU a session, so it gets a few: for 16:9, 4:3 and anything squarer, either way up.
_GPU_SIDE_SHARES = (0.6, 0.75, 1.0)
_BF16_SCORE_ERROR = 0.03
_TOLERANCE_PER_SIDE, _LEAST_TOLERANCE_PX = 0.02, 0.5


class Letterbox:
    """Fits frames into the top left of a detector's input, as they would lie in its full size."""

    def __init__(self, runtime: Runtime, full_size: Size, model: Model, options: PoseOptions) -> None:
        self._runtime = runtime
        self._full_size = full_size
        self.place = lru_cache(self._place)
        self._levels = Levels(is_bgr=(options.detector_channels or model.traits.detector_channels) == "bgr")

    def ratio(self, frame: Size) -> float:
        return min(self._full_size[0] / frame[0], self._full_size[1] / frame[1])

    def _place(self, frame: Size) -> Rectangle:
        ratio = self.ratio(frame)
        return Rectangle(0, 0, max(int(frame[0] * ratio), 1), max(int(frame[1] * ratio), 1))

    def fill(self, images: Sequence[Array], batch: range, inputs: Array) -> None:
        own = images[batch.start : batch.stop]
        places = [self.place(size_of(image)) for image in own]
        self._runtime.operations.letterbox(own, places, _FILL, self._levels, inputs)


class Yolox:
    def __init__(self, runtime: Runtime, model: Model, options: PoseOptions) -> None:
        path = model.files["detector"]
        usual_size = model.traits.detector_size
        self._runtime = runtime
        self._path = path
        self._half = options.halves_detector
        self._rows = detector_rows(runtime.rows, options)
        self._loading = threading.Lock()
        self._networks: dict[tuple[Size, bool], Network] = {}
        self._is_tight = False
        self._min_score = lowest_score(options)
        is_freed = False
        # The export takes one frame at a time. A CPU would gain nothing by more, and keeps the file as it is.
        if options.tight_detector or self._rows > 1:
            try:
                self._path, self._full_size = free_shape(path, model.hashes["detector"], usual_size)
                is_freed, self._is_tight = True, options.tight_detector
            except FixedShape as reason:
                runtime.warn(f"{path.name}: {reason}; the detector keeps its own input shape")
        if not is_freed:
            network = self._load(usual_size)
            self._full_size = network.size
            self._networks[network.size, False] = network
        self._letterbox = Letterbox(runtime, self._full_size, model, options)
        self._network(self._input_size(_COMMONEST_FRAME))
        if self._is_tight and runtime.provider == "tensorrt":
            # An engine takes minutes to build, which in the middle of a video would look like a hang.
            width, height = self._full_size
            for share in _GPU_SIDE_SHARES:
                self._network((width, _round_up(height * share)))
                self._network((_round_up(width * share), height))

    def detect(self, images: Sequence[Array]) -> list[Detections]:
        return [
            boxes for size, alike in groupby(images, size_of) for boxes in self._detect(list(alike), size)
        ]

    def _detect(self, images: Sequence[Array], frame: Size) -> list[Detections]:
        """In images of one size."""
        if not self._runtime.bf16:
            return self._run(images, frame, self._min_score)
        found = self._run(images, frame, min(self._min_score, MIN_BOX_SCORE - _BF16_SCORE_ERROR))
        # Where bf16's rounding could decide whether a box is a person, fp32 decides.
        doubtful = [row for row, boxes in enumerate(found) if _is_near_threshold(boxes)]
        if doubtful:
            again = self._run([images[row] for row in doubtful], frame, self._min_score, plain=True)
            for row, boxes in zip(doubtful, again, strict=True):
                found[row] = boxes
        return found

    def _run(
        self, images: Sequence[Array], frame: Size, min_score: float, plain: bool = False
    ) -> list[Detections]:
        network = self._network(self._input_size(frame), plain)
        ratio = self._letterbox.ratio(frame)

        def read(outputs: list[Array], out: Array) -> None:
            self._runtime.operations.find_boxes(outputs[0], network.size, ratio, out, min_score)

        boxes = network.gather(len(images), partial(self._letterbox.fill, images), read, (MAX_PEOPLE, 5))
        network.require_finite(boxes[:, 0])
        counts = (boxes[..., 4] > 0).sum(axis=1).tolist()
        return [rows[:count] for rows, count in zip(boxes, counts, strict=True)]

    def _network(self, size: Size, plain: bool = False) -> Network:
        with self._loading:
            if (size, plain) not in self._networks:
                self._networks[size, plain] = self._load(size, plain)
        return self._networks[size, plain]

    def _load(self, size: Size, plain: bool = False) -> Network:
        def decode(outputs: list[Floats]) -> Findings:
            return _findings(outputs[0], network.size)

        network = Network(
            self._runtime, self._path, size, decode, half=self._half, plain=plain, rows=self._rows
        )
        cells, shape = cell_count(network.size), next(iter(network.outputs.values()))
        if shape[:-1] != (cells,) or shape[-1] < 6:
            raise network.unfit(f"a YOLOX detector, with {cells} rows of a box, its score and its classes")
        return network

    def _input_size(self, frame: Size) -> Size:
        if not self._is_tight:
            return self._full_size
        place = self._letterbox.place(frame)
        return self._side(place.width, self._full_size[0]), self._side(place.height, self._full_size[1])

    def _side(self, needed: int, full: int) -> int:
        if not self._runtime.on_gpu:
            return _round_up(needed)
        return min(side for share in _GPU_SIDE_SHARES if (side := _round_up(full * share)) >= needed)


def lowest_score(options: PoseOptions) -> float:
    gives_hints = options.adaptive_detection and options.detect_every > 1
    return MIN_HINT_SCORE if gives_hints else MIN_BOX_SCORE


def _is_near_threshold(boxes: Detections) -> bool:
    return bool((np.abs(boxes[:, 4] - MIN_BOX_SCORE) < _BF16_SCORE_ERROR).any())


def box_findings(scores: Floats, corners: Floats) -> Findings:
    with np.errstate(invalid="ignore", over="ignore"):
        longer_side = (corners[..., 2:] - corners[..., :2]).max(axis=-1)
        return Findings(scores, corners, np.maximum(_TOLERANCE_PER_SIDE * longer_side, _LEAST_TOLERANCE_PX))


def _findings(cells: Floats, size: Size) -> Findings:
    with np.errstate(invalid="ignore", over="ignore"):
        return box_findings(cells[..., 4] * cells[..., 5], cell_corners(cells, cell_grid(size)))


def _round_up(side: float) -> int:
    return math.ceil(side / _SIDE_MULTIPLE) * _SIDE_MULTIPLE

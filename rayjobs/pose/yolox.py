"""YOLOX as a detector of people, on its own square or on the smallest rectangle that holds the frame."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

from rayjobs.device import Array
from rayjobs.models.detector_shape import FixedShape, free_shape
from rayjobs.pose.family import Detections
from rayjobs.pose.network import Network
from rayjobs.pose.operations import YOLOX_STRIDES, Levels, Rectangle, Size, cell_count, size_of
from rayjobs.pose.options import PoseOptions
from rayjobs.pose.runtime import Runtime

_USUAL_SIZE = (640, 640)
_FILL = 114
_SIDE_MULTIPLE = max(YOLOX_STRIDES)
_COMMONEST_FRAME = (896, 512)
# Each shape costs a GPU a session, so it gets a few: for 16:9, 4:3 and anything squarer, either way up.
_GPU_SIDE_SHARES = (0.6, 0.75, 1.0)


class Yolox:
    def __init__(self, runtime: Runtime, path: Path, sha256: str, options: PoseOptions) -> None:
        self._runtime = runtime
        self._path = path
        self._half = options.precision != "fp32"
        # Bisection asks for a frame or two at a time, and a GPU pays for the padding of every batch.
        self._rows = runtime.rows if options.detect_every == 1 else max(runtime.rows // 2, 1)
        self._networks: dict[Size, Network] = {}
        self._is_tight = False
        if options.tight_detector:
            try:
                self._path, self._full_size = free_shape(path, sha256, _USUAL_SIZE)
                self._is_tight = True
            except FixedShape as reason:
                runtime.warn(f"{path.name}: {reason}; the detector keeps its own input shape")
        if not self._is_tight:
            network = self._load(_USUAL_SIZE)
            self._full_size = network.size
            self._networks[network.size] = network
        self._network(self._input_size(_COMMONEST_FRAME))
        if self._is_tight and runtime.provider == "tensorrt":
            # An engine takes minutes to build, which in the middle of a video would look like a hang.
            width, height = self._full_size
            for share in _GPU_SIDE_SHARES:
                self._network((width, _round_up(height * share)))
                self._network((_round_up(width * share), height))

    def detect(self, images: Sequence[Array]) -> list[Detections]:
        found = []
        for size, alike in groupby(images, lambda image: self._input_size(size_of(image))):
            found += self._network(size).run(list(alike), self._fill, partial(self._read, size))
        return found

    def _network(self, size: Size) -> Network:
        if size not in self._networks:
            self._networks[size] = self._load(size)
        return self._networks[size]

    def _load(self, size: Size) -> Network:
        network = Network(self._runtime, self._path, Levels(), size, half=self._half, rows=self._rows)
        cells, shape = cell_count(network.size), next(iter(network.outputs.values()))
        if shape[:-1] != (cells,) or shape[-1] < 6:
            raise network.unfit(f"a YOLOX detector, with {cells} rows of a box, its score and its classes")
        return network

    def _ratio(self, frame: Size) -> float:
        return min(self._full_size[0] / frame[0], self._full_size[1] / frame[1])

    def _place(self, frame: Size) -> Rectangle:
        ratio = self._ratio(frame)
        return Rectangle(0, 0, max(int(frame[0] * ratio), 1), max(int(frame[1] * ratio), 1))

    def _input_size(self, frame: Size) -> Size:
        if not self._is_tight:
            return self._full_size
        place = self._place(frame)
        return self._side(place.width, self._full_size[0]), self._side(place.height, self._full_size[1])

    def _side(self, needed: int, full: int) -> int:
        if not self._runtime.on_gpu:
            return _round_up(needed)
        return min(side for share in _GPU_SIDE_SHARES if (side := _round_up(full * share)) >= needed)

    def _fill(self, image: Array, row: Array) -> None:
        self._runtime.operations.letterbox(image, self._place(size_of(image)), _FILL, Levels(), row)

    def _read(self, size: Size, images: Sequence[Array], outputs: list[Array]) -> Iterator[Detections]:
        for row, image in enumerate(images):
            yield self._runtime.operations.find_boxes(outputs[0][row], size, self._ratio(size_of(image)))


def _round_up(side: float) -> int:
    return math.ceil(side / _SIDE_MULTIPLE) * _SIDE_MULTIPLE

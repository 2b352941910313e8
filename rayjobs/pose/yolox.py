"""YOLOX as a detector of people, on its own square or on the smallest rectangle that holds the frame."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from rayjobs.device import Array, Device
from rayjobs.models.catalogue import Model
from rayjobs.models.detector_shape import FixedShape, free_shape
from rayjobs.people import Floats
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
from rayjobs.pose.options import PoseOptions
from rayjobs.pose.runtime.findings import Findings
from rayjobs.pose.runtime.network import Network
from rayjobs.pose.runtime.runtime import Runtime

_FILL = 114
_SIDE_MULTIPLE = max(YOLOX_STRIDES)
_COMMONEST_FRAME = (896, 512)
# Each shape costs a GPU a session, so it gets a few: for 16:9, 4:3 and anything squarer, either way up.
_GPU_SIDE_SHARES = (0.6, 0.75, 1.0)
_TOLERANCE_PER_SIDE, _LEAST_TOLERANCE_PX = 0.02, 0.5


class Boxes(Sequence[Any]):
    """Each image's detections. They stay on the device until the host looks at one."""

    def __init__(self, device: Device, networks: Sequence[Network]) -> None:
        self.array = device.zeros((len(networks), MAX_PEOPLE, 5))
        self._device, self._networks = device, networks
        self._downloaded: list[Floats] | None = None

    def __len__(self) -> int:
        return len(self._networks)

    def __getitem__(self, index: int | slice) -> Any:
        if self._downloaded is None:
            self.download_with()
        assert self._downloaded is not None
        return self._downloaded[index]

    def download_with(self, *others: Array) -> list[Floats]:
        """Gives the others, which come in the same wait."""
        rows, *downloaded = self._device.download(self.array, *others)
        for network, own in zip(self._networks, rows, strict=True):
            network.require_finite(own[0])
        self._downloaded = [own[own[:, 4] > 0] for own in rows]
        return downloaded


class Letterbox:
    """Fits frames into the top left of a detector's input, as they would lie in its full size."""

    def __init__(self, runtime: Runtime, full_size: Size, model: Model, options: PoseOptions) -> None:
        self._runtime = runtime
        self._full_size = full_size
        self._levels = Levels(is_bgr=(options.detector_channels or model.traits.detector_channels) == "bgr")

    def ratio(self, frame: Size) -> float:
        return min(self._full_size[0] / frame[0], self._full_size[1] / frame[1])

    def place(self, frame: Size) -> Rectangle:
        ratio = self.ratio(frame)
        return Rectangle(0, 0, max(int(frame[0] * ratio), 1), max(int(frame[1] * ratio), 1))

    def fill(self, images: Sequence[Array], batch: range, inputs: Array) -> None:
        for row, index in enumerate(batch):
            place = self.place(size_of(images[index]))
            self._runtime.operations.letterbox(images[index], place, _FILL, self._levels, inputs[row])


class Yolox:
    def __init__(self, runtime: Runtime, model: Model, options: PoseOptions) -> None:
        path = model.files["detector"]
        usual_size = model.traits.detector_size
        self._runtime = runtime
        self._path = path
        self._half = options.halves_detector
        # Bisection asks for a frame or two at a time, and a GPU pays for the padding of every batch.
        self._rows = runtime.rows if options.detect_every == 1 else max(runtime.rows // 2, 1)
        self._networks: dict[Size, Network] = {}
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
            self._networks[network.size] = network
        self._letterbox = Letterbox(runtime, self._full_size, model, options)
        self._network(self._input_size(_COMMONEST_FRAME))
        if self._is_tight and runtime.provider == "tensorrt":
            # An engine takes minutes to build, which in the middle of a video would look like a hang.
            width, height = self._full_size
            for share in _GPU_SIDE_SHARES:
                self._network((width, _round_up(height * share)))
                self._network((_round_up(width * share), height))

    def detect(self, images: Sequence[Array]) -> Boxes:
        networks = [self._network(self._input_size(size_of(image))) for image in images]
        boxes, start = Boxes(self._runtime.device, networks), 0
        for network, alike in groupby(networks):
            items = range(start, start := start + len(list(alike)))
            network.run(
                items,
                partial(self._letterbox.fill, images),
                partial(self._read, images, network.size, boxes.array),
            )
        return boxes

    def _network(self, size: Size) -> Network:
        if size not in self._networks:
            self._networks[size] = self._load(size)
        return self._networks[size]

    def _load(self, size: Size) -> Network:
        def decode(outputs: list[Floats]) -> Findings:
            return _findings(outputs[0], network.size)

        network = Network(self._runtime, self._path, size, decode, half=self._half, rows=self._rows)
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

    def _read(
        self, images: Sequence[Array], size: Size, boxes: Array, batch: range, outputs: list[Array]
    ) -> None:
        start, out = 0, boxes[batch.start : batch.stop]
        for frame, alike in groupby(size_of(images[index]) for index in batch):
            rows = slice(start, start := start + len(list(alike)))
            self._runtime.operations.find_boxes(
                outputs[0][rows], size, self._letterbox.ratio(frame), out[rows], self._min_score
            )


def lowest_score(options: PoseOptions) -> float:
    gives_hints = options.adaptive_detection and options.detect_every > 1
    return MIN_HINT_SCORE if gives_hints else MIN_BOX_SCORE


def box_findings(scores: Floats, corners: Floats) -> Findings:
    with np.errstate(invalid="ignore", over="ignore"):
        longer_side = (corners[..., 2:] - corners[..., :2]).max(axis=-1)
        return Findings(scores, corners, np.maximum(_TOLERANCE_PER_SIDE * longer_side, _LEAST_TOLERANCE_PX))


def _findings(cells: Floats, size: Size) -> Findings:
    with np.errstate(invalid="ignore", over="ignore"):
        return box_findings(cells[..., 4] * cells[..., 5], cell_corners(cells, cell_grid(size)))


def _round_up(side: float) -> int:
    return math.ceil(side / _SIDE_MULTIPLE) * _SIDE_MULTIPLE

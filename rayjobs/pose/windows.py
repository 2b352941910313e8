"""How frames are grouped for the networks: into intervals between two detections, and those into windows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from threading import Event
from typing import NamedTuple

from rayjobs.device import Array
from rayjobs.people import Floats, People, Signatures
from rayjobs.pose.cuts import Thumbnails
from rayjobs.pose.family import Detections
from rayjobs.pose.ops.operations import Size, size_of
from rayjobs.pose.options import BATCH_SIZE, PoseOptions, detector_rows

_BYTES_PER_ROW = 12 * 2**20
_GPU_BATCHES = 4
"""In a window, where every frame is detected. The host's work on a window hardly grows with its length."""
_MAX_FRAMES_PER_PICTURE = 4
"""A still scene must not hold back its results, or the caller sees no progress."""


@dataclass(frozen=True, eq=False)
class Prepared:
    """A frame's working image, on the device or on its way there."""

    image: Array
    source_size: Size
    thumbnail: Floats | None = None  # if the thread that decoded it could make that


@dataclass(eq=False)
class Picture:
    """One frame, or a run of repeats of it. Positions are in the working image's pixels."""

    prepared: Prepared
    image: Array = field(init=False)
    scale: tuple[float, float] = field(init=False)  # to the source's pixels
    detections: Detections = field(init=False)
    people: People = field(init=False)
    thumbnail: Floats = field(init=False)
    small_thumbnail: Thumbnails = field(init=False)
    signatures: Signatures = field(init=False)
    is_interpolated: bool = False
    is_described: bool = False
    estimated_with: Detections | None = None
    being_estimated: Event | None = None  # which is set when that ends

    def __post_init__(self) -> None:
        self.image = self.prepared.image
        source_width, source_height = self.prepared.source_size
        width, height = size_of(self.image)
        self.scale = source_width / width, source_height / height


@dataclass(eq=False)
class Interval:
    """The frames after one that is detected, up to and with the next. Their people depend on no others."""

    previous: Picture | None = None
    frames: list[tuple[int, Picture]] = field(default_factory=list)
    new: list[Picture] = field(default_factory=list)
    size_bytes: int = 0


def intervals(source: Iterable[tuple[int, Prepared]], detect_every: int) -> Iterator[Interval]:
    """Items 0, N, 2N... and the last each end one."""
    interval = Interval()
    picture = None
    for position, (number, prepared) in enumerate(source):
        if picture is None or picture.prepared is not prepared:
            picture = Picture(prepared)
            interval.new.append(picture)
            interval.size_bytes += picture.image.nbytes
        interval.frames.append((number, picture))
        if position % detect_every == 0:
            yield interval
            interval = Interval(picture)
    if interval.frames:
        yield interval


class WindowSize(NamedTuple):
    """A window is the intervals, of any videos, that go through the networks together."""

    detections: int
    detect_every: int
    batch_size: int
    enough_bytes: int = BATCH_SIZE * _BYTES_PER_ROW
    """A window whose pictures take this much is not made longer just to fill the detector's batch."""

    @staticmethod
    def on_gpu(batch_size: int, options: PoseOptions) -> "WindowSize":
        """Whole batches of the detector, so that none is padded."""
        if options.detect_every == 1:
            detections = _GPU_BATCHES * batch_size
        elif options.adaptive_detection:
            detections = detector_rows(batch_size, options)
        else:
            detections = batch_size
        return WindowSize(detections, options.detect_every, batch_size, batch_size * _BYTES_PER_ROW)

    @staticmethod
    def on_cpu(batch_size: int, workers: int, options: PoseOptions) -> "WindowSize":
        """A CPU gains nothing by a long window, once each of its threads has work."""
        batch_size = min(batch_size, max(workers, BATCH_SIZE))
        return WindowSize(batch_size, options.detect_every, batch_size)

    def take(self, source: Iterable[Interval]) -> tuple[list[Interval], bool]:
        """The first intervals, and whether they fill a window."""
        window = []
        detected = pictures = frames = size_bytes = 0
        most_frames = self.detections * self.detect_every * _MAX_FRAMES_PER_PICTURE
        for interval in source:
            window.append(interval)
            detected += bool(interval.new)
            pictures += len(interval.new)
            frames += len(interval.frames)
            size_bytes += interval.size_bytes
            is_large = size_bytes >= self.enough_bytes and pictures >= self.batch_size
            if detected >= self.detections or frames >= most_frames or is_large:
                return window, True
        return window, False

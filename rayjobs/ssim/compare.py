"""Two videos, compared frame by frame in flat memory."""

import os
import statistics
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from importlib import import_module
from itertools import zip_longest
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import cv2
import numpy as np

from rayjobs.device import Gpu
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.hardware import allowed_cpus
from rayjobs.ssim.metric import Metric, score
from rayjobs.storage.writing import atomic_writer
from rayjobs.video.reader import Image, read_every_frame

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
DIFFERENCE_GAIN = 4

# Two decoders on one thread feed no more than this.
_MAX_THREADS = 8

_Pair = tuple[Image, Image]


class MismatchError(RayjobsError):
    """Videos that differ in size or in length, and so have no score."""


@dataclass(frozen=True, eq=False)
class Comparison:
    metric: Metric
    scores: list[float] = field(repr=False)
    worst_pair: _Pair = field(repr=False)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)

    @property
    def worst_frame(self) -> int:
        """From 1."""
        return self.scores.index(min(self.scores)) + 1

    def shortfall(self, min_mean: float | None, min_frame: float | None) -> str | None:
        """Which thresholds were missed, in words. Written so that a threshold of NaN passes nothing."""
        missed = []
        if min_mean is not None and not self.mean >= min_mean:
            missed.append(f"mean {self.metric} {self.mean:.6f} is below {min_mean}")
        if min_frame is not None and not min(self.scores) >= min_frame:
            missed.append(
                f"{self.metric} {min(self.scores):.6f} of frame {self.worst_frame} is below {min_frame}"
            )
        return ", and ".join(missed) or None

    def as_json(self) -> dict[str, Any]:
        return {
            "metric": self.metric,
            "frames": len(self.scores),
            "mean_ssim": self.mean,
            "min_ssim": min(self.scores),
            "max_ssim": max(self.scores),
            "worst_frame": self.worst_frame,
        }

    def __str__(self) -> str:
        figures = f"mean {self.mean:.6f}, min {min(self.scores):.6f}, max {max(self.scores):.6f}"
        return f"{self.metric}: {figures}, worst frame {self.worst_frame} of {len(self.scores)}"

    def write_picture(self, path: Path) -> None:
        """Side by side: the worst frame of each video, and their difference, brightened."""
        check_picture_name(path)
        difference = cv2.convertScaleAbs(cv2.absdiff(*self.worst_pair), alpha=DIFFERENCE_GAIN)
        picture = cv2.cvtColor(np.hstack([*self.worst_pair, difference]), cv2.COLOR_RGB2BGR)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_writer(path) as file:
                file.write(cv2.imencode(path.suffix, picture)[1].tobytes())
        except OSError as error:
            raise RayjobsError(f"{path}: cannot write the picture: {error.strerror}") from None


def array_module(device: Literal["cpu", "cuda"]) -> ModuleType:
    """NumPy, or CuPy once its GPU has been seen to start."""
    if device == "cpu":
        return np
    Gpu()
    return import_module("cupy")


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in PICTURE_SUFFIXES:
        raise UsageError(f"{path}: a picture's name must end in {', '.join(PICTURE_SUFFIXES)}")


def compare_videos(
    first: str | os.PathLike[str],
    second: str | os.PathLike[str],
    metric: Metric = "ms-ssim",
    xp: ModuleType = np,
) -> Comparison:
    """Score each of the videos' own frames against its twin. `xp` is NumPy or CuPy."""
    with closing(read_every_frame(first)) as ours, closing(read_every_frame(second)) as theirs:
        try:
            return compare_frames(ours, theirs, metric, xp)
        except (MismatchError, UsageError) as error:
            raise type(error)(f"{first} and {second}: {error}") from None


def compare_frames(
    first: Iterable[Image], second: Iterable[Image], metric: Metric = "ms-ssim", xp: ModuleType = np
) -> Comparison:
    scores: list[float] = []
    worst: tuple[float, _Pair] | None = None
    for pair, value in _scored(_pairs(first, second), metric, xp):
        scores.append(value)
        if worst is None or value < worst[0]:
            worst = value, pair
    if worst is None:
        raise MismatchError("there are no frames to compare")
    return Comparison(metric, scores, worst[1])


def _pairs(first: Iterable[Image], second: Iterable[Image]) -> Iterator[_Pair]:
    pairs = zip_longest(first, second)
    for done, (ours, theirs) in enumerate(pairs):
        if ours is None or theirs is None:
            longer = done + 1 + sum(1 for _ in pairs)
            counts = (done, longer) if ours is None else (longer, done)
            raise MismatchError(f"different frame counts, {counts[0]} and {counts[1]}")
        if ours.shape != theirs.shape:
            sizes = " and ".join(f"{frame.shape[1]}x{frame.shape[0]}" for frame in (ours, theirs))
            raise MismatchError(f"different frame sizes, {sizes}")
        yield ours, theirs


def _scored(pairs: Iterable[_Pair], metric: Metric, xp: ModuleType) -> Iterator[tuple[_Pair, float]]:
    threads = min(allowed_cpus(), _MAX_THREADS) if xp is np else 1
    pending: deque[tuple[_Pair, Future[float]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for pair in pairs:
            pending.append((pair, pool.submit(score, *pair, metric, xp)))
            if len(pending) > threads:
                oldest, future = pending.popleft()
                yield oldest, future.result()
        yield from ((pair, future.result()) for pair, future in pending)

"""SSIM and MS-SSIM of two frames, on NumPy or CuPy.

Both are worked out from the frames' sum s and difference d. With m for a windowed mean and v for a variance,

    luminance = 1 - 2 m(d)^2 / (m(s)^2 + m(d)^2 + 2 C1)
    structure = 1 - 2 v(d) / (v(s) + v(d) + 2 C2)

which equal the usual terms, take four blurs for five, and keep their precision in float32 as scores near 1.
"""

import math
from types import ModuleType
from typing import Any, Literal

import cv2
import numpy as np

from rayjobs.errors import UsageError
from rayjobs.video.pictures import Image

Metric = Literal["ms-ssim", "ssim"]
Plane = Any
"""(height, width) float32, in NumPy or CuPy."""

WINDOW, SIGMA = 11, 1.5
K1, K2 = 0.01, 0.03
SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
SMALLEST_SIDE = {"ssim": WINDOW, "ms-ssim": (WINDOW - 1) * 2 ** (len(SCALE_WEIGHTS) - 1) + 1}

_RIM = WINDOW // 2
# Scaling the constants by 255 equals scaling the pixels by 1/255, and leaves the pixels exact.
_C1, _C2 = (K1 * 255) ** 2, (K2 * 255) ** 2
# On a CPU, a band of this many pixels stays in the cache through all the steps.
_BAND_PIXELS = 2**16


def _gaussian() -> Any:
    """In steps of 2**-24 that sum to exactly 1, or every flat area would seem to have a variance."""
    weights = np.exp(-0.5 * (np.arange(-_RIM, _RIM + 1) / SIGMA) ** 2)
    steps = np.round(weights / weights.sum() * 2**24)
    steps[_RIM] += 2**24 - steps.sum()
    return (steps / 2**24).astype(np.float32)


_WEIGHTS = _gaussian()


def score(first: Image, second: Image, metric: Metric = "ms-ssim", xp: ModuleType = np) -> float:
    """The mean over R, G and B for two uint8 frames of one size. `xp` is NumPy or CuPy."""
    if metric not in SMALLEST_SIDE:
        raise UsageError(f"unknown metric '{metric}'; choose from {', '.join(SMALLEST_SIDE)}")
    if first.shape != second.shape or first.shape[2:] != (3,) or not first.dtype == second.dtype == np.uint8:
        given = " and ".join(f"{frame.shape} {frame.dtype}" for frame in (first, second))
        raise UsageError(f"frames must be (height, width, 3) uint8 and of one size, not {given}")
    height, width = first.shape[:2]
    if min(height, width) < SMALLEST_SIDE[metric]:
        hint = "; use the metric ssim" if min(height, width) >= WINDOW else ""
        raise UsageError(f"{metric} needs {SMALLEST_SIDE[metric]} pixels a side, not {width}x{height}{hint}")
    frames = xp.asarray(first), xp.asarray(second)
    weights = SCALE_WEIGHTS if metric == "ms-ssim" else (1.0,)
    total = 0.0
    for channel in range(3):
        x, y = (frame[..., channel].astype(np.float32) for frame in frames)
        terms = _terms(x + y, x - y, len(weights), xp)
        total += terms[0] if metric == "ssim" else math.prod(map(_weighted, terms, weights))
    return total / 3


def _weighted(term: float, weight: float) -> float:
    return math.pow(max(term, 0.0), weight)


def _terms(s: Plane, d: Plane, scales: int, xp: ModuleType) -> list[float]:
    """The mean structure at each scale; at the last, times the luminance."""
    terms = []
    for scale in range(1, scales + 1):
        rows, columns = s.shape[0] - 2 * _RIM, s.shape[1] - 2 * _RIM
        band_rows = max(4 * WINDOW, _BAND_PIXELS // columns) if xp is np else rows
        bands = (slice(top, top + band_rows + 2 * _RIM) for top in range(0, rows, band_rows))
        loss = sum(_loss(s[band], d[band], scale == scales, xp) for band in bands)
        terms.append(1 - loss / (rows * columns))
        if scale < scales:
            s, d = _halve(s, xp), _halve(d, xp)
    return terms


def _loss(s: Plane, d: Plane, with_luminance: bool, xp: ModuleType) -> float:
    """The sum, over whole windows, of how far each falls short of 1."""
    blur = _blur_with_opencv if xp is np else _blur_with_slices
    squared_mean_s, squared_mean_d = xp.square(blur(s)), xp.square(blur(d))
    variance_s, variance_d = blur(s * s) - squared_mean_s, blur(d * d) - squared_mean_d
    loss = 2 * variance_d / (variance_s + variance_d + 2 * _C2)
    if with_luminance:
        loss += (1 - loss) * 2 * squared_mean_d / (squared_mean_s + squared_mean_d + 2 * _C1)
    return float(loss.sum())


def _blur_with_opencv(plane: Plane) -> Plane:
    return cv2.sepFilter2D(plane, -1, _WEIGHTS, _WEIGHTS)[_RIM:-_RIM, _RIM:-_RIM]


def _blur_with_slices(plane: Plane) -> Plane:
    height, width = plane.shape[0] - 2 * _RIM, plane.shape[1] - 2 * _RIM
    weights = list(enumerate(_WEIGHTS.tolist()))
    down: Plane = sum(weight * plane[offset : offset + height] for offset, weight in weights)
    return sum(weight * down[:, offset : offset + width] for offset, weight in weights)


def _halve(plane: Plane, xp: ModuleType) -> Plane:
    """Means of 2x2 cells. An odd side first gains a leading zero, as it does in pytorch-msssim."""
    if plane.shape[0] % 2 or plane.shape[1] % 2:
        plane = xp.pad(plane, ((plane.shape[0] % 2, 0), (plane.shape[1] % 2, 0)))
    rows = plane[::2] + plane[1::2]
    return (rows[:, ::2] + rows[:, 1::2]) * 0.25

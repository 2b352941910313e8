"""How unlike two people look, by their signatures, and two scenes, by their layouts."""

import numpy as np
from numpy.typing import NDArray

from rayjobs.people import Floats, Signatures
from rayjobs.pose.cuts import Thumbnails, likeness, reduce

ALIKE = 25.0
"""The distance up to which two people in one place of one scene, at different times, are taken for one."""

_LEVELS = (255 * np.linspace(0, 1, 256) ** 0.7).astype(np.float32)  # Dark clothes differ by few levels.
# Brightness counts for less than hue, since it changes with the light.
_AXES = np.array([[1 / 6, 1, -0.75], [1 / 6, 0, 1.5], [1 / 6, -1, -0.75]], np.float32)
_PART_WEIGHTS = np.array([0.5, 0.3, 1, 1, 1, 1, 1], np.float32)  # A head changes as it turns.
_MAX_PART_DISTANCE = 60
"""So that one part, which a caption or a hand may hide, does not decide alone."""
_MIN_WEIGHT = 0.75
_SCENE_LIKENESS, _SCENE_LEVELS = 0.75, 24


def colours_of(signatures: Signatures) -> Floats:
    """(..., parts, 3), in a space in which distances compare. NaN for a part that is not seen."""
    return np.where(signatures[..., :1] > 0, _LEVELS[signatures] @ _AXES, np.float32(np.nan))


def typical(colours: Floats) -> Floats:
    """(N, parts, 3) -> (parts, 3): the median of each part that is seen in a fair share of them."""
    counts = np.count_nonzero(~np.isnan(colours), axis=0)
    medians = np.take_along_axis(np.sort(colours, axis=0), counts[None] // 2, axis=0)[0]
    return np.where(4 * counts >= len(colours), medians, np.float32(np.nan))


def distance(first: Floats, second: Floats, most: float = _MAX_PART_DISTANCE) -> Floats:
    """Between (..., parts, 3) colours, over the parts that both show. NaN if those are too few to tell."""
    apart = np.minimum(np.sqrt(np.square(first - second).sum(axis=-1)), most)
    is_shared = ~np.isnan(apart)
    weights = is_shared @ _PART_WEIGHTS
    total = np.where(is_shared, apart, 0) @ _PART_WEIGHTS
    return np.asarray(total / np.where(weights >= _MIN_WEIGHT, weights, np.nan), np.float32)


def layouts_of(thumbnails: Thumbnails) -> NDArray[np.uint8]:
    """(frames, 3, 4, 4): so coarse that a move of the people, or a closer framing, alters them little."""
    return reduce(reduce(thumbnails.astype(np.float32)).astype(np.float32))


def is_same_scene(first: Floats, second: Floats) -> bool:
    """By their layouts. A reverse shot in the same room is another scene."""
    return likeness(first, second) > _SCENE_LIKENESS and bool(np.abs(first - second).mean() < _SCENE_LEVELS)

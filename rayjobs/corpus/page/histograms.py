"""A histogram of the videos for each figure that `--where` can use. Each bar has its own condition."""

from collections.abc import Sequence
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rayjobs.corpus.flags import FLAG_COLUMNS
from rayjobs.corpus.stats import COLUMNS, Stats

_MAX_BARS = 10
_LONG_TAIL = 20  # From this ratio of the largest value to the median, even bars would show just one.
_MEANINGS = {
    "frames": "stored frames",
    "seconds": "length",
    "people": "most in one frame",
    "tracks": "in all",
    "person": "share of frames",
    "hands": "frames with either",
    "left_hand": "share of frames",
    "right_hand": "share of frames",
    "face": "share of frames",
    "confidence": "mean score",
    **dict.fromkeys(FLAG_COLUMNS.values(), "flag"),
}


class Bar(NamedTuple):
    label: str  # its lowest value
    condition: str
    videos: int


class Histogram(NamedTuple):
    column: str
    meaning: str
    bars: list[Bar]
    has_ranges: bool  # If not, each bar is one whole number.


def histograms_of(rows: Sequence[Stats]) -> list[Histogram]:
    columns = [name for name, kind in COLUMNS.items() if kind is not str] if rows else []
    return [_histogram(name, np.array([row[name] for row in rows], float)) for name in columns]


def _histogram(column: str, values: NDArray[np.float64]) -> Histogram:
    is_whole = COLUMNS[column] is int
    if column in FLAG_COLUMNS.values():
        lows = [0.0, 1.0]
    elif is_whole or column == "seconds":
        lows = _round_lows(values, is_whole)
    else:
        lows = [tenths / 10 for tenths in range(10)]
    counts = np.bincount(np.searchsorted(lows, values, side="right") - 1, minlength=len(lows)).tolist()
    has_ranges = not (is_whole and lows[-1] == len(lows) - 1 and values.max() <= lows[-1])
    if has_ranges:
        conditions = [f"{low:.12g} <= {column} < {high:.12g}" for low, high in pairwise(lows)]
        conditions.append(f"{column} >= {lows[-1]:.12g}")
    else:
        conditions = [f"{column} == {low:g}" for low in lows]
    return Histogram(
        column, _MEANINGS[column], list(map(Bar, map(_label, lows), conditions, counts)), has_ranges
    )


def _round_lows(values: NDArray[np.float64], is_whole: bool) -> list[float]:
    """The bars' lowest values, from 0: in even steps, or for a long tail as in 1, 2, 5, 10."""
    largest = values.max()
    series = (float(f"{digit}e{power}") for power in count(0 if is_whole else -2) for digit in (1, 2, 5))
    median = float(np.median(values))
    # Even steps above 1 would also put the videos with nobody and with one person in the same bar.
    if largest > _LONG_TAIL * max(median, 1) or (is_whole and median < _MAX_BARS <= largest):
        lows = []
        while (low := next(series)) <= largest:
            lows.append(low)
        lows = [low for low in lows if low > values.min() / 2.5]
        while len(lows) >= _MAX_BARS:
            lows = lows[::2]
        return [0.0, *lows]
    step = next(step for step in series if largest < step * _MAX_BARS)
    # Rounded, so that a bar's edge is the very number that its condition gives.
    return [round(number * step, 2) for number in range(max(int(largest / step) + 1, _MAX_BARS // 2))]


def _label(value: float) -> str:
    for size, letter in ((1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{letter}"
    return f"{value:g}".removeprefix("0") or "0"

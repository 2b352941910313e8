"""Where a new shot begins, from a video's thumbnails.

Distances between pictures are in grey levels. No decision looks more than a few seconds to either side.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from rayjobs.people import Floats
from rayjobs.pose.transitions import dissolve_frames, fade_frames

THUMBNAIL_SHAPE = (3, 16, 16)
Thumbnails = NDArray[np.uint8]
"""(frames, *THUMBNAIL_SHAPE)."""

_CONTEXT_S, _BLOCK_FRAMES = 4.0, 2048

_LEAST_LEVELS = 6
_CAPTION_ROWS, _CAPTION_SHARE = 5, 0.8
"""With this share of a change in so few rows of the thumbnail, it is a caption's."""
_NEIGHBOURS_S = 0.25
_SUDDEN, _SUDDEN_IF_ALIKE = 1.5, 3.5
"""How many times its neighbours' a step must be, between unlike pictures and between like ones."""
_ALIKE = 0.75
"""The correlation above which two pictures may show one scene."""
BLACK_LEVELS = 4
_FLASH_S = 0.25
_JERKS, _JERKS_S = 4, 1.5
"""So many like steps, within so long to either side, are the source's own rate."""
_MAX_SHIFT_CELLS = 3

_BLANK_CONTRAST, _DIP, _FADE_S = 3.0, 0.3, 1.5
"""In a fade, the contrast dips below that share of the highest within so long to either side."""

_DISSOLVE_HALVES_S = (0.125, 0.25, 0.5, 1.0)
_DISSOLVE_LEVELS, _DISSOLVE_SHARE, _DISSOLVE_ALIKE = 15, 0.3, 0.8
DISSOLVE_DETOUR = 1.12
"""The way through a dissolve's middle picture is at most this much longer than the straight one."""


class Cut(NamedTuple):
    position: int  # of the new shot's first frame, from 0
    transition: range  # the frames of its dissolve or fade; a hard cut has none

    def moved(self, offset: int) -> "Cut":
        return Cut(
            self.position + offset, range(self.transition.start + offset, self.transition.stop + offset)
        )


def reduce(thumbnails: Floats) -> Thumbnails:
    """To half as many cells a side."""
    rows = thumbnails[..., ::2, :] + thumbnails[..., 1::2, :]
    reduced: Thumbnails = np.rint((rows[..., ::2] + rows[..., 1::2]) / 4).astype(np.uint8)
    return reduced


class CutFinder:
    """Give it a video's thumbnails in order, in runs of any length: the cuts don't depend on those."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._context = max(round(_CONTEXT_S * rate), 8)
        self._held = np.zeros((0, *THUMBNAIL_SHAPE), np.uint8)
        self._first_held = 0
        self._decided = 0
        self._cuts: list[Cut] = []

    def add(self, thumbnails: Thumbnails) -> None:
        self._held = np.concatenate([self._held, thumbnails])
        while self._first_held + len(self._held) >= self._decided + _BLOCK_FRAMES + self._context:
            self._decide_block()

    def finish(self) -> list[Cut]:
        while self._decided < self._first_held + len(self._held):
            self._decide_block()
        return self._cuts

    def _decide_block(self) -> None:
        block = range(self._decided, self._decided + _BLOCK_FRAMES)
        found = find_cuts(self._held[: block.stop + self._context - self._first_held], self._rate)
        self._cuts += [
            cut.moved(self._first_held) for cut in found if cut.position + self._first_held in block
        ]
        dropped = min(max(block.stop - self._context - self._first_held, 0), len(self._held))
        self._held = self._held[dropped:]
        self._first_held += dropped
        self._decided = block.stop


def find_cuts(thumbnails: Thumbnails, rate: float) -> list[Cut]:
    """In order. `rate` is in thumbnails a second."""
    frames = thumbnails.astype(np.float32)
    contrasts = frames.reshape(len(frames), 3, -1).std(axis=2).mean(axis=1)
    hard = [cut for cut in sudden_steps(frames, rate) if _is_cut(frames, cut, rate)]
    cuts = [Cut(cut, range(cut, cut)) for cut in hard]
    # Each claims some frames to either side. Of those that overlap, the first one counts.
    claims = dict.fromkeys(hard, 0)

    def claim(cut: int, reach: int) -> bool:
        is_free = all(abs(cut - other) > reach + taken for other, taken in claims.items())
        if is_free:
            claims[cut] = reach
        return is_free

    for cut in _ends_of_fades(contrasts, rate):
        if not _is_flash(frames, cut, rate) and claim(cut, round(_FADE_S * rate / 4)):
            cuts.append(Cut(cut, fade_frames(contrasts, cut, rate)))
    for cut, half in _dissolves(frames, rate):
        if claim(cut, half):
            cuts.append(Cut(cut, dissolve_frames(frames, cut, half, rate)))
    return sorted(cuts, key=lambda cut: cut.position)


def sudden_steps(frames: Floats, rate: float) -> list[int]:
    """Return the frames that may follow a hard cut. With fewer neighbours to look at, it only finds more."""
    if len(frames) < 2:
        return []
    changes = np.abs(frames[1:] - frames[:-1])
    steps = changes.reshape(len(changes), -1).mean(axis=1)
    if steps.max() <= _LEAST_LEVELS / 12:
        return []
    reach = max(round(_NEIGHBOURS_S * rate), 2)
    # The largest is the step itself, and the next may be another cut.
    usual = np.sort(sliding_window_view(np.pad(steps, reach), 2 * reach + 1), axis=1)[:, -3]
    found = []
    for step in np.flatnonzero(steps > np.maximum(_SUDDEN * usual, _LEAST_LEVELS / 12)).tolist():
        before, after = frames[step], frames[step + 1]
        is_sudden = steps[step] > _SUDDEN_IF_ALIKE * usual[step] or likeness(before, after) < _ALIKE
        if is_sudden and _distance(before, after) > _LEAST_LEVELS and not _is_caption(changes[step]):
            found.append(step + 1)
    return found


def _is_dissolve(first: Floats, middle: Floats, last: Floats) -> bool:
    """Whether the middle picture is a mix of two unlike ones."""
    straight = _distance(first, last)
    way = _distance(first, middle) + _distance(middle, last)
    if (
        straight <= _DISSOLVE_LEVELS
        or way >= DISSOLVE_DETOUR * straight
        or likeness(first, last) >= _DISSOLVE_ALIKE
    ):
        return False
    # In a small thumbnail, somebody who moves slowly before a plain wall looks like a mix too.
    changed = (np.abs(first - last).max(axis=0) > _DISSOLVE_LEVELS).mean()
    return bool(changed > _DISSOLVE_SHARE) and _left_by_shift(first, last, np.mean) > 1 / 2


def _is_caption(change: Floats) -> bool:
    rows = np.square(change).sum(axis=(0, 2))
    return bool(sliding_window_view(rows, _CAPTION_ROWS).sum(axis=1).max() > _CAPTION_SHARE * rows.sum())


def _is_cut(frames: Floats, cut: int, rate: float) -> bool:
    before, after = frames[cut - 1], frames[cut]
    if likeness(before, after) > _ALIKE and (_is_relit(before, after) or _is_one_of_many(frames, cut, rate)):
        return False
    return not (_is_flash(frames, cut, rate) or _is_jolt(before, after))


def _is_one_of_many(frames: Floats, cut: int, rate: float) -> bool:
    """As each new picture is, where the source has far fewer of them than the video has frames."""
    reach = max(round(_JERKS_S * rate), 6 * _JERKS)
    near = frames[max(cut - reach, 0) : cut + reach]
    steps = distances(near[1:], near[:-1])
    own = _distance(frames[cut - 1], frames[cut])
    is_like_it = (steps[:-1] > own / 2) & (steps[:-1] < 2 * own) & (steps[1:] < own / 2)
    return int(is_like_it.sum()) >= _JERKS


def _is_flash(frames: Floats, cut: int, rate: float) -> bool:
    """Whether the picture is back within a moment, be this the flash's start or its end."""
    reach = max(round(_FLASH_S * rate), 2)
    step = _distance(frames[cut - 1], frames[cut])
    pairs = product(range(max(cut - reach, 0), cut), range(cut, min(cut + reach, len(frames))))
    return any(
        _distance(frames[first], frames[last]) < step / 2 and likeness(frames[first], frames[last]) > _ALIKE
        for first, last in pairs
        if last - first <= reach
    )


def _is_relit(before: Floats, after: Floats) -> bool:
    """Whether a change of brightness explains most of the difference."""
    gain = float(after.std() / max(before.std(), _BLANK_CONTRAST))
    relit = (before - before.mean()) * gain + after.mean()
    return _distance(relit, after) < _distance(before, after) / 2


def _is_jolt(before: Floats, after: Floats) -> bool:
    """Of the camera. The median tells it from somebody who has jumped before a wall that stays."""
    return _left_by_shift(before, after, np.mean) < 1 / 3 and _left_by_shift(before, after, np.median) < 1 / 2


def _left_by_shift(before: Floats, after: Floats, average: Callable[..., Any]) -> float:
    """The share of their difference that the best shift of the whole picture leaves."""
    edge = _MAX_SHIFT_CELLS
    inner = after[:, edge:-edge, edge:-edge]
    errors = average(np.abs(sliding_window_view(before, inner.shape)[0] - inner), axis=(2, 3, 4)) + 1
    return float(errors.min() / errors[edge, edge])


def _ends_of_fades(contrasts: Floats, rate: float) -> Iterator[int]:
    """Where a picture comes back after it has faded to a plain colour, or nearly."""
    reach = max(round(_FADE_S * rate), 2)
    padded = sliding_window_view(np.pad(contrasts, reach), reach)
    before, after = padded[: len(contrasts)].max(axis=1), padded[reach + 1 :].max(axis=1)
    is_low = (contrasts < _DIP * after) & ((contrasts < _DIP * before) | (contrasts < _BLANK_CONTRAST))
    is_low &= after > 3 * _BLANK_CONTRAST
    for end in (np.flatnonzero(is_low[:-1] & ~is_low[1:]) + 1).tolist():
        is_opening = end <= 2 * reach and contrasts[: end - 1].max(initial=0) < contrasts[end]
        if contrasts[end] > 1.1 * contrasts[end - 1] and not is_opening:
            yield end


def _dissolves(frames: Floats, rate: float) -> Iterator[tuple[int, int]]:
    """The middle of each, and half of its length in frames. The best come first."""
    halves = sorted({max(round(half_s * rate), 1) for half_s in _DISSOLVE_HALVES_S})
    found = []
    for half in (half for half in halves if 2 * half < len(frames)):
        near, far = (distances(frames[lag:], frames[:-lag]) for lag in (half, 2 * half))
        out, back = near[:-half], near[half:]
        is_between = (
            (out + back < DISSOLVE_DETOUR * far)
            & (np.minimum(out, back) > far / 3)
            & (far > _DISSOLVE_LEVELS)
        )
        for first in np.flatnonzero(is_between).tolist():
            start, end = frames[first], frames[first + 2 * half]
            fainter, stronger = sorted((float(start.std()), float(end.std())))
            if fainter > _DIP * stronger and _is_dissolve(
                start, frames[first + half], end
            ):  # not half a fade
                found.append((-far[first], first + half, half))
    return ((middle, half) for _, middle, half in sorted(found))


def _distance(first: Floats, second: Floats) -> float:
    return float(distances(first, second))


def distances(first: Floats, second: Floats) -> Floats:
    """The root of the mean square difference, for each pair of thumbnails."""
    difference = (first - second).reshape(*first.shape[:-3], math.prod(first.shape[-3:]))
    roots: Floats = np.sqrt(np.einsum("...i,...i", difference, difference) / difference.shape[-1])
    return roots


def likeness(first: Floats, second: Floats) -> float:
    """Their correlation, without black bars."""
    is_lit = np.maximum(first, second).max(axis=0) > BLACK_LEVELS
    if is_lit.any():
        rows, columns = is_lit.any(axis=1), is_lit.any(axis=0)
        first, second = first[:, rows][:, :, columns], second[:, rows][:, :, columns]
    spreads = float(first.std() * second.std())
    return float(((first - first.mean()) * (second - second.mean())).mean()) / max(spreads, 1)

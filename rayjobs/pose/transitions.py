"""Which frames a dissolve or a fade takes up, once its cut is known."""

import numpy as np

from rayjobs.people import Floats

_LONGEST_SIDE_S = 1.5
_LOOK_AHEAD_S = 0.125
"""A frame may be repeated, so one still step does not end a transition."""
_LEAST_PACE = 0.3
"""A transition goes on while the picture changes at this share of its pace so far."""
_DARK_SHARE = 0.1


def dissolve_frames(frames: Floats, middle: int, half: int, rate: float) -> range:
    """Of a dissolve at `middle`, which was found by comparing the frames `half` to either side."""
    reach = _reach(rate)
    first = max(middle - reach, 0)
    direction = frames[middle + half] - frames[middle - half]
    progress = np.tensordot(frames[first : middle + reach + 1], direction, axes=direction.ndim)
    before = _rise_length(-progress[middle - first :: -1], rate)
    after = _rise_length(progress[middle - first :], rate)
    return range(middle - before, middle + after + 1)


def fade_frames(contrasts: Floats, cut: int, rate: float) -> range:
    """Of a fade out and in, whose picture begins to come back at `cut`."""
    reach = _reach(rate)
    after = _rise_length(contrasts[cut - 1 : cut + reach], rate)
    backwards = contrasts[max(cut - 2 * reach, 0) : cut][::-1]
    darkest = int(backwards[:reach].argmin())
    is_lit = backwards[darkest:] > backwards[darkest] + _DARK_SHARE * np.ptp(backwards)
    dark = darkest + max(int(is_lit.argmax()) - 1, 0)
    before = dark + _rise_length(backwards[dark : dark + reach], rate)
    return range(cut - 1 - before, cut + after)


def _reach(rate: float) -> int:
    return max(round(_LONGEST_SIDE_S * rate), 2)


def _rise_length(values: Floats, rate: float) -> int:
    """For how many steps the values keep on rising."""
    ahead = max(round(_LOOK_AHEAD_S * rate), 1)
    last = len(values) - 1
    for step in range(1, last):
        pace = max(values[step] - values[0], 0) / step
        if values[min(step + ahead, last)] - values[step] <= _LEAST_PACE * pace * ahead and pace:
            return step
    return max(last, 0)

"""Messages for the user: counts, times and users' names, as they are printed."""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")

_PROGRESS_EVERY_S = 5.0


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def in_notebook() -> bool:
    """Whether this is a Jupyter kernel, or another that is built on it, such as Colab's."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def with_progress(items: Sequence[Item], verb: str, noun: str) -> Iterator[Item]:
    """Yield the items, and say every few seconds how many are done."""
    told_at = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() - told_at > _PROGRESS_EVERY_S:
            told_at = time.monotonic()
            say(f"progress: {verb} {done:,} of {len(items):,} {noun}")


def duration(seconds: float) -> str:
    if seconds < 99.5:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    if minutes < 100:
        return f"{minutes} min"
    return f"{minutes // 60} h {minutes % 60:02d} min" if minutes < 48 * 60 else f"{minutes / 1440:.1f} days"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"


def three_figures(value: float) -> str:
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def printable(text: str) -> str:
    """One line that any terminal takes: a file's name may hold control characters, or bytes of no text."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))

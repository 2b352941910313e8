"""The one rule for "done": an output is done only if what it was made from is what is asked for now."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rayjobs.errors import UsageError

WHOLE = ""
"""The span of a whole video."""


@dataclass(frozen=True)
class MadeFrom:
    """What an output was made from, or what it is to be made from.

    A part is None where it is not known: an earlier release did not record it, or the source is gone.

    Attributes:
        source: Anything that changes when the source does, such as a digest.
        span: The seconds of a clip, as in "12.5-15", or WHOLE.
        settings: Those that shape the output, by the names that users type. One that is left out is at its
            default, which is not the same as None.
    """

    source: str | None = None
    span: str | None = None
    settings: Mapping[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Consent:
    """The user's answers to changes that a command does not act on unasked."""

    force: bool = False
    keep_results: bool = False

    def __post_init__(self) -> None:
        if self.force and self.keep_results:
            raise UsageError("--force redoes the results, and --keep-results keeps them: give just one")


class Difference(NamedTuple):
    name: str  # "source", "span", or a setting's
    made_with: str
    asked: str


def differences(recorded: MadeFrom, asked: MadeFrom) -> list[Difference]:
    """Return what keeps an output from being done. A part that either side does not know is no difference."""
    pairs = [("source", recorded.source, asked.source), ("span", recorded.span, asked.span)]
    for name in dict.fromkeys([*recorded.settings, *asked.settings]):
        pairs.append((name, recorded.settings.get(name, ""), asked.settings.get(name, "")))
    return [
        Difference(name, then, now)
        for name, then, now in pairs
        if then is not None and now is not None and then != now
    ]


def describe_span(span: str) -> str:
    if span == WHOLE:
        return "the whole video"
    return f"frames {span[1:]}" if span.startswith("f") else f"seconds {span}"

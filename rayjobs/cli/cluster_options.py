"""What the commands that look at clusters share."""

from collections.abc import Sequence
from typing import Annotated

from typer import Option

from rayjobs.cluster.logs import say

ClusterId = Annotated[
    str | None,
    Option("--cluster", metavar="ID", envvar="RAYJOBS_CLUSTER", help="Which cluster, if you have several."),
]


def print_table(titles: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str) -> None:
    """Plain columns that are never cut or wrapped, so that an id can be copied or picked out with awk."""
    if not rows:
        say(if_empty)
        return
    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]
    for row in (titles, *rows):
        print("  ".join(map(str.ljust, row, widths)).rstrip())

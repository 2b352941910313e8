"""`rayjobs clips`: from a dataset to a table of clips that are worth training on."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from rayjobs.cli import command
from rayjobs.cli.corpus import Cluster, Dataset, Local, workers
from rayjobs.cli.options import finite
from rayjobs.cli.training import list_skipped
from rayjobs.console import counted, printable, say
from rayjobs.errors import UsageError

_PIXELS_WEIGHT = 100  # Decoding a video takes at least so many times as long as reading its poses.


@command()
def clips(
    dataset: Dataset,
    min_seconds: Annotated[
        float, Option(min=0, callback=finite, metavar="S", help="Drop shorter clips.")
    ] = 2,
    max_seconds: Annotated[
        float, Option(min=0.01, callback=finite, metavar="S", help="Split longer ones. A cue is dropped.")
    ] = 60,
    bridge_seconds: Annotated[
        float, Option(min=0, callback=finite, metavar="S", help="The person may be missing for so long.")
    ] = 0.25,
    person: Annotated[
        str,
        Option(
            metavar="WHO",
            help="For each shot: largest, signer, FILE.py:FUNCTION. For each result: dominant, a track's id.",
        ),
    ] = "largest",
    where: Annotated[
        str | None,
        Option(metavar="CONDITION", help='On the table\'s columns: "people == 1 and facing > 0.7".'),
    ] = None,
    captions: Annotated[
        Path | None, Option(metavar="DIR|PATTERN", help="A clip for each cue of these .vtt or .srt files.")
    ] = None,
    pixels: Annotated[
        bool, Option("--pixels", help="Add brightness and sharpness, even if --where names neither.")
    ] = False,
    local: Local = False,
    cluster: Cluster = None,
) -> None:
    """Print CSV with a row for each clip of one person in one shot, and say what each rule took away."""
    from rayjobs.corpus.clips import table
    from rayjobs.corpus.clips.curation import curate
    from rayjobs.corpus.clips.finding import Request
    from rayjobs.corpus.clips.stretches import Lengths
    from rayjobs.corpus.clips.summary import summary_lines
    from rayjobs.corpus.datasets import require_dataset
    from rayjobs.corpus.samples.person import checked
    from rayjobs.corpus.verify import list_results
    from rayjobs.storage.reading import real_path

    if min_seconds > max_seconds:
        raise UsageError(f"--min-seconds {min_seconds:g} is above --max-seconds {max_seconds:g}")
    require_dataset(dataset)
    with redirect_stdout(sys.stderr):  # What a user's function prints must stay out of the table.
        who = checked(person)
    lengths = Lengths(min_seconds, max_seconds, bridge_seconds)
    request = Request(real_path(dataset), who, lengths, where, captions, pixels)
    weight = _PIXELS_WEIGHT if request.needs_pixels else 1
    finished, unfinished = list_results(dataset)
    if not finished:
        raise UsageError(f"{dataset}: holds no finished result")

    with workers("clips", dataset, finished, local, cluster, weight) as on_ray, redirect_stdout(sys.stderr):
        curated = curate(request, finished, on_ray=on_ray)
    columns = table.columns_of(bool(captions), request.needs_pixels)
    table.write_csv((clip.row for clip in curated.clips), columns, sys.stdout)
    sys.stdout.flush()  # A full disk must fail the command before it reports success.

    for line in summary_lines(request, curated):
        say(printable(line))
    if unfinished:
        say(f"{counted(len(unfinished), 'video')} not read, awaiting extraction.")
    list_skipped(curated.left_out)
    raise Exit(1 if curated.left_out else 0)

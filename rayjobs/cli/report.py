"""`rayjobs report`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from rayjobs.cli import new_app
from rayjobs.cli.corpus_options import Cluster, Dataset, Local, workers
from rayjobs.errors import UsageError
from rayjobs.text import printable

app = new_app()


@app.command()
def report(
    dataset: Dataset,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="FILE", help="Where to write. [default: DATASET/report.html]"),
    ] = None,
    local: Local = False,
    cluster: Cluster = None,
) -> None:
    """Write one self-contained page: progress, failures, speed, confidence and the most doubtful videos."""
    from rayjobs.corpus.report import FILE_NAME, write_report
    from rayjobs.corpus.spread import require_dataset
    from rayjobs.corpus.summaries import Summaries
    from rayjobs.dataset.state import Status, read_state

    require_dataset(dataset)
    out = out or dataset
    out = out / FILE_NAME if out.is_dir() else out
    if not os.access(out.parent, os.W_OK):
        raise UsageError(f"{out.parent}: not a folder that you can write to; choose another with --out")
    state = read_state(dataset)
    summaries = Summaries.gather(
        dataset, [name for name, status in state.statuses.items() if status is Status.OK]
    )
    with workers("report", dataset, summaries.missing, local, cluster) as on_ray:
        summaries.complete(on_ray=on_ray)
    write_report(out, state, summaries)
    print(printable(str(out)))

"""`rayjobs export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from rayjobs.cli import new_app
from rayjobs.cli.corpus_options import Cluster, Dataset, Local, workers
from rayjobs.corpus.targets import Target
from rayjobs.text import counted, printable

app = new_app()


@app.command()
def export(
    dataset: Dataset,
    to: Annotated[Target, typer.Option(help="The format to write.", case_sensitive=False)],
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="Where to write. [default: DATASET-FORMAT]"),
    ] = None,
    main_person: Annotated[
        bool, typer.Option("--main-person", help="Keep only each video's dominant track.")
    ] = False,
    local: Local = False,
    cluster: Cluster = None,
) -> None:
    """Convert a dataset's finished videos into a new folder. Run again, it writes only what has changed."""
    from rayjobs.corpus.export import Export
    from rayjobs.corpus.spread import require_dataset
    from rayjobs.corpus.verify import list_results

    require_dataset(dataset)
    dataset = dataset.resolve()
    job = Export(dataset, (out or Path(f"{dataset}-{to}")).resolve(), to, main_person)
    job.check()
    finished, _ = list_results(dataset)
    due, failures = job.due(finished), 0
    with workers("export", dataset, due, local, cluster) as on_ray:
        for video_id, problem in job.run(due, on_ray=on_ray):
            print(printable(f"{video_id}: not exported: {problem}"), file=sys.stderr)
            failures += 1
    kept = len(finished) - len(due)
    remarks = [
        f"{count:,} {what}" for count, what in ((kept, "already there"), (failures, "failed")) if count
    ]
    print(", ".join([f"{counted(len(due) - failures, 'video')} exported", *remarks]), file=sys.stderr)
    print(printable(str(job.out)))
    raise typer.Exit(1 if failures else 0)

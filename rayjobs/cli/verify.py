"""`rayjobs verify`."""

import sys
from typing import Annotated

import typer

from rayjobs.cli import new_app
from rayjobs.cli.corpus_options import Cluster, Dataset, Local, workers
from rayjobs.text import counted, printable

app = new_app()
_NAMED_UNFINISHED = 10


@app.command()
def verify(
    dataset: Dataset,
    repair: Annotated[
        bool, typer.Option("--repair", help="Mark bad results for the next extraction. Deletes nothing.")
    ] = False,
    local: Local = False,
    cluster: Cluster = None,
) -> None:
    """Check that every result opens, is whole and finite, and matches its marker. Exits 1 if any is bad."""
    from rayjobs.corpus import verify as checks
    from rayjobs.corpus.spread import require_dataset

    require_dataset(dataset)
    finished, unfinished = checks.list_results(dataset)
    findings = []
    with workers("verify", dataset, finished, local, cluster) as on_ray:
        for finding in checks.verify(dataset, finished, on_ray=on_ray):
            print(printable(f"{finding.video_id}: {finding.problem}"), flush=True)
            findings.append(finding)
    bad = len(findings)
    print(f"{counted(len(finished), 'video')} checked: {len(finished) - bad:,} ok, {bad:,} bad")
    if unfinished:
        names = ", ".join(unfinished[:_NAMED_UNFINISHED]) + "..." * (len(unfinished) > _NAMED_UNFINISHED)
        print(
            printable(f"{counted(len(unfinished), 'video')} not checked, awaiting extraction: {names}"),
            file=sys.stderr,
        )
    if findings and repair:
        print(
            f"{counted(checks.repair(dataset, findings), 'video')} marked for the next extraction.",
            file=sys.stderr,
        )
    elif any(finding.is_damage for finding in findings):
        print("To have the next extraction redo them, add --repair.", file=sys.stderr)
    raise typer.Exit(1 if findings else 0)

"""`rayjobs verify` and `report`: how a dataset came out."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from rayjobs.cli import command
from rayjobs.console import counted, printable
from rayjobs.errors import UsageError
from rayjobs.storage.reading import is_folder

Dataset = Annotated[Path, Argument(help="A native or SignVerse dataset's folder.")]
Local = Annotated[bool, Option("--local", help="Work on this machine, however large the dataset.")]
Cluster = Annotated[str | None, Option(metavar="ID", help="Work on this cluster, however small the dataset.")]


@contextmanager
def workers(
    name: str, dataset: Path, video_ids: Sequence[str], local: bool, cluster: str | None, weight: int = 1
) -> Iterator[bool]:
    """Whether these videos go to Ray, which is then connected. Exits once a cluster has run the command."""
    from rayjobs.corpus.datasets import is_large

    if not cluster and not is_large(dataset, video_ids, weight):
        yield False
        return

    from rayjobs.cluster.client import hand_off
    from rayjobs.cluster.session import ray_session

    status = hand_off(sys.argv[1:], name=name, local=local, cluster=cluster, detach=False)
    if status is not None:
        raise Exit(status)
    print(f"Reading {counted(len(video_ids), 'video')} on Ray.", file=sys.stderr)
    with ray_session(local=local, gpus=0):
        yield True


_NAMED_UNFINISHED = 10


@command()
def verify(
    dataset: Dataset,
    repair: Annotated[
        bool, Option("--repair", help="Mark bad results for the next extraction. Deletes nothing.")
    ] = False,
    local: Local = False,
    cluster: Cluster = None,
) -> None:
    """Check that every result opens, is whole and finite, and matches its marker. Exits 1 if any is bad."""
    from rayjobs.corpus import verify as checks
    from rayjobs.corpus.datasets import require_dataset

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
    raise Exit(1 if findings else 0)


@command()
def report(
    dataset: Dataset,
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="FILE", help="Where to write. [default: DATASET/report.html]"),
    ] = None,
    overlays: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="Link to the overlays that render drew there. [default: DATASET-overlays]"
        ),
    ] = None,
    local: Local = False,
    cluster: Cluster = None,
) -> None:
    """Write one self-contained page: progress, failures, speed, histograms, and the videos to check."""
    from rayjobs.corpus.datasets import require_dataset
    from rayjobs.corpus.render import overlay_folder
    from rayjobs.corpus.report import FILE_NAME, check_place, write_report
    from rayjobs.corpus.summaries import Summaries
    from rayjobs.engine.state.failures import Status
    from rayjobs.engine.state.status import read_state

    require_dataset(dataset)
    if overlays and not is_folder(overlays):
        raise UsageError(f"{overlays}: no such folder")
    out = out or dataset
    out = out / FILE_NAME if is_folder(out) else out
    check_place(out)
    if not os.access(out.parent, os.W_OK):
        raise UsageError(f"{out.parent}: not a folder that you can write to; choose another with --out")
    state = read_state(dataset)
    summaries = Summaries.gather(
        dataset, [name for name, status in state.statuses.items() if status is Status.OK]
    )
    with workers("report", dataset, summaries.missing, local, cluster) as on_ray:
        summaries.complete(on_ray=on_ray)
    write_report(out, state, summaries, overlays or overlay_folder(dataset))
    print(printable(str(out)))

"""`rayjobs verify`, `report`, `export` and `render`: the commands for a finished dataset."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from rayjobs.cli import command
from rayjobs.console import counted, printable
from rayjobs.dataset.layout import Target
from rayjobs.errors import UsageError
from rayjobs.storage.reading import is_folder, real_path

Dataset = Annotated[Path, Argument(help="A native or SignVerse dataset's folder.")]
Local = Annotated[bool, Option("--local", help="Work on this machine, however large the dataset.")]
Cluster = Annotated[str | None, Option(metavar="ID", help="Work on this cluster, however small the dataset.")]


@contextmanager
def workers(
    name: str, dataset: Path, video_ids: Sequence[str], local: bool, cluster: str | None
) -> Iterator[bool]:
    """Whether these videos go to Ray, which is then connected. Exits once a cluster has run the command."""
    from rayjobs.corpus.spread import is_large

    if not cluster and not is_large(dataset, video_ids):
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
    raise Exit(1 if findings else 0)


@command()
def report(
    dataset: Dataset,
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="FILE", help="Where to write. [default: DATASET/report.html]"),
    ] = None,
    local: Local = False,
    cluster: Cluster = None,
) -> None:
    """Write one self-contained page: progress, failures, speed, confidence and the flagged videos."""
    from rayjobs.corpus.report import FILE_NAME, check_place, write_report
    from rayjobs.corpus.spread import require_dataset
    from rayjobs.corpus.summaries import Summaries
    from rayjobs.dataset.state.failures import Status
    from rayjobs.dataset.state.status import read_state

    require_dataset(dataset)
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
    write_report(out, state, summaries)
    print(printable(str(out)))


@command()
def export(
    dataset: Dataset,
    to: Annotated[Target, Option(help="The format to write.", case_sensitive=False)],
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="DIR", help="Where to write. [default: DATASET-FORMAT]"),
    ] = None,
    main_person: Annotated[
        bool, Option("--main-person", help="Keep only each video's dominant track.")
    ] = False,
    local: Local = False,
    cluster: Cluster = None,
) -> None:
    """Convert a dataset's finished videos into a new folder. Run again, it writes only what has changed."""
    from rayjobs.corpus.export import Export
    from rayjobs.corpus.spread import require_dataset
    from rayjobs.corpus.verify import list_results

    require_dataset(dataset)
    dataset = real_path(dataset)
    job = Export(dataset, real_path(out or f"{dataset}-{to}"), to, main_person)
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
    raise Exit(1 if failures else 0)


@command()
def render(
    result: Annotated[
        Path, Argument(metavar="VIDEO_DIR", help="A video's folder in a dataset, or its poses.npz.")
    ],
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="FILE", help="Where to write. [default: VIDEO_DIR/skeletons.mp4]"),
    ] = None,
    black: Annotated[bool, Option("--black", help="Draw on black, not over the source.")] = False,
    source: Annotated[
        Path | None, Option(metavar="PATH", help="The source video, or its folder, if it has moved.")
    ] = None,
) -> None:
    """Draw a video's skeletons, as H.264 that a browser plays. Without a source, draw on black."""
    from rayjobs.corpus import render as drawing
    from rayjobs.dataset.layout import RESULT_FOLDER
    from rayjobs.dataset.loading import find_result, read_result

    if source and black:
        raise UsageError("--source can't be combined with --black")
    if source and not source.exists():
        raise UsageError(f"{source}: no such file or folder")
    path = find_result(result).absolute()
    poses = read_result(path)
    folder = path.parents[1] if path.parent.name == RESULT_FOLDER else path.parent
    out = out or folder
    out = out / drawing.FILE_NAME if is_folder(out) else out
    if out.suffix.lower() != ".mp4":
        raise UsageError(f"{out}: --out must end in .mp4, or be a folder that exists")

    if source and source.is_dir():
        source = drawing.source_in(source, poses.meta)
    elif not source and not black and not (source := drawing.find_source(poses.meta, folder.parent)):
        where = f"is no longer at {poses.meta.source}" if poses.meta.source else "was not found"
        print(
            printable(f"The source video {where}; drawing on black. Name it with --source."), file=sys.stderr
        )
    drawing.render(poses, out, source)
    print(printable(str(out)))

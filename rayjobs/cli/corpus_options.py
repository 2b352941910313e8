"""What verify, report and export share: their dataset, and where they run."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from rayjobs.text import counted

Dataset = Annotated[Path, typer.Argument(help="A native or SignVerse dataset's folder.")]
Local = Annotated[bool, typer.Option("--local", help="Work on this machine, however large the dataset.")]
Cluster = Annotated[
    str | None, typer.Option(metavar="ID", help="Work on this cluster, however small the dataset.")
]


@contextmanager
def workers(
    name: str, dataset: Path, video_ids: Sequence[str], local: bool, cluster: str | None
) -> Iterator[bool]:
    """Whether these videos go to Ray, which is then connected. Exits once a cluster has run the command."""
    from rayjobs.corpus.spread import is_large

    if not cluster and not is_large(dataset, video_ids):
        yield False
        return

    from rayjobs.cluster.routing import hand_off
    from rayjobs.cluster.session import ray_session

    status = hand_off(sys.argv[1:], name=name, local=local, cluster=cluster, detach=False)
    if status is not None:
        raise typer.Exit(status)
    print(f"Reading {counted(len(video_ids), 'video')} on Ray.", file=sys.stderr)
    with ray_session(local=local, gpus=0):
        yield True

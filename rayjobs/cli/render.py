"""`rayjobs render`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from rayjobs.cli import new_app
from rayjobs.errors import UsageError
from rayjobs.text import printable

app = new_app()


@app.command()
def render(
    result: Annotated[
        Path, typer.Argument(metavar="VIDEO_DIR", help="A video's folder in a dataset, or its poses.npz.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="FILE", help="Where to write. [default: VIDEO_DIR/skeletons.mp4]"
        ),
    ] = None,
    black: Annotated[bool, typer.Option("--black", help="Draw on black, not over the source.")] = False,
    source: Annotated[
        Path | None, typer.Option(metavar="PATH", help="The source video, or its folder, if it has moved.")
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
    out = out / drawing.FILE_NAME if out.is_dir() else out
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

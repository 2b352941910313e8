"""`rayjobs demo`: the whole product on sample clips, through the commands that a user would type."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from rayjobs.cli import new_app
from rayjobs.cli.main import main
from rayjobs.errors import UsageError
from rayjobs.files import write_text_atomically
from rayjobs.models.catalogue import folder_of, resolve
from rayjobs.models.samples import CREDIT, sample_clips

app = new_app()

_HEADING = "# Written by `rayjobs demo`."


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the manifest and poses go.")] = Path("demo"),
) -> None:
    """Fetch the holistic model and sample clips into the cache, extract their poses, and draw one clip."""
    from rayjobs import load
    from rayjobs.corpus.render import FILE_NAME, find_source, render

    # Absolute, so that the printed line works from any folder, and no name is taken for an option.
    out = out.absolute()
    manifest, dataset, drawn = out / "manifest.txt", out / "dataset", out / FILE_NAME
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out {out}: not a folder")
    if manifest.exists() and not manifest.read_bytes().startswith(_HEADING.encode()):
        raise UsageError(f"{manifest} is not the demo's own; choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    resolve("holistic")
    clips = sample_clips()
    write_text_atomically(manifest, "\n".join([f"{_HEADING} {CREDIT}.", *map(str, clips), ""]))

    arguments = ["extract", str(manifest), "--model", "holistic", "--out", str(dataset), "--local"]
    line = shlex.join(["rayjobs", *arguments])
    print(f"$ {line}", file=sys.stderr, flush=True)
    try:
        main(arguments)
    except SystemExit as ending:
        if ending.code:
            raise

    poses = load(dataset / clips[0].stem)
    render(poses, drawn, find_source(poses.meta, dataset))
    places = {
        "Model": folder_of("holistic"),
        "Clips": clips[0].parent,
        "Manifest": manifest,
        "Poses": dataset,
        "Watch": drawn,
    }
    print(*(f"{name + ':':10}{path}" for name, path in places.items()), sep="\n")
    print(f"It ran:   {line}")

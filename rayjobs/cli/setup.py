"""`rayjobs demo`, `doctor` and `models`: the commands for a new machine."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from rayjobs.cli import command, group
from rayjobs.cli.main import main
from rayjobs.cli.options import print_table
from rayjobs.console import say
from rayjobs.dataset.layout import check_output_folder
from rayjobs.errors import UsageError
from rayjobs.models import catalogue
from rayjobs.models.samples import CREDIT, copy_samples, sample_clips
from rayjobs.settings import suggestion
from rayjobs.storage.writing import write_text_atomically

_HEADING = "# Written by `rayjobs demo`."


@command()
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where the manifest and poses go.")] = Path("demo"),
    copy_clips: Annotated[
        Path | None, Option(metavar="DIR", help="Only copy the sample clips there, to try other commands on.")
    ] = None,
) -> None:
    """Fetch the holistic model and sample clips into the cache, extract their poses, and draw one clip."""
    if copy_clips:
        print(*copy_samples(copy_clips), sep="\n")
        say(f"{CREDIT}.")
        return

    from rayjobs import load
    from rayjobs.corpus.render import FILE_NAME, render
    from rayjobs.corpus.source_videos import find_source

    # Absolute, so that the printed line works from any folder, and no name is taken for an option.
    out = out.absolute()
    manifest, dataset, drawn = out / "manifest.txt", out / "dataset", out / FILE_NAME
    check_output_folder(out)
    if manifest.exists() and not manifest.read_bytes().startswith(_HEADING.encode()):
        raise UsageError(f"{manifest} is not the demo's own; choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    catalogue.resolve("holistic")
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
        "Model": catalogue.folder_of("holistic"),
        "Clips": clips[0].parent,
        "Manifest": manifest,
        "Poses": dataset,
        "Watch": drawn,
    }
    print(*(f"{name + ':':10}{path}" for name, path in places.items()), sep="\n")
    print(f"It ran:   {line}")


@command(no_args_is_help=False)
def doctor(
    provider: Annotated[Literal["cuda", "tensorrt"], Option(help="What each GPU must run.")] = "cuda",
) -> None:
    """Check Slurm, the shared folders, the models, and a real CUDA session and kernel on each GPU."""
    from rayjobs.doctor import check_everything

    has_failed = False
    for finding in check_everything(provider):
        has_failed |= finding.status == "FAIL"
        print(f"{finding.status:<5} {finding.subject}: {finding.text}", flush=True)
        if finding.remedy:
            print(f"      {finding.remedy}", flush=True)
    raise Exit(int(has_failed))


app = group("models", "List models, or fetch one into the cache. RAYJOBS_CACHE moves the cache.")


@app.command("list")
def list_models() -> None:
    """Show each model, and whether it is in the cache."""
    rows = []
    for name, source in catalogue.CATALOGUE.items():
        state = f"cached in {catalogue.folder_of(name)}" if catalogue.is_cached(name) else "not fetched"
        rows.append((name, f"{source.download_mb} MB", source.summary, state))
    print_table(("NAME", "DOWNLOAD", "MODEL", "STATE"), rows, if_empty="There is no model.")


@app.command()
def pull(names: Annotated[list[str], Argument(metavar="NAME...", help="dwpose or holistic.")]) -> None:
    """Fetch a model into the cache, check it, and print its folder."""
    for name in names:
        if name not in catalogue.CATALOGUE:
            raise UsageError(f"unknown model '{name}'{suggestion(name, catalogue.CATALOGUE)}")
    for name in names:
        catalogue.resolve(name)
        print(catalogue.folder_of(name))

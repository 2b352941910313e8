"""`rayjobs render`: a result's skeletons, or the conditioning videos of a result or a dataset."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from rayjobs.cli import command, options
from rayjobs.cli.corpus import Cluster, Local
from rayjobs.cli.training import Force, Person, Where, export_each
from rayjobs.console import printable, say
from rayjobs.errors import UsageError
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import exists, is_folder, real_path


@command()
def render(
    result: Annotated[
        Path,
        Argument(
            metavar="VIDEO_DIR|DATASET", help="A video's folder or its poses.npz; with --style, a dataset."
        ),
    ],
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="PATH", help="[default: VIDEO_DIR/skeletons.mp4, or DATASET-STYLE]"),
    ] = None,
    black: Annotated[bool, Option("--black", help="Draw on black, not over the source.")] = False,
    source: Annotated[
        Path | None, Option(metavar="PATH", help="The source video, or its folder, if it has moved.")
    ] = None,
    style: Annotated[
        Literal["dwpose", "mimicmotion", "wan"] | None, Option(help="That model's own drawing, on black.")
    ] = None,
    size: Annotated[str | None, Option(metavar="WxH", help="With --style. [default: the source's]")] = None,
    lossless: Annotated[bool, Option("--lossless", help="Exact RGB, which browsers don't play.")] = False,
    person: Person = None,
    where: Where = None,
    force: Force = False,
    keep_results: options.KeepResults = False,
    local: Local = False,
    cluster: Cluster = None,
) -> None:
    """Draw a video's skeletons over its source, as H.264. With --style, draw conditioning videos."""
    from rayjobs.archives.members import can_open
    from rayjobs.corpus import render as drawing
    from rayjobs.corpus.datasets import require_dataset
    from rayjobs.corpus.samples import person as choice
    from rayjobs.dataset.layout import RESULT_FOLDER, data_file
    from rayjobs.dataset.loading import find_result, read_result
    from rayjobs.dataset.provenance import Consent
    from rayjobs.export.videos import VIDEOS, Export

    if source and (black or style):
        raise UsageError(f"--source can't be combined with {'--black' if black else '--style'}")
    if source and not (exists(source) or can_open(source)):
        raise UsageError(f"{source}: no such file or folder")
    if size and not style:
        raise UsageError("--size needs a --style")
    look, who = drawing.Look(style, _size(size), lossless), None if person is None else choice.checked(person)
    refresh_from_root(result)
    if is_folder(result) and not (data_file(result) or data_file(result / RESULT_FOLDER)) and style:
        require_dataset(result)
        dataset = real_path(result)
        out = real_path(out or f"{dataset}-{style}")
        export_each(
            Export(dataset, out, VIDEOS, who, look, Consent(force, keep_results)), where, local, cluster
        )
    if where:
        raise UsageError("--where chooses among a dataset's videos, which are drawn with a --style")

    path = find_result(result).absolute()
    poses = read_result(path)
    poses = poses if who is None else choice.only(poses, choice.rows_of(poses, who))
    folder = path.parents[1] if path.parent.name == RESULT_FOLDER else path.parent
    out = out or folder
    out = out / (f"{style}.mp4" if style else drawing.FILE_NAME) if is_folder(out) else out
    if out.suffix.lower() != ".mp4":
        raise UsageError(f"{out}: --out must end in .mp4, or be a folder that exists")

    if source and source.is_dir():
        source = drawing.source_in(source, poses.meta)
    elif not (source or black or style) and not (source := drawing.find_source(poses.meta, folder.parent)):
        lost = f"is no longer at {poses.meta.source}" if poses.meta.source else "was not found"
        say(printable(f"The source video {lost}; drawing on black. Name it with --source."))
    drawing.render(poses, out, source, look)
    print(printable(str(out)))


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([1-9][0-9]{0,3})[xX]([1-9][0-9]{0,3})", text)
    if not match or max(map(int, match.groups())) > 8192:
        raise UsageError(f"--size must be a width and a height of up to 8192, as in 576x1024, not '{text}'")
    return int(match[1]), int(match[2])

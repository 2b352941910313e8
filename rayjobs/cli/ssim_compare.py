"""`rayjobs ssim compare`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from rayjobs.errors import RayjobsError, UsageError, VideoError


def compare(
    first: Annotated[Path, typer.Argument(metavar="A", help="A video, such as the reference.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="A video of the same size and frame count.")],
    metric: Annotated[Literal["ms-ssim", "ssim"], typer.Option(help="The measure of likeness.")] = "ms-ssim",
    min_mean: Annotated[
        float | None,
        typer.Option("--min-mean", "--threshold", min=-1, max=1, help="Fail if the mean is below this."),
    ] = None,
    min_frame: Annotated[
        float | None, typer.Option(min=-1, max=1, help="Fail if any frame is below this.")
    ] = None,
    picture: Annotated[
        Path | None, typer.Option(help="Write the worst frames beside their difference, as .png or .jpg.")
    ] = None,
    device: Annotated[Literal["cpu", "cuda"], typer.Option(help="Where to compute.")] = "cpu",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Compare two videos frame by frame, and fail if they are less alike than a threshold."""
    from rayjobs.ssim.compare import array_module, check_picture_name, compare_videos

    if picture:
        check_picture_name(picture)
    try:
        comparison = compare_videos(first, second, metric, array_module(device))
    except VideoError as error:
        raise UsageError(str(error)) from None
    shortfall = comparison.shortfall(min_mean, min_frame)
    print(json.dumps({**comparison.as_json(), "passed": not shortfall}) if as_json else comparison)
    if picture:
        comparison.write_picture(picture)
        print(f"Frame {comparison.worst_frame} of each, and their difference: {picture}", file=sys.stderr)
    if shortfall:
        raise RayjobsError(f"{first} and {second}: {shortfall}")

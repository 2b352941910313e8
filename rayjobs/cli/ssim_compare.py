"""`rayjobs ssim compare`."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rayjobs.errors import RayjobsError, UsageError, VideoError


class MetricName(StrEnum):
    MS_SSIM = "ms-ssim"
    SSIM = "ssim"


class DeviceName(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


def compare(
    first: Annotated[Path, typer.Argument(metavar="A", help="A video, such as the reference.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="A video of the same size and frame count.")],
    metric: Annotated[MetricName, typer.Option(help="The measure of likeness.")] = MetricName.MS_SSIM,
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
    device: Annotated[DeviceName, typer.Option(help="Where to compute.")] = DeviceName.CPU,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Compare two videos frame by frame, and fail if they are less alike than a threshold."""
    from rayjobs.ssim.compare import check_picture_name, compare_videos

    if picture:
        check_picture_name(picture)
    try:
        comparison = compare_videos(first, second, metric, device)
    except VideoError as error:
        raise UsageError(str(error)) from None
    shortfall = comparison.shortfall(min_mean, min_frame)
    print(json.dumps({**comparison.as_json(), "passed": not shortfall}) if as_json else comparison)
    if picture:
        comparison.write_picture(picture)
        print(f"Frame {comparison.worst_frame} of each, and their difference: {picture}", file=sys.stderr)
    if shortfall:
        raise RayjobsError(f"{first} and {second}: {shortfall}")

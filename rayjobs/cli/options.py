"""Options that several commands have, and tables as they print them."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from rayjobs.console import say


def count(help: str) -> Any:
    return Option(min=1, metavar="N", help=help)


def finite(number: float | None) -> float | None:
    if number is not None and not math.isfinite(number):
        raise BadParameter(f"{number} is not a finite number")
    return number


# Of the commands that run videos through the engine
Manifest = Annotated[
    Path, Argument(help="Video ids or paths, one a line; a table; a folder; or a tar or zip file.")
]
VideoDirs = Annotated[
    list[Path] | None, Option(metavar="DIR", help="A folder or archive of videos. Repeatable.")
]
Recursive = Annotated[bool, Option("--recursive", help="Take subfolders too; a/b.mp4 gets the id a__b.")]
Columns = Annotated[
    str | None,
    Option(
        metavar="ROLE=NAME,...",
        help="Columns for video, clip, start, end, clips, fps and text; ROLE= ignores. Also unit=, decimal=",
    ),
]
ImageFolders = Annotated[bool, Option("--image-folders", help="Take each folder of frames as a video.")]
Workers = Annotated[int | None, count("Actors in all. [default: fitted to the GPUs or cores]")]
Limit = Annotated[int | None, count("Take only the manifest's first N videos.")]
Force = Annotated[bool, Option("--force", help="Redo complete videos too.")]
KeepResults = Annotated[
    bool, Option("--keep-results", help="Your code or settings have changed, but keep the results so far.")
]
RetryFailed = Annotated[bool, Option("--retry-failed", help="Try failed and skipped videos again.")]
VideoTries = Annotated[int, count("Crashes after which a video is skipped.")]
GpuTries = Annotated[int, count("Failed starts after which a GPU is quarantined.")]
HangTimeout = Annotated[
    float, Option(min=1, metavar="SECONDS", help="Restart an actor that makes no progress so long.")
]

# Where a command runs
Local = Annotated[bool, Option("--local", help="Run on this machine, not on a cluster.")]
Detach = Annotated[bool, Option("--detach", help="Submit the job, print its id and return.")]
ClusterId = Annotated[
    str | None,
    Option("--cluster", metavar="ID", envvar="RAYJOBS_CLUSTER", help="Which cluster, if you have several."),
]

# What is asked of Slurm
Nodes = Annotated[int | None, Option("--nodes", "-n", "-N", min=1, metavar="N", help="How many nodes.")]
Gpus = Annotated[int | None, Option("--gpus", "-g", min=0, metavar="N", help="GPUs on each node.")]
GpuType = Annotated[str | None, Option("--gpu-type", metavar="TYPE", help="The kind of GPU, such as V100.")]
Cpus = Annotated[int | None, Option("--cpus", "-c", min=1, metavar="N", help="CPUs on each node.")]
Mem = Annotated[str | None, Option("--mem", metavar="SIZE", help="Memory on each node, such as 32G.")]
Time = Annotated[
    str | None, Option("--time", "-t", metavar="TIME", help="Minutes, HH:MM:SS or DAYS-HH:MM:SS.")
]
Qos = Annotated[str | None, Option("--qos", metavar="NAME", help="Slurm's quality of service.")]
Account = Annotated[str | None, Option("--account", "-A", metavar="NAME", help="The account to charge.")]
Partition = Annotated[str | None, Option("--partition", "-p", metavar="NAME", help="Slurm's partition.")]
Sbatch = Annotated[
    list[str] | None,
    Option("--sbatch", metavar="OPTION", help="A raw option, as in --sbatch=--exclusive. Repeatable."),
]
ProfileName = Annotated[
    str | None,
    Option("--profile", metavar="NAME", help="A site profile of rayjobs.toml; else the one for this host."),
]
Env = Annotated[
    str | None,
    Option("--env", metavar="NAME", help="A conda environment's name, or an environment's folder."),
]


def print_table(titles: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str) -> None:
    """Plain columns that are never cut or wrapped, so that an id can be copied or picked out with awk."""
    if not rows:
        say(if_empty)
        return
    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]
    for row in (titles, *rows):
        print("  ".join(map(str.ljust, row, widths)).rstrip())

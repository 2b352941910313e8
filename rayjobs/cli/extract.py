"""`rayjobs extract`"""

import math
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from rayjobs.cli import new_app
from rayjobs.dataset.layout import Format
from rayjobs.errors import UsageError

app = new_app()

_MAX_FPS = 1000


def _count(help: str, *flags: str) -> Any:
    return typer.Option(*flags, min=1, metavar="N", help=help)


def _flag(flag: str, help: str) -> Any:
    return typer.Option(flag, help=help)


@app.command()
def extract(
    context: typer.Context,
    manifest: Annotated[Path, typer.Argument(help="Video ids or paths, one a line; a CSV; or a folder.")],
    video_dir: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Where ids are looked up. Repeatable.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The dataset's folder.")] = Path("dataset"),
    model: Annotated[
        str, typer.Option(metavar="NAME|DIR", help="dwpose, holistic, or a folder with two networks.")
    ] = "dwpose",
    format: Annotated[Format | None, typer.Option(help="[default: the dataset's own, or native]")] = None,
    fps: Annotated[float, typer.Option(help="The rate at which frames are taken.")] = 24,
    frame_stride: Annotated[int, _count("Keep frames 1, 1+N, ... under their own numbers.")] = 1,
    detect_resolution: Annotated[int, _count("The shorter side of the working image.")] = 512,
    precision: Annotated[
        Literal["fp32", "fp16", "fp16-all"], typer.Option(help="On a GPU. fp16 is for the detector alone.")
    ] = "fp32",
    fast: Annotated[bool, _flag("--fast", "Turn on the next three options.")] = False,
    detect_every: Annotated[int | None, _count("Detect every Nth frame and interpolate the boxes.")] = None,
    tight_detector: Annotated[
        bool | None, typer.Option(help="Detect on the smallest rectangle; holistic then misses far people.")
    ] = None,
    decoder_scaling: Annotated[
        bool | None, typer.Option(help="Scale frames as the host converts them.")
    ] = None,
    provider: Annotated[
        Literal["auto", "cuda", "tensorrt", "cpu"], typer.Option(help="auto uses GPUs if there are any.")
    ] = "auto",
    decoder: Annotated[
        Literal["host", "nvdec"], typer.Option(help="nvdec decodes on the GPU, for when cores are few.")
    ] = "host",
    batch_size: Annotated[int, _count("Frames, and people, that a network takes at once.")] = 8,
    segment_frames: Annotated[int | None, _count("A segment's length. [default: fitted to the work]")] = None,
    workers: Annotated[int | None, _count("Actors in all. [default: fitted to the GPUs or cores]")] = None,
    workers_per_gpu: Annotated[int, _count("Actors that share each GPU.")] = 1,
    limit: Annotated[int | None, _count("Take only the manifest's first N videos.")] = None,
    force: Annotated[bool, _flag("--force", "Redo complete videos too.")] = False,
    retry_failed: Annotated[bool, _flag("--retry-failed", "Try failed and skipped videos again.")] = False,
    delete_source: Annotated[
        bool, _flag("--delete-source", "Delete each video once its result has been read back.")
    ] = False,
    max_video_tries: Annotated[int, _count("Crashes after which a video is skipped.")] = 3,
    max_gpu_tries: Annotated[int, _count("Failed starts after which a GPU is quarantined.")] = 3,
    hang_timeout: Annotated[
        float, typer.Option(min=1, metavar="SECONDS", help="Restart an actor that makes no progress so long.")
    ] = 300,
    plan: Annotated[bool, _flag("--plan", "Predict GPU-hours, disk and files; extract nothing.")] = False,
    local: Annotated[bool, _flag("--local", "Run on this machine, not on a cluster.")] = False,
    cluster: Annotated[
        str | None, typer.Option(metavar="ID", help="The cluster, if you have several.")
    ] = None,
    detach: Annotated[bool, _flag("--detach", "Submit the job, print its id and return.")] = False,
) -> None:
    """Turn the videos of a manifest into whole-body poses. Run it again to go on where it stopped."""
    from rayjobs.cluster.routing import hand_off
    from rayjobs.cluster.session import ray_session
    from rayjobs.dataset.manifest import read_manifest
    from rayjobs.extract import run
    from rayjobs.extract.request import Hardware, Patience, Request, Sampling
    from rayjobs.models.catalogue import resolve
    from rayjobs.pose.options import FAST, PoseOptions

    if not (math.isfinite(fps) and 0.001 <= fps <= _MAX_FPS):
        raise UsageError(f"--fps must be between 0.001 and {_MAX_FPS}, not {fps:g}")
    if decoder == "nvdec" and provider == "cpu":
        raise UsageError("--decoder nvdec decodes on a GPU, so it can't go with --provider cpu")
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out {out}: not a folder")
    given: dict[str, Any] = {
        "detect_resolution": detect_resolution,
        "precision": precision,
        "detect_every": detect_every,
        "tight_detector": tight_detector,
        "decoder_scaling": decoder_scaling,
    }
    options = replace(FAST if fast else PoseOptions(), **{k: v for k, v in given.items() if v is not None})

    def request() -> Request:
        return Request(
            out.absolute(),
            resolve(model),
            format,
            Sampling(fps, frame_stride, options),
            Hardware(provider, batch_size, segment_frames, workers, workers_per_gpu, decoder),
            Patience(max_video_tries, max_gpu_tries, hang_timeout),
            force,
            retry_failed,
            delete_source,
        )

    session = partial(ray_session, local=local)
    with run.slurm_signals() as drain:
        if array_task := context.obj:
            raise typer.Exit(array_task.run(request(), manifest, video_dir or [], session, drain))
        entries = read_manifest(manifest, video_dir or ())[:limit]
        status = hand_off(
            sys.argv[1:],
            name=f"extract-{manifest.absolute().stem}",
            local=local,
            cluster=cluster,
            detach=detach,
            resume=not plan,
            before_submit=request,  # fetches the model here, since compute nodes may have no network
        )
        if status is None and plan:
            from rayjobs.extract.forecast import forecast

            print(forecast(request(), entries, session))
        elif status is None:
            summary = run.extract(request(), entries, session, drain=drain)
            print(summary)
            status = summary.exit_status
    raise typer.Exit(status or 0)

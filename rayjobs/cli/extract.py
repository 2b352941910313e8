"""`rayjobs extract`, and the form of it that slurm/extract_array.slurm runs."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Context, Exit, Option

from rayjobs.cli import command, options, run_command
from rayjobs.cli.options import count
from rayjobs.dataset.layout import Format
from rayjobs.engine.job import RunOptions
from rayjobs.errors import UsageError
from rayjobs.extract.options import DEFAULT_MODEL, ExtractOptions, rate_of
from rayjobs.extract.request import Hardware
from rayjobs.pose.options import (
    Channels,
    CpuProvider,
    Decoder,
    Layout,
    PoseOptions,
    Precision,
    Provider,
    Sampling,
)


def _checked_rate(text: str) -> str:
    try:
        rate_of(text, "--fps")
    except UsageError as error:
        raise BadParameter(str(error)) from None
    return text


# `tune` has these too
ModelName = Annotated[
    str, Option(metavar="NAME|DIR", help="dwpose, holistic, or a folder with two networks.")
]
Fps = Annotated[
    str, Option(metavar="RATE|source", callback=_checked_rate, help="The rate at which frames are taken.")
]
FrameStride = Annotated[int, count("Keep frames 1, 1+N, ... under their own numbers.")]
DetectResolution = Annotated[int, count("The shorter side of the working image.")]


@command()
def extract(
    context: Context,
    manifest: options.Manifest,
    video_dir: options.VideoDirs = None,
    recursive: options.Recursive = False,
    columns: options.Columns = None,
    image_folders: options.ImageFolders = False,
    out: Annotated[Path, Option(metavar="DIR", help="The dataset's folder.")] = Path("dataset"),
    model: ModelName = DEFAULT_MODEL,
    format: Annotated[Format | None, Option(help="[default: the dataset's own, or native]")] = None,
    fps: Fps = str(Sampling.fps),
    frame_stride: FrameStride = Sampling.frame_stride,
    detect_resolution: DetectResolution = PoseOptions.detect_resolution,
    precision: Annotated[
        Precision | None,
        Option(help="fp16 is for a GPU's detector, and bf16 for OpenVINO. [default: fp32]"),
    ] = None,
    fast: Annotated[
        bool, Option("--fast", help="--detect-every 8, --tight-detector and --decoder-scaling.")
    ] = False,
    fastest: Annotated[
        bool, Option("--fastest", help="--fast with adaptive detection every 64th frame, in lower precision.")
    ] = False,
    detect_every: Annotated[int | None, count("Detect every Nth frame and interpolate the boxes.")] = None,
    tight_detector: Annotated[
        bool | None, Option(help="Detect on the smallest rectangle; holistic then misses far people.")
    ] = None,
    decoder_scaling: Annotated[bool | None, Option(help="Scale frames as the host converts them.")] = None,
    adaptive_detection: Annotated[
        bool | None, Option(help="Detect at cuts, and at least every 8th frame where the scene changes.")
    ] = None,
    detector_channels: Annotated[
        Channels | None,
        Option(help="The detector's input. [default: the dataset's own; rgb for SignVerse, or else bgr]"),
    ] = None,
    provider: Annotated[
        Provider, Option(help="auto uses GPUs if there are any, and else OpenVINO if installed.")
    ] = Hardware.provider,
    cpu_provider: Annotated[
        CpuProvider | None,
        Option(help="Put nodes without a GPU to work beside the GPUs, with this provider."),
    ] = None,
    decoder: Annotated[
        Decoder, Option(help="nvdec decodes on the GPU; auto does so beside the host, when it can't keep up.")
    ] = Hardware.decoder,
    batch_size: Annotated[
        int | None,
        count("Frames, and people, that a network takes at once. [default: 16; 32 with --fastest]"),
    ] = None,
    layout: Annotated[
        Layout, Option(help="Of the tensors inside a network, under CUDA. auto is nhwc for fp16.")
    ] = Hardware.layout,
    segment_frames: Annotated[int | None, count("A segment's length. [default: fitted to the work]")] = None,
    workers: options.Workers = None,
    workers_per_gpu: Annotated[int, count("Actors that share each GPU.")] = Hardware.workers_per_gpu,
    limit: options.Limit = None,
    force: options.Force = False,
    retry_failed: options.RetryFailed = False,
    delete_source: Annotated[
        bool, Option("--delete-source", help="Delete each video once its result has been read back.")
    ] = False,
    max_video_tries: options.VideoTries = RunOptions.video_tries,
    max_gpu_tries: options.GpuTries = RunOptions.gpu_tries,
    hang_timeout: options.HangTimeout = RunOptions.hang_timeout_s,
    plan: Annotated[
        bool, Option("--plan", help="Predict GPU-hours, disk and files; extract nothing.")
    ] = False,
    local: options.Local = False,
    cluster: options.ClusterId = None,
    detach: options.Detach = False,
) -> None:
    """Turn the videos of a manifest into whole-body poses. Run it again to resume."""
    from rayjobs.cluster.client import hand_off
    from rayjobs.cluster.session import ray_session
    from rayjobs.engine.driver import slurm_signals
    from rayjobs.engine.indexing import Inputs, indexer_in
    from rayjobs.extract import job
    from rayjobs.inputs.manifest import read_manifest

    request = ExtractOptions.among(locals()).request
    if context.obj:
        _refuse_in_an_array(context, plan, limit, detach)

    session = partial(ray_session, local=local)
    read = partial(read_manifest, recursive=recursive, columns=columns, image_folders=image_folders)
    with slurm_signals() as drain:
        if task := context.obj:
            read = partial(read, indexer=indexer_in(session))
            raise Exit(task.run(request(), manifest, video_dir or [], session, drain, read))
        inputs = Inputs(lambda indexer: read(manifest, video_dir or (), indexer=indexer))
        status = hand_off(
            sys.argv[1:],
            name=f"extract-{manifest.absolute().stem}",
            local=local,
            cluster=cluster,
            detach=detach,
            resume=not plan,
            before_submit=request,  # fetches the model here, since compute nodes may have no network
        )
        if status is None:
            with inputs.opened(session) as (whole, connect):
                if plan:
                    from rayjobs.extract.forecast import forecast

                    text, status = forecast(request(), whole[:limit], connect)
                    print(text)
                else:
                    summary = job.extract(
                        request(), whole[:limit], connect, drain=drain, whole_manifest=whole
                    )
                    print(summary)
                    status = summary.exit_status
    raise Exit(status or 0)


def _refuse_in_an_array(context: Context, plan: bool, limit: int | None, detach: bool) -> None:
    source = context.get_parameter_source("cluster")
    refused = {
        "--plan": (plan, "run `rayjobs extract --plan` on the manifest"),
        "--limit": (limit, "choose the lines with sbatch's --array and VIDEOS_PER_JOB"),
        "--detach": (detach, "sbatch does not wait anyway"),
        "--cluster": (source and source.name == "COMMANDLINE", "each task works on its own node"),
    }
    for flag, (is_given, remedy) in refused.items():
        if is_given:
            raise UsageError(f"{flag} does not apply to an array task; {remedy}")


@command("array-task", context_settings={"allow_extra_args": True, "allow_interspersed_args": False})
def array_task(context: Context, first_line: int, last_line: int, manifest: str) -> None:
    from rayjobs.extract.array_task import ArrayTask, extract_options, retired_variables

    if retired := retired_variables(os.environ):
        print(f"note: no longer needed, and ignored: {', '.join(retired)}", file=sys.stderr)
    task = ArrayTask(range(first_line, last_line + 1), os.environ)
    run_command("extract", [*extract_options(os.environ), *context.args, "--", manifest], task)

"""`rayjobs map`"""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from rayjobs.cli import command, options
from rayjobs.engine.job import RunOptions


@command("map", no_args_is_help=True)
def map_videos(
    target: Annotated[str, Argument(metavar="CLASS", help="As FILE.py:CLASS or MODULE:CLASS.")],
    manifest: options.Manifest,
    out: Annotated[Path, Option(metavar="DIR", help="Gets a folder for each video.")],
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="For the class's __init__. Repeatable.")
    ] = None,
    gpus_per_actor: Annotated[float, Option(metavar="N", help="Whole GPUs, or a share such as 0.5.")] = 0,
    video_dir: options.VideoDirs = None,
    recursive: options.Recursive = False,
    columns: options.Columns = None,
    image_folders: options.ImageFolders = False,
    workers: options.Workers = None,
    segment_frames: Annotated[
        int | None, options.count("A segment's length, at 24 a second, for a stage with merge.")
    ] = None,
    limit: options.Limit = None,
    force: options.Force = False,
    keep_results: options.KeepResults = False,
    retry_failed: options.RetryFailed = False,
    max_video_tries: options.VideoTries = RunOptions.video_tries,
    max_gpu_tries: options.GpuTries = RunOptions.gpu_tries,
    hang_timeout: options.HangTimeout = RunOptions.hang_timeout_s,
    video_timeout: Annotated[
        float | None, Option(min=1, metavar="SECONDS", help="Also restart it if one call takes longer.")
    ] = None,
    local: options.Local = False,
    cluster: options.ClusterId = None,
    detach: options.Detach = False,
) -> None:
    """Build CLASS once in each actor, and run it on each video, clip or result. Rerun it to resume."""
    from rayjobs.cluster.client import hand_off
    from rayjobs.cluster.session import ray_session
    from rayjobs.dataset.provenance import Consent
    from rayjobs.engine.driver import run_job, slurm_signals
    from rayjobs.engine.indexing import Inputs
    from rayjobs.mapping.inputs import read_inputs
    from rayjobs.mapping.job import map_job
    from rayjobs.mapping.user_class import UserClass, parse_settings

    user_class = UserClass(target, parse_settings(settings or ()))
    run = RunOptions(
        workers, segment_frames, max_video_tries, max_gpu_tries, hang_timeout, force, retry_failed
    )
    with slurm_signals() as drain:
        job = map_job(user_class, out, Consent(force, keep_results), gpus_per_actor, video_timeout)
        inputs = Inputs(partial(read_inputs, manifest, video_dir or (), recursive, columns, image_folders))
        name = f"map-{user_class.name}"
        status = hand_off(sys.argv[1:], name=name, local=local, cluster=cluster, detach=detach, resume=True)
        if status is None:
            with inputs.opened(partial(ray_session, local=local)) as (entries, session):
                summary = run_job(job, run, entries[:limit], session, drain=drain)
            print(summary)
            status = summary.exit_status
    raise Exit(status)


def python_call() -> None:
    """Be the job that `map_videos` or `extract_poses` submits from a login node."""
    from rayjobs.cluster.session import ray_session
    from rayjobs.engine.driver import slurm_signals
    from rayjobs.python_calls import serve

    with slurm_signals() as drain:
        raise Exit(serve(ray_session, drain))


command("map-call")(python_call)
command("extract-call")(python_call)

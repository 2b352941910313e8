"""`rayjobs map`, from Python."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rayjobs.dataset.provenance import Consent
from rayjobs.engine.job import RunOptions
from rayjobs.errors import UsageError
from rayjobs.mapping.inputs import read_inputs
from rayjobs.mapping.job import map_job
from rayjobs.mapping.stage import IN_CLASS_VARIABLE
from rayjobs.mapping.submitted import MapCall
from rayjobs.mapping.user_class import UserClass
from rayjobs.python_calls import Caller, RunResult

PathLike = str | os.PathLike[str]


def map_videos(
    target: type | str,
    manifest: PathLike,
    out: PathLike,
    *,
    settings: Mapping[str, Any] | None = None,
    gpus_per_actor: float = 0,
    video_dirs: Sequence[PathLike] = (),
    recursive: bool = False,
    columns: str | Mapping[str, str] | None = None,
    image_folders: bool = False,
    workers: int | None = RunOptions.workers,
    segment_frames: int | None = None,
    limit: int | None = None,
    force: bool = RunOptions.force,
    keep_results: bool = False,
    retry_failed: bool = RunOptions.retry_failed,
    max_video_tries: int = RunOptions.video_tries,
    max_gpu_tries: int = RunOptions.gpu_tries,
    hang_timeout: float = RunOptions.hang_timeout_s,
    video_timeout: float | None = None,
    local: bool = False,
    cluster: str | None = None,
) -> RunResult:
    """Run a class of your own on each video or clip, as `rayjobs map` does.

    The class is built once in each actor. Call it again to resume. It finds a cluster as `extract_poses`
    does.

    Args:
        target: A `Stage`, also one from a script or a notebook; or its name, as "FILE.py:CLASS" or
            "MODULE:CLASS".
        manifest: A folder, a video, an archive, a file with a list or a table, or a dataset of poses.
        out: The folder that gets a folder for each video.
        settings: Keyword arguments for the class. They may be any values that pickle.
        gpus_per_actor: Whole GPUs, or a share such as 0.5.
        keep_results: Keep the results so far, although the class or its settings have changed.
        video_timeout: A call that takes more seconds than this counts as hung.
        video_dirs, recursive, columns, image_folders, workers, segment_frames, limit, force, retry_failed,
            max_video_tries, max_gpu_tries, hang_timeout, local, cluster: As for `extract_poses`.

    Returns:
        A `RunResult`, with the folder of each complete video and the cause for each of the others.

    Raises:
        RayjobsError: An option, the input or the class is wrong, or the run could not go on.

    Example:
        >>> class Count(rayjobs.Stage):
        ...     def process(self, video, out):
        ...         (out / "frames.txt").write_text(str(sum(1 for _ in video.frames())))
        >>> result = rayjobs.map_videos(Count, "videos", "counts")
        >>> (result.folders["walk"] / "frames.txt").read_text()
        '12'
    """
    if os.environ.get(IN_CLASS_VARIABLE):
        raise UsageError('map_videos was called inside a map; put it under `if __name__ == "__main__":`')
    tries = {"max_video_tries": max_video_tries, "max_gpu_tries": max_gpu_tries}
    timeouts = {"hang_timeout": hang_timeout, "video_timeout": video_timeout}
    for name, value in {
        "workers": workers,
        "segment_frames": segment_frames,
        "limit": limit,
        **tries,
        **timeouts,
    }.items():
        if value is not None and not value > 0:
            raise UsageError(f"{name} must be above 0, not {value}")
    options = RunOptions(
        workers, segment_frames, max_video_tries, max_gpu_tries, hang_timeout, force, retry_failed
    )
    user_class = UserClass(target, dict(settings or {}))
    job = map_job(user_class, Path(out), Consent(force, keep_results), gpus_per_actor, video_timeout)
    caller = Caller(local, cluster)
    folders = [*map(Path, video_dirs)]
    entries = read_inputs(Path(manifest), folders, recursive, columns, image_folders, caller.indexer)[:limit]
    return caller.run(MapCall(job, options, entries), "map-call", f"map-{user_class.name}")

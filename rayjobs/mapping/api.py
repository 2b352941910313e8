"""`rayjobs map`, from Python."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rayjobs.archives.index import index_here
from rayjobs.cluster.client import goes_to_cluster
from rayjobs.cluster.session import ray_session
from rayjobs.console import say
from rayjobs.dataset.provenance import Consent
from rayjobs.engine.driver import Session
from rayjobs.engine.indexing import indexer_in
from rayjobs.engine.job import RunOptions
from rayjobs.engine.state.failures import Status
from rayjobs.engine.state.status import read_state
from rayjobs.errors import UsageError
from rayjobs.mapping.inputs import read_inputs
from rayjobs.mapping.job import map_job
from rayjobs.mapping.stage import IN_CLASS_VARIABLE
from rayjobs.mapping.submitted import MapCall, submit, unfinished
from rayjobs.mapping.user_class import UserClass

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class MapResult:
    folders: dict[str, Path]
    """Of the videos that are complete, by id, whichever run made them."""
    failures: dict[str, str]
    """The cause for each of the others."""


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
) -> MapResult:
    """Build `target(**settings)` once in each actor, and run it on each video or clip. See `Stage`.

    The arguments are the options of `rayjobs map`. A video that fails is in the result; whatever stops the
    whole run raises RayjobsError. On a Slurm login node it runs on your cluster, as the command does.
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
    is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    options = RunOptions(
        workers, segment_frames, max_video_tries, max_gpu_tries, hang_timeout, force, retry_failed
    )
    user_class = UserClass(target, dict(settings or {}))
    job = map_job(user_class, Path(out), Consent(force, keep_results), gpus_per_actor, video_timeout)
    is_submitted = not (local or is_connected) and goes_to_cluster()
    session: Session = nullcontext if is_connected else partial(ray_session, local=local)
    indexer = index_here if is_submitted else indexer_in(session)
    folders = [*map(Path, video_dirs)]
    entries = read_inputs(Path(manifest), folders, recursive, columns, image_folders, indexer)[:limit]
    call = MapCall(job, options, entries)
    if is_submitted:
        not_done = submit(call, name=f"map-{user_class.name}")
    else:
        summary = call.run(session)
        say(str(summary))
        not_done = unfinished(summary)

    ids = [entry.video_id for entry in entries]
    state = read_state(job.folder)
    failures = state.failures
    causes = {video_id: failures[video_id].cause for video_id in ids if video_id in failures}
    complete = (one for one in ids if state.statuses.get(one) is Status.OK and one not in not_done)
    return MapResult(
        {video_id: job.folder / video_id for video_id in complete},
        causes | not_done,
    )

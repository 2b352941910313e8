"""`rayjobs extract`, from Python."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from threading import Event
from typing import Literal

from rayjobs.console import counted
from rayjobs.engine.driver import Session
from rayjobs.engine.job import RunOptions
from rayjobs.engine.summary import Summary
from rayjobs.errors import UsageError
from rayjobs.extract import job
from rayjobs.extract.options import DEFAULT_MODEL, ExtractOptions
from rayjobs.extract.request import Hardware
from rayjobs.inputs.entries import Entry, distinct
from rayjobs.inputs.manifest import read_manifest
from rayjobs.pose.options import Channels, CpuProvider, Decoder, Layout, PoseOptions, Precision, Provider
from rayjobs.python_calls import Caller, RunResult

PathLike = str | os.PathLike[str]


def extract_poses(
    videos: PathLike | Iterable[PathLike],
    out: PathLike = "dataset",
    *,
    model: str | Path = DEFAULT_MODEL,
    fps: float | Literal["source"] = 24,
    fast: bool = False,
    fastest: bool = False,
    format: Literal["native", "signverse", "signverse-per-frame"] | None = None,
    frame_stride: int = 1,
    detect_resolution: int = PoseOptions.detect_resolution,
    precision: Precision | None = None,
    detect_every: int | None = None,
    tight_detector: bool | None = None,
    decoder_scaling: bool | None = None,
    adaptive_detection: bool | None = None,
    detector_channels: Channels | None = None,
    video_dirs: PathLike | Iterable[PathLike] = (),
    recursive: bool = False,
    columns: str | Mapping[str, str] | None = None,
    image_folders: bool = False,
    limit: int | None = None,
    provider: Provider = Hardware.provider,
    cpu_provider: CpuProvider | None = None,
    decoder: Decoder = Hardware.decoder,
    layout: Layout = Hardware.layout,
    batch_size: int | None = None,
    segment_frames: int | None = None,
    workers: int | None = None,
    workers_per_gpu: int = Hardware.workers_per_gpu,
    force: bool = False,
    retry_failed: bool = False,
    delete_source: bool = False,
    max_video_tries: int = RunOptions.video_tries,
    max_gpu_tries: int = RunOptions.gpu_tries,
    hang_timeout: float = RunOptions.hang_timeout_s,
    local: bool = False,
    cluster: str | None = None,
) -> RunResult:
    """Extract the poses of many videos into a dataset, as `rayjobs extract` does.

    It shows its progress, and prints the command's summary at the end. Call it again to resume: complete
    videos are skipped.

    On a Slurm login node, it runs as a job on your cluster, and Ctrl-C leaves that job running. Elsewhere it
    uses the cluster that the script runs on, or a Ray that the script has connected to, or else it starts a
    Ray of its own and ends it afterwards.

    The keyword arguments are the command's options, except for `--plan` and `--detach`. Their defaults are
    those shown here: unlike the command, it takes none from `rayjobs.toml` or from variables such as
    `RAYJOBS_MODEL`. It does follow `RAYJOBS_CLUSTER`.

    Args:
        videos: A folder, a video, an archive, or a file with a list or a table. A Python list of those
            is taken too.
        out: The dataset's folder.
        model: "dwpose", "holistic", or a folder with two networks.
        fps: The rate at which frames are taken, or "source" for each of a video's own frames.
        fast, fastest: The presets, which detect people in fewer frames. An option given beside one wins.
        format: By default the dataset's own, or "native" for a new one.
        frame_stride: Keep frames 1, 1 + N, and so on, under their own numbers.
        detect_resolution, precision, detect_every, tight_detector, decoder_scaling, adaptive_detection,
            detector_channels: As for `Estimator`. A dataset that has been begun keeps its own channels, and
            under `fastest` its own precision.
        video_dirs: Folders or archives in which a list's or a table's videos are looked for.
        recursive: Take subfolders too.
        columns: Which of a table's columns hold what, such as "video=name,start=from,end=to".
        image_folders: Take each folder of frames as a video.
        limit: Take only the first N videos.
        provider: "cuda", "tensorrt", "cpu" or "openvino". "auto" takes the GPUs if there are any.
        cpu_provider: Put nodes without a GPU to work beside the GPUs, with this provider.
        decoder: "nvdec" decodes on the GPU, and "auto" does so beside the host.
        layout: That of the tensors inside a network, under CUDA.
        batch_size: Frames, and people, that a network takes at once: 16, or 32 under `fastest`.
        segment_frames: A segment's length. By default it is fitted to the work.
        workers: Actors in all. By default they are fitted to the GPUs or the cores.
        workers_per_gpu: Actors that share each GPU.
        force: Redo complete videos too.
        retry_failed: Try failed and skipped videos again.
        delete_source: Delete each video once its result has been read back.
        max_video_tries: Crashes after which a video is skipped.
        max_gpu_tries: Failed starts after which a GPU is quarantined.
        hang_timeout: Restart an actor that makes no progress for so many seconds.
        local: Run on this machine, even if it is a login node.
        cluster: The id of the cluster to use, if you have several.

    Returns:
        A `RunResult`, with the folder of each complete video and the cause for each of the others. A video
        that fails does not stop the rest, but it does bring a `UserWarning`.

    Raises:
        RayjobsError: An option or the input is wrong, or the run could not go on.

    Example:
        >>> result = rayjobs.extract_poses("videos", "dataset", model="holistic", fps=24)
        >>> list(result.folders), result.failures
        (['jump', 'walk'], {})
        >>> len(rayjobs.load(result.folders["walk"]))
        12
    """
    options = ExtractOptions.among(locals() | {"out": Path(out)})
    caller = Caller(local, None if cluster is None else str(cluster))
    read = partial(
        read_manifest,
        video_dirs=_paths_in(video_dirs),
        recursive=recursive,
        columns=columns,
        image_folders=image_folders,
        indexer=caller.indexer,
    )
    call = ExtractCall(options, _entries_of(_paths_in(videos), read))
    # The model is fetched before a job is submitted, since compute nodes may have no network.
    result = caller.run(call, "extract-call", f"extract-{call.folder.name}", before_submit=options.request)
    if result.failures:
        video_id, cause = next(iter(result.failures.items()))
        failed = f"{len(result.failures):,} of {counted(len(call.entries), 'video')} failed"
        warnings.warn(f"{failed}, as `failures` lists; the first is {video_id}: {cause}", stacklevel=2)
    return result


class ExtractCall:
    def __init__(self, options: ExtractOptions, whole_manifest: Sequence[Entry]) -> None:
        self.folder = options.out.absolute()
        self.entries = whole_manifest[: options.limit]
        self._options = options
        self._whole_manifest = whole_manifest

    def run(self, session: Session, drain: Event | None = None) -> Summary:
        request = self._options.request()
        return job.extract(request, self.entries, session, drain=drain, whole_manifest=self._whole_manifest)


def _paths_in(given: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(one) for one in given]


def _entries_of(manifests: list[Path], read: Callable[[Path], list[Entry]]) -> list[Entry]:
    if not manifests:
        raise UsageError("the list of videos is empty")
    if len(manifests) == 1:
        return read(manifests[0])
    return distinct(Path("the list of videos"), (entry for one in manifests for entry in read(one)))

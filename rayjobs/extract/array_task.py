"""One task of slurm/extract_array.slurm: the SignVerse pipeline's variables, folders and status lines."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import Any

from rayjobs.console import say
from rayjobs.dataset.layout import is_complete
from rayjobs.engine.driver import Session
from rayjobs.engine.state.failures import Status
from rayjobs.engine.summary import Summary
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.extract.job import extract
from rayjobs.extract.request import Request
from rayjobs.inputs.entries import Entry
from rayjobs.slurm import requeueing
from rayjobs.slurm.allocation import Allocation
from rayjobs.slurm.queries import SlurmError
from rayjobs.storage.reading import is_folder
from rayjobs.storage.records import LineWriter
from rayjobs.storage.writing import make_folder

_OPTIONS = {
    "FPS": ("--fps",),
    "MAX_GPU_INIT_RETRIES": ("--max-gpu-tries", "--max-video-tries"),
    "OPTIMIZED_PROVIDER": ("--provider",),
    "OPTIMIZED_FRAME_BATCH_SIZE": ("--batch-size",),
    "OPTIMIZED_DETECT_RESOLUTION": ("--detect-resolution",),
    "OPTIMIZED_FRAME_STRIDE": ("--frame-stride",),
}
_SWITCHES = {"FORCE_PROCESS": "--force", "DELETE_SOURCE_ON_SUCCESS": "--delete-source"}
_RETIRED = ("ROOT_DIR", "PIPELINE02", "RETRY_DIR", "STATUS_JOURNAL_PATH")
_MAX_IDLE_RESTARTS = 20
_ON, _OFF = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")


def extract_options(variables: Mapping[str, str]) -> list[str]:
    """The options of `rayjobs extract` that the old variables stand for."""
    dataset = _under_root(variables, "DATASET_DIR", "dataset")
    provider = variables.get("RAYJOBS_PROVIDER") or "cuda"
    words = ["--local", "--format=signverse", f"--out={dataset}", f"--provider={provider}"]
    for name, flags in _OPTIONS.items():
        words += [f"{flag}={variables[name]}" for flag in flags if variables.get(name)]
    for name, flag in _SWITCHES.items():
        value = variables.get(name, "").strip().lower()
        if value not in _ON + _OFF:
            raise UsageError(f"{name} must be 0 or 1, not '{variables[name]}'")
        words += [flag] if value in _ON else []
    return words


def retired_variables(variables: Mapping[str, str]) -> list[str]:
    old = (name for name in variables if name in _RETIRED or name.startswith("OPTIMIZED_"))
    return sorted(name for name in old if name not in _OPTIONS)


@dataclass(frozen=True)
class ArrayTask:
    lines: range
    variables: Mapping[str, str]

    def run(
        self,
        request: Request,
        manifest: Path,
        video_dirs: list[Path],
        session: Session,
        drain: Event,
        read_manifest: Callable[[Path, list[Path], range | None], list[Entry]],
    ) -> int:
        """Gives the exit status."""
        scratch_videos, scratch_dataset = map(self._folder, ("SCRATCH_RAW_VIDEO_DIR", "SCRATCH_DATASET_DIR"))
        usual = (scratch_videos, _under_root(self.variables, "RAW_VIDEO_DIR", "raw_video"))
        folders = [*video_dirs, *(folder for folder in usual if folder and is_folder(folder))]
        entries = read_manifest(manifest, folders, self.lines)
        if not entries:
            print(f"{manifest} names no video on lines {self.lines[0]} to {self.lines[-1]}", file=sys.stderr)
        work: dict[Path, list[Entry]] = {request.dataset: [], scratch_dataset or request.dataset: []}
        for entry in entries:
            in_scratch = scratch_videos and entry.path and Path(entry.path).is_relative_to(scratch_videos)
            target = scratch_dataset if in_scratch and scratch_dataset else request.dataset
            finished_in = (dataset for dataset in work if is_complete(dataset, entry.video_id))
            work[target if request.run.force else next(finished_in, target)].append(entry)
        whole = read_manifest(manifest, folders, None) if entries and request.run.delete_source else ()
        try:
            summaries = list(self._extract(request, work, session, drain=drain, whole_manifest=whole))
        except RayjobsError as error:
            _leave_slurm(error.exit_status, has_advanced=False)
            raise
        status = max((summary.exit_status for summary in summaries), default=0)
        _leave_slurm(status, has_advanced=any(summary.frames for summary in summaries))
        return status

    def _extract(
        self,
        request: Request,
        work: dict[Path, list[Entry]],
        session: Session,
        **hooks: Any,
    ) -> Iterator[Summary]:
        log = StatusLines(_under_root(self.variables, "STATS_NPZ", "stats.npz").parent / "video_status")
        for dataset, entries in work.items():
            if not entries:
                continue
            summary = extract(
                replace(request, dataset=dataset), entries, session, watcher=log.append, **hooks
            )
            print(summary, flush=True)
            # A task that was killed, or another one, may have left a finished video as "running".
            for video_id in (entry.video_id for entry in entries):
                if log.last.get(video_id, Status.RUNNING) is Status.RUNNING and is_complete(
                    dataset, video_id
                ):
                    log.append(video_id, Status.OK, "")
            yield summary

    def _folder(self, name: str) -> Path | None:
        return Path(os.path.abspath(self.variables[name])) if self.variables.get(name) else None  # noqa: PTH100


def _leave_slurm(status: int, has_advanced: bool) -> None:
    """Requeue a task that was drained with work left, and keep Slurm from holding one that has none."""
    if "SLURMD_NODENAME" not in os.environ:
        return
    task = Allocation.current()
    if status == os.EX_TEMPFAIL:
        try:
            # Slurm's count of restarts includes preemptions, so it limits only a task that gets nothing done.
            if not has_advanced and task.restarts >= _MAX_IDLE_RESTARTS:
                raise SlurmError(
                    f"it has been restarted {task.restarts} times, and got nothing done this time"
                )
            requeueing.requeue(task)
            return
        except SlurmError as error:
            say(f"Not requeued: {error}. To finish, submit this task again.")
    requeueing.end_for_good(task, must_complete=status == 0)


class StatusLines:
    """A file for each video, which the corpus's other tools fold into their index."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.last: dict[str, Status] = {}

    def append(self, video_id: str, status: Status, cause: str) -> None:
        now = time.strftime("%Y-%m-%d %H:%M:%S")
        updates = {"process_status": status, "last_error": cause, "updated_at": now}
        make_folder(self._folder)
        with closing(LineWriter(self._folder / f"{video_id}.jsonl")) as lines:
            lines.append([{"video_ids": [video_id], "updates": updates, "recorded_at": now}])
        self.last[video_id] = status


def _under_root(variables: Mapping[str, str], name: str, default: str) -> Path:
    return Path(variables.get(name) or Path(variables.get("RUNTIME_ROOT", ""), default)).absolute()

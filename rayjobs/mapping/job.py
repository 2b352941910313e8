"""A map as the engine sees it: an actor builds the user's class, calls it, and publishes what it wrote."""

import errno
import math
import os
import pickle
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from rayjobs.console import counted, say
from rayjobs.dataset.layout import check_output_folder
from rayjobs.dataset.manifest.columns import Chosen
from rayjobs.dataset.manifest.entries import Entry, read_manifest
from rayjobs.dataset.state.failures import Location
from rayjobs.dataset.state.workspace import Span
from rayjobs.engine.job import RunOptions, VideoJob
from rayjobs.engine.messages import (
    Cause,
    Failure,
    Finalize,
    Finalized,
    Probed,
    Processed,
    Report,
    Segment,
    VideoFile,
)
from rayjobs.errors import Fault, UsageError, VideoError, classify
from rayjobs.hardware import VISIBLE_GPUS
from rayjobs.mapping.output import MapOutput
from rayjobs.mapping.runner import ClassRunner, Crashed
from rayjobs.mapping.user_class import UserClass
from rayjobs.process.environment import portable_variables, user_environment, with_submitters
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import exists_now, is_folder, real_path
from rayjobs.storage.writing import discard, make_folder, publish, sync_all, temporary_name

IN_CLASS_VARIABLE = "RAYJOBS_IN_MAP"
_WHOLE = Span(1, None)


def whole_videos(
    manifest: Path, video_dirs: Sequence[Path], recursive: bool, columns: str | Chosen | None, images: bool
) -> list[Entry]:
    entries = read_manifest(manifest, video_dirs, None, recursive, columns=columns, image_folders=images)
    if clip := next((entry for entry in entries if entry.clip), None):
        raise UsageError(
            f"{manifest}, line {clip.line}: a clip, and map gives a class only whole files; "
            "add --columns start=,end= to take each video once"
        )
    return entries


class MapJob(VideoJob):
    name, verb = "map", "done"
    output: MapOutput

    def __init__(
        self, user_class: UserClass, out: Path, options: RunOptions, gpus: float, timeout_s: float | None
    ) -> None:
        if not (gpus == 0 or 0.01 <= gpus < 1 or (gpus >= 1 and float(gpus).is_integer())):
            raise UsageError(f"--gpus-per-actor must be a whole number, or from 0.01 to 1, not {gpus:g}")
        check_output_folder(out)
        self.output = MapOutput(out.absolute(), user_class, options.force or options.retry_failed)
        self.output.check()  # Now, so that nothing is submitted, or written into a folder that is not ours.
        self._gpus, self._timeout_s, self._class_name = gpus, timeout_s, user_class.name
        self._pickled_class = _pickled(user_class)  # so that only the child imports the user's code
        self._variables, self._folder = portable_variables(), Path.cwd()
        self._import_path = [str(self._folder)] if isinstance(user_class.target, str) else sys.path
        self._runner: ClassRunner | None = None

    @property
    def wants_gpus(self) -> bool:
        return bool(self._gpus)

    def gpus_per_actor(self, node_gpus: int) -> float:
        if self._gpus > node_gpus:
            raise UsageError(
                f"--gpus-per-actor is {self._gpus:g}, and no node has more than {counted(node_gpus, 'GPU')}; "
                "ask Slurm for them with --gres=gpu:N"
            )
        if node_gpus and not self._gpus:
            say("note: the actors see no GPU; --gpus-per-actor 1 gives each one")
        return self._gpus

    def why_no_gpus(self) -> str:
        return "--gpus-per-actor is 0"

    def set_up(self, location: Location, threads: int, batch_size: int) -> Failure | None:
        gpus = os.environ.get(VISIBLE_GPUS, "") if location.gpu else ""
        ours = {VISIBLE_GPUS: gpus, IN_CLASS_VARIABLE: "1", "PYTHONUNBUFFERED": "1"}
        environment = with_submitters(user_environment(), self._variables) | ours
        environment.setdefault("OMP_NUM_THREADS", str(threads))
        refresh_from_root(self._folder)
        self._runner = ClassRunner(environment, self._folder, self._import_path)
        try:
            raised = self._runner.ask(self._pickled_class, self._class_name, None, None)
        except Crashed as crash:
            return Failure(Cause.ACTOR, f"{self._class_name} could not be built: {crash}")
        if raised is None:
            return None
        may_be_the_gpus = self._gpus and classify(raised[0]) is not Fault.OTHER
        cause = Cause.ACTOR if may_be_the_gpus else Cause.USAGE
        return Failure(cause, f"{self._class_name} could not be built: {raised[0]}")

    def probe(self, source: VideoFile) -> Probed:
        """Only for the order and the progress: the class may well read what we can't."""
        from rayjobs.video.reader import probe

        try:
            info = probe(source.path)
        except VideoError:
            return Probed(0, 0)
        frames = info.images or math.ceil((info.duration_s or 0) * (info.fps or 0) - 1e-3)
        return Probed(frames, frames)

    def process(self, segment: Segment) -> Processed | Failure:
        started, finished = time.perf_counter(), segment.workspace.segment_path(_WHOLE)
        out = temporary_name(finished)
        make_folder(out)
        try:
            if failure := self._call(segment, out):
                return failure
            sync_all(out)
            if not exists_now(finished):  # or an earlier attempt got this far
                publish(out, finished)
        finally:
            discard(out)
        elapsed_s = time.perf_counter() - started
        return Processed(_WHOLE, segment.info, {"elapsed": elapsed_s, "busy": elapsed_s})

    def _call(self, segment: Segment, out: Path) -> Failure | None:
        assert self._runner
        source = segment.source
        if not source.is_readable():
            return Failure(Cause.INPUT, "the file is missing or can't be read")
        if real_path(source.path).is_relative_to(real_path(self.output.marker(source.video_id))):
            return Failure(Cause.VIDEO, "it lies in the folder that its result would replace")
        try:
            raised = self._runner.ask(
                pickle.dumps((Path(source.path), out)), source.video_id, out, self._timeout_s
            )
        except Crashed as crash:
            return Failure(Cause.ACTOR, str(crash), (segment,))
        if raised is None:
            return None if is_folder(out) else Failure(Cause.VIDEO, "the class removed its output folder")
        message, number = raised
        if number in (errno.ENOSPC, errno.EDQUOT):  # Every other video would fail too.
            return Failure(Cause.OUTPUT, message)
        if number in (errno.EIO, errno.ESTALE):  # Other errors that may pass are as likely its network's.
            return Failure(Cause.STORAGE, f"{source.path}: {message}")
        if classify(message) is Fault.STICKY:
            return Failure(Cause.ACTOR, message, (segment,))
        return Failure(Cause.RAISED, message)

    def finalize(self, task: Finalize) -> Finalized:
        task.check_current()
        self.output.publish(task.workspace.segment_path(_WHOLE), task.source)
        return Finalized()

    def report(self) -> Report:
        return (
            Report(self._runner.activity, printed=self._runner.take_printed()) if self._runner else Report()
        )


def _pickled(user_class: UserClass) -> bytes:
    if isinstance(user_class.target, str) and all(type(one) is str for one in user_class.settings.values()):
        return pickle.dumps(user_class)  # The command's, for which a login node need not import Ray.
    from ray import cloudpickle  # It also takes a class of a script or a notebook.

    try:
        return bytes(cloudpickle.dumps(user_class))  # type: ignore[no-untyped-call]
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(f"{user_class.name} or its settings can't be sent to the actors: {error}") from None

"""A map as the engine sees it: an actor builds the user's class, calls it, and publishes what it wrote."""

import errno
import os
import pickle
import sys
import threading
import time
from pathlib import Path

from rayjobs.console import counted, say
from rayjobs.dataset.layout import check_output_folder
from rayjobs.dataset.provenance import Consent
from rayjobs.dataset.state.failures import Location
from rayjobs.dataset.state.workspace import Span
from rayjobs.engine.job import RunOptions, VideoJob
from rayjobs.engine.messages import (
    WHOLE_VIDEO,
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
from rayjobs.errors import Fault, UsageError, classify
from rayjobs.hardware import VISIBLE_GPUS
from rayjobs.mapping.output import MapOutput
from rayjobs.mapping.parts import require_intact
from rayjobs.mapping.runner import ClassRunner, Crashed
from rayjobs.mapping.stage import SEGMENT_RATE
from rayjobs.mapping.user_class import UserClass
from rayjobs.process.environment import portable_variables, user_environment, with_submitters
from rayjobs.redaction import secrets_in
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import exists_now, is_folder, real_path
from rayjobs.storage.writing import discard, make_folder, publish, sync_all, temporary_name

IN_CLASS_VARIABLE = "RAYJOBS_IN_MAP"


class MapJob(VideoJob):
    name, verb = "map", "done"
    output: MapOutput

    def __init__(
        self,
        user_class: UserClass,
        out: Path,
        options: RunOptions,
        gpus: float,
        timeout_s: float | None,
        keep_results: bool = False,
    ) -> None:
        if not (gpus == 0 or 0.01 <= gpus < 1 or (gpus >= 1 and float(gpus).is_integer())):
            raise UsageError(f"--gpus-per-actor must be a whole number, or from 0.01 to 1, not {gpus:g}")
        check_output_folder(out)
        pickled = _pickled(user_class)  # so that only the child imports the user's code
        recipe = user_class.recipe()
        self._build_request = pickle.dumps((pickled, recipe.code if user_class.is_in_a_file else None))
        self.output = MapOutput(out.absolute(), recipe, Consent(options.force, keep_results))
        self.output.check()  # Now, so that nothing is submitted, or written into a folder that is not ours.
        self._gpus, self._timeout_s, self._class_name = gpus, timeout_s, user_class.name
        self._secrets = secrets_in(user_class.settings)
        self._variables, self._folder = portable_variables(), Path.cwd()
        self._import_path = [str(self._folder)] if isinstance(user_class.target, str) else sys.path
        self._runner: ClassRunner | None = None
        self._finished_frames = 0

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
        self._one_call = threading.Lock()  # A merge may come while a segment is in hand.
        self._runner = ClassRunner(environment, self._folder, self._import_path, self._secrets)
        try:
            built, raised = self._runner.ask(self._build_request, self._class_name, None, None)
        except Crashed as crash:
            return Failure(Cause.ACTOR, f"{self._class_name} could not be built: {crash}")
        if raised is None:
            assert built
            self._built = built
            return None
        may_be_the_gpus = self._gpus and classify(raised[0]) is not Fault.OTHER
        cause = Cause.ACTOR if may_be_the_gpus else Cause.USAGE
        return Failure(cause, f"{self._class_name} could not be built: {raised[0]}")

    def probe(self, source: VideoFile) -> Probed:
        from rayjobs.mapping.footage import probe

        return probe(source, is_splittable=self._built.merges)

    def process(self, segment: Segment) -> Processed | Failure:
        started = time.perf_counter()
        source, extent, wanted = segment.source, segment.info, segment.frames
        if not source.is_readable():
            return Failure(Cause.INPUT, "the file is missing or can't be read")
        if real_path(source.path).is_relative_to(real_path(self.output.marker(source.video_id))):
            return Failure(Cause.VIDEO, "it lies in the folder that its result would replace")
        is_last = wanted == WHOLE_VIDEO or not extent.has_frame(wanted.stop)
        span = Span(wanted.start, None if is_last else wanted.stop)
        if is_last and span.start > 1 and not extent.has_frame(span.start):
            return Processed(span, 0, {"elapsed": 0, "busy": 0})  # The header promised more than there is.
        part = segment.workspace.segment_path(span)
        if failure := self._fill(part, "process", extent.video(source, span), segment):
            return failure
        frames = len(wanted) if span.stop else max(0, extent.frames + 1 - span.start)
        self._finished_frames += frames
        elapsed_s = time.perf_counter() - started
        return Processed(span, frames, {"elapsed": elapsed_s, "busy": elapsed_s})

    def _fill(self, folder: Path, method: str, given: object, task: Segment | Finalize) -> Failure | None:
        """Have the stage write a folder, which appears whole or not at all."""
        out = temporary_name(folder)
        make_folder(out)
        try:
            if failure := self._call(pickle.dumps((method, given, out)), out, task):
                return failure
            sync_all(out)
            if not exists_now(folder):  # or an earlier attempt got this far
                publish(out, folder)
        finally:
            discard(out)
        return None

    def _call(self, request: bytes, out: Path, task: Segment | Finalize) -> Failure | None:
        assert self._runner
        source = task.source
        try:
            with self._one_call:
                raised = self._runner.ask(request, source.video_id, out, self._timeout_s).raised
        except Crashed as crash:
            return Failure(Cause.ACTOR, str(crash), (task,))
        if raised is None:
            return None if is_folder(out) else Failure(Cause.VIDEO, "the class removed its output folder")
        message, number = raised
        if number in (errno.ENOSPC, errno.EDQUOT):  # Every other video would fail too.
            return Failure(Cause.OUTPUT, message)
        if number in (errno.EIO, errno.ESTALE):  # Other errors that may pass are as likely its network's.
            return Failure(Cause.STORAGE, f"{source.path}: {message}")
        if classify(message) is Fault.STICKY:
            return Failure(Cause.ACTOR, message, (task,))
        return Failure(Cause.RAISED, message)

    def finalize(self, task: Finalize) -> Finalized | Failure:
        parts = [task.workspace.segment_path(span) for span in task.spans]
        finished = parts[0]
        task.check_current()
        if self._built.merges:
            finished = task.workspace.folder / f"{task.workspace.stamp}.merged"
            if not exists_now(finished):
                require_intact(parts)
                if failure := self._fill(finished, "merge", parts, task):
                    return failure
            task.check_current()
        self.output.publish(finished, task.source, had_row=self._built.reads_rows)
        return Finalized()

    def report(self) -> Report:
        if self._runner is None:
            return Report()
        frames = self._finished_frames + round(self._runner.seconds_read * SEGMENT_RATE)
        return Report(self._runner.activity, frames, printed=self._runner.take_printed())


def _pickled(user_class: UserClass) -> bytes:
    if isinstance(user_class.target, str) and all(type(one) is str for one in user_class.settings.values()):
        return pickle.dumps(user_class)  # The command's, for which a login node need not import Ray.
    from ray import cloudpickle  # It also takes a class of a script or a notebook.

    try:
        return bytes(cloudpickle.dumps(user_class))  # type: ignore[no-untyped-call]
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(f"{user_class.name} or its settings can't be sent to the actors: {error}") from None

"""The stage that stands in an actor for a user's own, which lives in a child process."""

import errno
import os
import pickle
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rayjobs.engine.messages import Cause, Probed, Report, TaskFailed
from rayjobs.engine.stage import ActorResources, ActorStage, Parts, Work
from rayjobs.errors import Fault, classify
from rayjobs.hardware import VISIBLE_GPUS
from rayjobs.inputs.video_file import WHOLE_VIDEO, VideoFile
from rayjobs.mapping.parts import require_intact
from rayjobs.mapping.runner import ClassRunner, Crashed
from rayjobs.process.environment import user_environment, with_submitters
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import is_folder, real_path
from rayjobs.storage.writing import sync_all

if TYPE_CHECKING:
    from rayjobs.inputs.video import Video

IN_CLASS_VARIABLE = "RAYJOBS_IN_MAP"
SEGMENT_RATE = 24
"""A user's stage chooses its own rate, so segments and progress are counted at this one."""


@dataclass(frozen=True)
class ChildSettings:
    class_name: str
    build_request: bytes
    variables: dict[str, str]  # These three are the submitter's.
    working_folder: Path
    import_path: Sequence[str]
    secrets: Sequence[str]
    timeout_s: float | None  # for one call
    results: Path


class ChildStage(ActorStage):
    def __init__(self, settings: ChildSettings, resources: ActorResources) -> None:
        self._settings = settings
        self._has_gpus = bool(resources.location.gpu)
        gpus = os.environ.get(VISIBLE_GPUS, "") if self._has_gpus else ""
        ours = {VISIBLE_GPUS: gpus, IN_CLASS_VARIABLE: "1", "PYTHONUNBUFFERED": "1"}
        environment = with_submitters(user_environment(), settings.variables) | ours
        environment.setdefault("OMP_NUM_THREADS", str(resources.threads))
        refresh_from_root(settings.working_folder)
        self._runner = ClassRunner(
            environment, settings.working_folder, settings.import_path, settings.secrets
        )
        self._one_call = threading.Lock()  # A merge may come while a segment is in hand.
        self._finished_frames = 0

    @property
    def merges(self) -> bool:
        return self._built.merges

    def warm_up(self) -> None:
        name = self._settings.class_name
        try:
            built, raised = self._runner.ask(self._settings.build_request, name, None, None)
        except Crashed as crash:
            raise TaskFailed(Cause.ACTOR, f"{name} could not be built: {crash}") from None
        if raised:
            may_be_the_gpus = self._has_gpus and classify(raised[0]) is not Fault.OTHER
            cause = Cause.ACTOR if may_be_the_gpus else Cause.USAGE
            raise TaskFailed(cause, f"{name} could not be built: {raised[0]}")
        assert built
        self._built = built

    def probe(self, source: VideoFile) -> Probed:
        from rayjobs.mapping.probing import probe

        probed = probe(source, is_splittable=self.merges)
        return replace(probed, info=replace(probed.info, reads_row=self._built.reads_rows))

    def process(self, video: "Video", out: Path) -> Work:
        from rayjobs.mapping.probing import has_frame

        if not video.source.is_readable():
            raise TaskFailed(Cause.INPUT, "the file is missing or can't be read")
        if real_path(video.source.path).is_relative_to(real_path(self._settings.results / video.id)):
            raise TaskFailed(Cause.VIDEO, "it lies in the folder that its result would replace")
        first = video.numbers.start
        frames = len(video.numbers)
        is_last = video.numbers == WHOLE_VIDEO or not has_frame(video.extent, video.numbers.stop)
        if is_last:
            if first > 1 and not has_frame(video.extent, first):
                return Work()  # The header promised more than there is.
            video = replace(video, numbers=range(first, WHOLE_VIDEO.stop))
            frames = max(0, video.extent.frames + 1 - first)
        self._call("process", video, out, video.source)
        self._finished_frames += frames
        return Work(frames, is_last)

    def merge(self, parts: Parts, out: Path) -> None:
        require_intact(parts)
        self._call("merge", list(parts), out, parts.video.source)

    def report(self) -> Report:
        frames = self._finished_frames + round(self._runner.seconds_read * SEGMENT_RATE)
        return Report(self._runner.activity, frames, printed=self._runner.take_printed())

    def _call(self, method: str, given: object, out: Path, source: VideoFile) -> None:
        request = pickle.dumps((method, given, out))
        try:
            with self._one_call:
                raised = self._runner.ask(request, source.video_id, out, self._settings.timeout_s).raised
        except Crashed as crash:
            raise TaskFailed(Cause.ACTOR, str(crash)) from None
        if raised:
            raise _failure(*raised, source)
        if not is_folder(out):
            raise TaskFailed(Cause.VIDEO, "the class removed its output folder")
        sync_all(out)


def _failure(message: str, error_number: int | None, source: VideoFile) -> TaskFailed:
    if error_number in (errno.ENOSPC, errno.EDQUOT):  # Every other video would fail too.
        return TaskFailed(Cause.OUTPUT, message)
    if error_number in (errno.EIO, errno.ESTALE):  # Other errors that may pass are as likely its network's.
        return TaskFailed(Cause.STORAGE, f"{source.path}: {message}")
    return TaskFailed(Cause.ACTOR if classify(message) is Fault.STICKY else Cause.RAISED, message)

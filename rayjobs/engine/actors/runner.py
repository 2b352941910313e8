"""A stage's calls, with the folders that it fills. Each appears whole or not at all."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rayjobs.engine.job import Job
from rayjobs.engine.messages import Finalize, Finalized, Processed, Segment
from rayjobs.engine.stage import ActorStage, Parts, Work
from rayjobs.engine.state.workspace import Span
from rayjobs.inputs.video import Video
from rayjobs.storage.reading import exists_now
from rayjobs.storage.writing import discard, make_folder, publish, remove_if_empty, sync, temporary_name


class StageRunner:
    def __init__(self, job: Job, stage: ActorStage) -> None:
        self._job = job
        self._stage = stage

    def process(self, segment: Segment) -> Processed:
        """Keep the segment as a part in its workspace, unless the stage has finished the video with it."""
        started = time.perf_counter()
        video = Video(segment.source, segment.info, segment.frames, may_finish=bool(segment.finalize))
        if segment.workspace is None:
            work = self._process_without_output(video)
            return _processed(segment, work, started, Finalized(value=work.value))
        finalized = None
        try:
            with _temporary_folder(segment.workspace.folder) as out:
                work = self._stage.process(video, out)
                sync(out)
                part = segment.workspace.segment_path(_span(segment, work))
                if work.is_result:
                    assert segment.finalize
                    finalized = self._publish(out, segment.finalize, time.perf_counter())
                elif not exists_now(part):  # or an earlier attempt got this far
                    publish(out, part)
        finally:
            if segment.finalize and not finalized:
                remove_if_empty(segment.workspace.folder)
        if finalized:
            segment.workspace.remove()
        return _processed(segment, work, started, finalized)

    def finalize(self, task: Finalize) -> Finalized:
        """Merge a video's parts, and publish the result."""
        started = time.perf_counter()
        parts = Parts(map(task.workspace.segment_path, task.spans), Video(task.source, task.info))
        if self._stage.merges:
            task.check_current()  # before a long merge too
            with _temporary_folder(task.workspace.folder) as out:
                self._stage.merge(parts, out)  # type: ignore[attr-defined]
                sync(out)
                finalized = self._publish(out, task, started)
        else:
            finalized = self._publish(parts[0], task, started)
        task.workspace.remove()
        return finalized

    def _process_without_output(self, video: Video) -> Work:
        if not self._job.writes:
            return self._stage.process(video, Path(os.devnull))
        with _temporary_folder(self._job.folder) as out:
            return self._stage.process(video, out)

    def _publish(self, finished: Path, task: Finalize, started: float) -> Finalized:
        assert self._job.output
        task.check_current()
        warning = self._job.output.publish(finished, task)
        return Finalized(time.perf_counter() - started, warning)


@contextmanager
def _temporary_folder(parent: Path) -> Iterator[Path]:
    folder = temporary_name(parent / "out")
    try:
        make_folder(folder)
        yield folder
    finally:
        discard(folder)


def _span(segment: Segment, work: Work) -> Span:
    return Span(segment.frames.start, None if work.is_last else segment.frames.stop)


def _processed(segment: Segment, work: Work, started: float, finalized: Finalized | None) -> Processed:
    elapsed_s = time.perf_counter() - started
    seconds = {"elapsed": elapsed_s, "busy": elapsed_s, **work.seconds}
    return Processed(_span(segment, work), work.frames, seconds, finalized)

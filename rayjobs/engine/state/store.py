"""What the scheduler asks of the place where a run keeps its videos' outcomes."""

from collections import deque
from pathlib import Path
from typing import Any, Protocol

from rayjobs.console import duration
from rayjobs.engine.messages import Failure
from rayjobs.engine.scheduling.retry import Claimed, VideoOutcome, VideoState
from rayjobs.engine.scheduling.segments import Cuts
from rayjobs.engine.state.failures import Status
from rayjobs.engine.summary import Summary
from rayjobs.errors import RayjobsError
from rayjobs.inputs.video_file import VideoFile
from rayjobs.storage.retries import timeout_s

HOW_TO_RESUME = "No video was marked failed. Fix the problem and rerun the same command to resume."


class OutputError(RayjobsError):
    def __init__(self, place: Path | str, cause: str) -> None:
        super().__init__(f"cannot write to {place}: {cause}. {HOW_TO_RESUME}")


def storage_failed(message: str) -> RayjobsError:
    return RayjobsError(f"{message}, still after {duration(timeout_s())} of retries. {HOW_TO_RESUME}")


class Store(Protocol):
    summary: Summary

    def is_to_do(self, video: VideoState) -> bool:
        """False if another run, earlier or beside this one, has finished the video or failed on it."""

    def look_again(self, source: VideoFile) -> VideoFile | None:
        """The file as it is now, or None if it has since been finished or lost."""

    def claim(self, video: VideoState) -> bool:
        """False while another job has it. Otherwise it is claimed, unless that job has finished it."""

    def record_attempts(self, video: VideoState) -> None: ...

    def release_source(self, source: VideoFile) -> str | None:
        """Once its result is read back. Returns the reason if a file that was to be deleted stays."""

    def finish(self, video: VideoState, outcome: VideoOutcome) -> VideoOutcome:
        """Record an outcome and release the video. Returns the one that stands, PENDING if it is to do."""

    def log(self, event: str, **fields: Any) -> None: ...

    def sync_if_due(self) -> None: ...

    def output_error(self, failure: Failure) -> OutputError: ...


class MemoryStore(Store):
    """For a job without an output: no other run shares its videos, and nothing of it is stored."""

    def __init__(self, summary: Summary) -> None:
        self.summary = summary
        self.finished: deque[tuple[VideoFile, VideoOutcome]] = deque()

    def is_to_do(self, video: VideoState) -> bool:
        return True

    def look_again(self, source: VideoFile) -> VideoFile:
        return source

    def claim(self, video: VideoState) -> bool:
        video.claimed = Claimed(Cuts(video.expected_frames, alignment=1))
        return True

    def record_attempts(self, video: VideoState) -> None:
        pass

    def release_source(self, source: VideoFile) -> None:
        pass

    def finish(self, video: VideoState, outcome: VideoOutcome) -> VideoOutcome:
        if error := self.summary.unreachable.pop(video.source.video_id, None):
            outcome = VideoOutcome(Status.FAILED, error)
        if outcome.status is Status.PENDING:
            return outcome
        if outcome.status is Status.OK:
            self.summary.succeeded += 1
        else:
            self.summary.add_failure(outcome.status, outcome.cause, video.source.entry)
        self.finished.append((video.source, outcome))
        return outcome

    def log(self, event: str, **fields: Any) -> None:
        pass

    def sync_if_due(self) -> None:
        pass

    def output_error(self, failure: Failure) -> OutputError:
        return OutputError(failure.path or self.summary.dataset, failure.message)

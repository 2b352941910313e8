"""The videos that a run has claimed, and what each task's result means for its video."""

import math
import time
from collections import Counter

from rayjobs.engine.job import RunOptions
from rayjobs.engine.messages import Cause, Failure, Finalized, Processed
from rayjobs.engine.progress import Metrics, Progress
from rayjobs.engine.scheduling.backlog import Backlog
from rayjobs.engine.scheduling.first_failures import FirstFailures
from rayjobs.engine.scheduling.retry import Assignment, Crash, TaskQueue, VideoOutcome, VideoState
from rayjobs.engine.state.failures import Attempt, Location, Status
from rayjobs.engine.state.store import HOW_TO_RESUME, Store, storage_failed
from rayjobs.errors import RayjobsError
from rayjobs.storage.retries import Backoff, timeout_s


class Outcomes:
    def __init__(
        self, options: RunOptions, store: Store, backlog: Backlog, progress: Progress, metrics: Metrics
    ) -> None:
        self.queue = TaskQueue()
        self._options = options
        self._store = store
        self._backlog = backlog
        self._progress = progress
        self._metrics = metrics
        self._claimed: set[VideoState] = set()
        self._first_failures = FirstFailures()
        self._fresh_starts: Counter[str] = Counter()
        self._last_segment_at = -math.inf

    @property
    def has_work(self) -> bool:
        return bool(self._backlog or self._claimed or self._first_failures.held)

    def claim_next(self) -> bool:
        """Add a video to those that segments are cut from. False if there is none to take now."""
        # The longest videos may all fail for their length, so try another sort.
        video = self._backlog.claim_next(shortest=bool(self._first_failures.held))
        if video is None:
            return False
        self._claimed.add(video)
        self.queue.cutting.append(video)
        self._finalize_if_whole(video)
        return True

    def release_idle(self) -> None:
        for video in [one for one in self._claimed if not one.running]:
            self._decide(video, VideoOutcome(Status.PENDING))
            self.finish_if_idle(video)

    def on_success(self, assignment: Assignment) -> None:
        """Of any task. Its earlier attempts no longer count against the video."""
        video = assignment.video
        video.backoff = Backoff()
        self._first_failures.succeeded(assignment.task)
        standing = [one for one in video.attempts if one.work != assignment.task.label]
        if standing != video.attempts:
            video.attempts = standing
            self._store.record_attempts(video)
        if not video.retries:
            video.crashed_on.clear()

    def on_processed(self, video: VideoState, result: Processed, where: Location) -> None:
        assert video.claimed
        self._last_segment_at = time.monotonic()
        video.claimed.cuts.finish(result.span)
        self._store.summary.add_segment(where, result.frames, result.seconds)
        self._metrics.processed(where, result.frames, result.seconds.get("wait", 0))
        self._store.log(
            "segment",
            video=video.source.video_id,
            start=result.span.start,
            frames=result.frames,
            seconds=round(result.seconds["elapsed"], 3),
            **where._asdict(),
        )
        if result.finalized:
            self.on_finalized(video, result.finalized)
        else:
            self._finalize_if_whole(video)

    def on_finalized(self, video: VideoState, result: Finalized) -> None:
        self._store.summary.seconds["write"] += result.seconds
        if warning := result.warning or self._store.release_source(video.source):
            self._progress.say_once(warning)
        self._decide(video, VideoOutcome(Status.OK, value=result.value))

    def on_crash(self, assignment: Assignment, where: Location, reason: str) -> None:
        """Count an attempt against the task's video, and skip that after too many."""
        video = assignment.video
        video.attempts.append(Attempt(*where, reason, assignment.task.label))
        self._store.record_attempts(video)
        if len(video.attempts) >= self._options.video_tries:
            self._first_failures.failed(video, assignment.task, reason)
            self._decide(video, VideoOutcome(Status.SKIPPED, "it kept crashing its actor"))

    def on_failure(self, assignment: Assignment, failure: Failure, where: Location) -> None:
        """For one that leaves the actor usable."""
        video = assignment.video
        message = failure.message
        if failure.cause is Cause.OUTPUT:
            raise self._store.output_error(failure)
        if failure.cause is Cause.STORAGE:
            self._wait_for_storage(assignment, message, where)
        elif failure.cause in (Cause.VIDEO, Cause.RAISED):
            if failure.cause is Cause.RAISED:
                self._first_failures.failed(video, assignment.task, message)
            self._decide(video, VideoOutcome(Status.FAILED, message))
        elif failure.cause is Cause.STALE:
            self._fresh_starts[video.source.video_id] += not video.outcome
            gives_up = self._fresh_starts[video.source.video_id] > self._options.video_tries
            status = Status.FAILED if gives_up else Status.PENDING
            self._decide(video, VideoOutcome(status, message, is_permanent=False))
        elif not video.source.is_readable():
            self._decide(video, VideoOutcome(Status.FAILED, message, is_permanent=False))
        elif assignment.is_isolated and where in video.crashed_on:  # no other place is left to try
            message = f"{message} (on {where.host})"
            self._decide(video, VideoOutcome(Status.FAILED, message, is_permanent=False))
        else:
            reason = f"it cannot read videos that others can: {message}"
            self.queue.repeat(assignment, Crash(where, reason, 1))

    def judge_first_failures(self) -> None:
        """Stop the run if every video seems to meet one error. Otherwise record the failures held back."""
        first = self._first_failures
        has_other_work = bool(self._claimed) or len(self._backlog) > len(self._backlog.held_by_others)
        if first.is_everywhere(has_other_work):
            for video in (*first.held, *self._claimed, *self._backlog.probing):
                if video.attempts:
                    video.attempts = []
                    self._store.record_attempts(video)
            names = ", ".join(video.source.video_id for video in first.held)
            raise RayjobsError(
                f"the first {len(first.held)} videos ({names}) all failed alike, and none succeeded: "
                f"{first.error}\n{HOW_TO_RESUME}"
            )
        for video in first.release(has_other_work):
            self._finish(video)

    def finish_if_idle(self, video: VideoState) -> None:
        if not video.outcome or video.running:
            return
        self._claimed.discard(video)
        self._backlog.probing.discard(video)
        if not self._first_failures.hold(video):
            self._finish(video)

    def _finalize_if_whole(self, video: VideoState) -> None:
        claimed = video.claimed
        # Segments past the end may still be out, and would write into a workspace that is about to go.
        if claimed and not video.running and (spans := claimed.cuts.whole()):
            task = video.finalize(spans)
            assert task, "without a workspace, a segment finishes its video"
            self.queue.drop(video)
            self.queue.add(Assignment(video, task), urgent=True)

    def _wait_for_storage(self, assignment: Assignment, message: str, where: Location) -> None:
        video = assignment.video
        if video.backoff.fail() < timeout_s():
            self._progress.say_once(f"{message} (on {where.host}); retrying")
            self.queue.repeat(assignment)
        elif self._last_segment_at > (video.backoff.began or 0):  # Only this video's files are hit.
            self._store.summary.unreachable[video.source.video_id] = message
            self._decide(video, VideoOutcome(Status.PENDING))
        else:
            raise storage_failed(message)

    def _decide(self, video: VideoState, outcome: VideoOutcome) -> None:
        video.outcome = video.outcome or outcome
        self.queue.drop(video)

    def _finish(self, video: VideoState) -> None:
        assert video.outcome
        outcome = self._store.finish(video, video.outcome)
        if outcome.status is not Status.PENDING:
            self._metrics.finished(outcome.status)
        elif video.source.video_id not in self._store.summary.unreachable:
            self._backlog.put_back(video.source)

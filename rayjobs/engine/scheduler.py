"""The one place that decides: which task goes to which actor, and what follows from each event."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence

from rayjobs.dataset.state.failures import Attempt, Location, Status
from rayjobs.engine.backlog import Backlog
from rayjobs.engine.first_failures import FirstFailures
from rayjobs.engine.job import MAX_DECODING_THREADS, RunOptions, VideoJob
from rayjobs.engine.messages import (
    Cause,
    Failure,
    Finalized,
    Probe,
    Probed,
    Processed,
    Report,
    Segment,
)
from rayjobs.engine.pool import GpusJoined, NoActors, NodeLeaving, NodeLost, Pool, PoolEvent
from rayjobs.engine.progress import Metrics, Progress
from rayjobs.engine.retry import (
    Assignment,
    Crash,
    Health,
    TaskQueue,
    VideoOutcome,
    VideoState,
    failed_attempt,
    hardware_faults,
)
from rayjobs.engine.segments import CpuPace, SegmentSizer
from rayjobs.engine.store import HOW_TO_RESUME, OutputError, Store, storage_failed
from rayjobs.engine.worker import (
    SMALL_TASKS_AT_ONCE,
    Died,
    Finished,
    NotPlaced,
    Phase,
    Placed,
    SetUp,
    Worker,
    WorkerEvent,
)
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.storage.retries import Backoff, timeout_s

_GATHER_S = 10.0  # for the other actors and the first probes, so the start is even and longest first
_WAIT_FOR_NODES_S = 120.0


class Scheduler:
    def __init__(
        self,
        job: VideoJob,
        options: RunOptions,
        store: Store,
        backlog: Backlog,
        pool: Pool,
        progress: Progress,
    ) -> None:
        self.is_draining = False
        self._job, self._options, self._store, self._backlog, self._pool = job, options, store, backlog, pool
        self._progress, self._summary = progress, store.summary
        self._queue, self._health = TaskQueue(), Health(options.gpu_tries)
        self._sizer = SegmentSizer(on_gpu=bool(pool.gpus_per_actor))
        self._pace = CpuPace()
        self._claimed: set[VideoState] = set()
        self._first_failures = FirstFailures()
        self._backoffs: dict[str, Backoff] = defaultdict(Backoff)  # by actor
        self._last_segment_at = -math.inf
        self._fresh_starts: Counter[str] = Counter()
        self._gathered_at: float | None = None
        self._metrics = Metrics()
        self._metrics.finished(Status.FAILED, self._summary.count(Status.FAILED))  # such as missing files

    @property
    def has_work(self) -> bool:
        return bool(self._backlog or self._claimed or self._first_failures.held)

    @property
    def frames_left(self) -> float:
        """About how many no actor has been given."""
        cuts = (video.claimed.cuts for video in self._queue.cutting if video.claimed)
        return self._backlog.frames_left + sum(one.frames_left for one in cuts)

    # Giving tasks to actors

    def dispatch(self) -> None:
        self._judge_first_failures()
        if all(worker.is_crowded_out for worker in self._pool.active):
            # The job that has the room may be waiting for these very videos.
            for video in [one for one in self._claimed if not one.running]:
                self._decide(video, VideoOutcome(Status.PENDING))
                self._finish_if_idle(video)
        for worker in self._pool.workers:
            if worker.phase is Phase.READY and worker.location in self._health.quarantined:
                self._requeue(worker, worker.restart(), [], "")
        ready = [one for one in self._pool.workers if one.phase is Phase.READY and not one.is_leaving]
        free = sorted(filter(self._may_take_tasks, ready), key=lambda worker: len(worker.running))
        if not self.is_draining:
            for video in self._backlog.to_probe(len(ready)):
                self._queue.add(Assignment(video, Probe(video.source)))
            free = self._start_isolated_retries(free) if self._queue.isolated else free
            if ready and self._has_gathered():
                self._start_segments(free)
        if not ready:  # Actors that are leaving then publish what they have made.
            free = list(filter(self._may_take_tasks, self._pool.workers))
        for depth in range(SMALL_TASKS_AT_ONCE):
            for worker in free:
                is_short = len(worker.running) - len(worker.segments) <= depth
                if is_short and (task := self._queue.next_small_task()):
                    self._start(worker, task)

    def _may_take_tasks(self, worker: Worker) -> bool:
        is_pausing = self._backoffs[worker.name].is_pausing
        return worker.phase is Phase.READY and not worker.is_isolated and not is_pausing

    def _start_isolated_retries(self, workers: list[Worker]) -> list[Worker]:
        """Gives the workers that neither run one nor are being emptied for one."""
        usable = {one.location for one in self._pool.active if one.is_usable} - set(self._health.quarantined)
        free, placed = [], set()
        for worker in workers:
            retries = self._queue.retries_for(worker.location, usable)
            retry = next((one for one in retries if one.video not in placed), None)
            if retry is None:
                free.append(worker)
                continue
            placed.add(retry.video)
            if not worker.running:
                self._start(worker, retry)
        return free

    def _has_gathered(self) -> bool:
        now = time.monotonic()
        if self._gathered_at is None:
            self._gathered_at = now + _GATHER_S
        if self._pool.is_all_ready and not self._backlog.probing:
            self._gathered_at = -math.inf
        return now >= self._gathered_at

    def _start_segments(self, workers: list[Worker]) -> None:
        fixed = self._options.segment_frames
        ours = [one for one in workers if not self._is_beside_gpus(one)]
        self._feed(ours, fixed)
        for worker in (one for one in workers if self._is_beside_gpus(one) and not one.segments):
            length = fixed or self._pace.length(self.frames_left, gpu_actors=len(ours))
            if length and (segment := self._next_segment(length, exact=bool(fixed))):
                self._start(worker, segment)

    def _is_beside_gpus(self, worker: Worker) -> bool:
        return self._job.uses_cpu_nodes and not worker.node.gpus

    def _feed(self, workers: list[Worker], fixed: int | None) -> None:
        count = sum(not self._is_beside_gpus(one) for one in self._pool.active)
        rate = self._pace.rate(on_gpu=bool(self._pool.gpus_per_actor))
        for depth in range(MAX_DECODING_THREADS + 1):
            workers = [worker for worker in workers if worker.wants_segment]
            for worker in (one for one in workers if len(one.segments) == depth):
                frames_left = self.frames_left
                length = fixed or self._sizer.length(frames_left, count, rate)
                # Near the end, a segment queued behind another would be better on the first free actor.
                if depth and count > 1 and frames_left < count * length:
                    return
                segment = self._next_segment(length, exact=bool(fixed))
                if segment is None:
                    return
                self._start(worker, segment)

    def _next_segment(self, length: int, exact: bool) -> Assignment | None:
        while (segment := self._queue.next_segment(length, exact)) is None:
            # The longest videos may all fail for their length, so try another sort.
            video = self._backlog.claim_next(shortest=bool(self._first_failures.held))
            if video is None:
                return None
            self._claimed.add(video)
            self._queue.cutting.append(video)
            self._finalize_if_whole(video)
        return segment

    def _start(self, worker: Worker, assignment: Assignment) -> None:
        self._summary.begin_work()
        video, task = assignment.video, assignment.task
        if isinstance(task, Segment) and not (task.finalize or video.has_workspace):
            task.workspace.create()
            video.has_workspace = True
        self._queue.begin(assignment)
        worker.start(assignment)

    # What happens to actors

    def handle(self, event: PoolEvent) -> None:
        match event:
            case Report():
                self._progress.pass_on(event)
            case NodeLost(host):
                self._progress.say(f"{host} was lost; its work goes to other nodes")
            case NodeLeaving(host):
                self._progress.say(f"a worker job on {host} is leaving; it finishes the work in hand")
            case GpusJoined(host, None):
                self._sizer = SegmentSizer(on_gpu=True)
                self._progress.say(f"{host} has joined with GPUs, which now work beside the CPUs")
            case GpusJoined(host, why_unused):
                self._progress.say_once(f"{host} has joined with GPUs that this run can't use: {why_unused}")
            case NoActors() if self._health.quarantined:
                causes = "".join(f"\n  {where}: {cause}" for where, cause in self._health.quarantined.items())
                kind = "GPU" if self._pool.gpus_per_actor and not self._job.uses_cpu_nodes else "node"
                raise RayjobsError(f"no {kind} is left that can run the model. {HOW_TO_RESUME}{causes}")
            case NoActors(for_s):
                if for_s > _WAIT_FOR_NODES_S:
                    raise RayjobsError("every node with a GPU was lost; rerun the same command to resume")
            case worker, happened:
                self._on_worker_event(worker, happened)

    def _on_worker_event(self, worker: Worker, event: WorkerEvent) -> None:
        name, location = worker.name, worker.location
        match event:
            case Placed():
                self._health.place(name, location)
                worker.set_up() if self._health.may_run(name, location) else worker.park()
            case NotPlaced(reason, is_node_alive):
                if is_node_alive:
                    self._quarantine(location, reason)
                worker.park() if location in self._health.quarantined else worker.stop()
            case SetUp(None):
                self._health.started(name, location)
            case SetUp(Failure() as failure):
                if not self._make_room(worker, failure):
                    self._on_failed_start(worker, failure.message)
                worker.restart()
            case Finished(assignment, Failure(needs_restart=True) as failure):
                lost = [assignment, *worker.restart()]
                is_explained = failure.cause is Cause.RESTARTED or self._make_room(worker, failure)
                crashed = [] if is_explained else [one for one in lost if one.task in failure.tasks]
                self._requeue(worker, lost, crashed, failure.message)
            case Finished(assignment, result):
                self._queue.end(assignment)
                if isinstance(result, Failure):
                    self._on_failure(assignment, result, worker)
                elif not assignment.video.outcome:
                    self._backoffs[name], assignment.video.backoff = Backoff(), Backoff()
                    self._first_failures.succeeded(assignment.task)
                    self._clear_attempts(assignment, location)
                    self._on_success(assignment.video, result, location)
                self._finish_if_idle(assignment.video)
            case Died(assignments, reason, is_node_alive, was_setting_up):
                if is_node_alive and was_setting_up:
                    self._on_failed_start(worker, reason)
                self._requeue(worker, assignments, assignments if is_node_alive else [], reason)
        if worker.phase is Phase.GONE:
            self._health.remove(name)

    def _make_room(self, worker: Worker, failure: Failure) -> bool:
        """True if it ran out of memory, and will need less once it is restarted."""
        if failure.cause is Cause.USAGE:
            raise UsageError(failure.message)
        if failure.cause is Cause.MEMORY and worker.batch_size > 1:
            worker.batch_size //= 2
            self._progress.say(f"{worker.location} ran out of memory; its batch is now {worker.batch_size}")
            return True
        return failure.cause is Cause.MEMORY and self._retire(worker, failure.message)

    def _on_failed_start(self, worker: Worker, cause: str) -> None:
        if self._health.failed_to_start(worker.name, worker.location) and not self._retire(worker, cause):
            self._quarantine(worker.location, cause)

    def _retire(self, worker: Worker, cause: str) -> bool:
        if is_retired := self._health.retire(worker.name, worker.location):
            self._progress.say(f"{worker.location} continues with one actor fewer: {cause}")
        return is_retired

    def _quarantine(self, location: Location, cause: str) -> None:
        if location not in self._health.quarantined:
            self._health.quarantined[location] = self._summary.quarantined[location] = cause
            self._store.journal.append("quarantined", **location._asdict(), cause=cause)
            self._progress.say(f"{location} is quarantined for this run")

    def _requeue(
        self, worker: Worker, lost: Sequence[Assignment], crashed: Sequence[Assignment], reason: str
    ) -> None:
        """Of the tasks that were `lost` with an actor's process, the `crashed` ones may be the cause."""
        counted = failed_attempt(crashed)
        if crashed:
            names = ", ".join(sorted({one.video.source.video_id for one in crashed}))
            self._progress.say(f"{worker.location}: {reason} (while on {names}); restarting the actor")
            self._metrics.crashed(worker.location)
        for assignment in lost:
            self._queue.end(assignment)
        if counted:
            counted.video.attempts.append(Attempt(*worker.location, reason, counted.task.label))
            self._store.record_attempts(counted.video)
            if len(counted.video.attempts) >= self._options.video_tries:
                self._first_failures.failed(counted.video, counted.task, reason)
                self._decide(counted.video, VideoOutcome(Status.SKIPPED, "it kept crashing its actor"))
        crash = Crash(worker.location, reason, len(crashed), worker.name)
        for assignment in (*crashed, *(one for one in reversed(lost) if one not in crashed)):
            self._queue.repeat(assignment, after=crash if assignment in crashed else None)
        for video in {one.video for one in lost}:
            self._finish_if_idle(video)

    # What happens to videos

    def _on_success(self, video: VideoState, result: Probed | Processed | Finalized, where: Location) -> None:
        match result:
            case Probed():
                video.info, video.cut_points = result.info, result.cut_points
                video.is_splittable = result.is_splittable
                if result.is_splittable:
                    self._pool.allow_more_actors_than_videos()
                self._backlog.probed(video, result.frames)
            case Processed(span, frames, seconds, finalized):
                assert video.claimed
                self._last_segment_at = time.monotonic()
                video.claimed.cuts.finish(span)
                self._health.worked(where)
                self._summary.add_segment(where, frames, seconds)
                self._pace.add(where.gpu is not None, frames * self._job.stride, seconds.get("busy", 0))
                self._metrics.processed(where, frames, seconds.get("wait", 0))
                what = {"video": video.source.video_id, "start": span.start, "frames": frames}
                elapsed_s = round(seconds["elapsed"], 3)
                self._store.journal.append("segment", **what, seconds=elapsed_s, **where._asdict())
                self._on_success(video, finalized, where) if finalized else self._finalize_if_whole(video)
            case Finalized():
                self._summary.seconds["write"] += result.seconds
                if warning := result.warning or self._store.release_source(video.source):
                    self._progress.say(warning)
                self._decide(video, VideoOutcome(Status.OK))

    def _finalize_if_whole(self, video: VideoState) -> None:
        claimed = video.claimed
        # Segments past the end may still be out, and would write into a workspace that is about to go.
        if claimed and not video.running and (spans := claimed.cuts.whole()):
            self._queue.drop(video)
            self._queue.add(Assignment(video, video.finalize(spans)), urgent=True)

    def _on_failure(self, assignment: Assignment, failure: Failure, worker: Worker) -> None:
        video, message, where = assignment.video, failure.message, worker.location
        if failure.cause is Cause.OUTPUT:
            raise OutputError(self._job.output.folder, message)
        if failure.cause is Cause.STORAGE:
            self._wait_for_storage(assignment, message, worker)
        elif failure.cause in (Cause.VIDEO, Cause.RAISED):
            if failure.cause is Cause.RAISED:
                self._first_failures.failed(video, assignment.task, message)
            self._decide(video, VideoOutcome(Status.FAILED, message))
        elif failure.cause is Cause.STALE:
            self._fresh_starts[video.source.video_id] += not video.outcome
            gives_up = self._fresh_starts[video.source.video_id] > self._options.video_tries
            self._decide(video, VideoOutcome(Status.FAILED if gives_up else Status.PENDING, message, False))
        elif not video.source.is_readable():
            self._decide(video, VideoOutcome(Status.FAILED, message, is_permanent=False))
        elif assignment.is_isolated and where in video.crashed_on:  # no other place is left to try
            self._decide(
                video, VideoOutcome(Status.FAILED, f"{message} (on {where.host})", is_permanent=False)
            )
        else:
            self._queue.repeat(
                assignment, Crash(where, f"it cannot read videos that others can: {message}", 1)
            )

    def _wait_for_storage(self, assignment: Assignment, message: str, worker: Worker) -> None:
        """The actor pauses too, or a node that has lost its mount would take every task."""
        video = assignment.video
        self._backoffs[worker.name].fail()
        if video.backoff.fail() < timeout_s():
            self._progress.say_once(f"{message} (on {worker.location.host}); retrying")
            self._queue.repeat(assignment)
        elif self._last_segment_at > (video.backoff.began or 0):  # Only this video's files are hit.
            self._summary.unreachable[video.source.video_id] = message
            self._decide(video, VideoOutcome(Status.PENDING))
        else:
            raise storage_failed(message)

    def _judge_first_failures(self) -> None:
        first = self._first_failures
        has_other_work = bool(self._claimed) or len(self._backlog) > len(self._backlog.held_by_others)
        if first.is_everywhere(has_other_work):
            for video in (
                one for one in (*first.held, *self._claimed, *self._backlog.probing) if one.attempts
            ):
                video.attempts = []
                self._store.record_attempts(video)
            names = ", ".join(video.source.video_id for video in first.held)
            raise RayjobsError(
                f"the first {len(first.held)} videos ({names}) all failed alike, and none succeeded: "
                f"{first.error}\n{HOW_TO_RESUME}"
            )
        for video in first.release(has_other_work):
            self._finish(video)

    def _clear_attempts(self, succeeded: Assignment, where: Location) -> None:
        video = succeeded.video
        standing = [one for one in video.attempts if one.work != succeeded.task.label]
        if standing != video.attempts:
            video.attempts = standing
            self._store.record_attempts(video)
        for crash in hardware_faults(succeeded, where):
            if self._health.failed_on_good_work(crash.actor, crash.location):
                self._quarantine(crash.location, crash.reason)
        if not video.retries:
            video.crashed_on.clear()

    def _decide(self, video: VideoState, outcome: VideoOutcome) -> None:
        video.outcome = video.outcome or outcome
        self._queue.drop(video)

    def _finish_if_idle(self, video: VideoState) -> None:
        if not video.outcome or video.running:
            return
        self._claimed.discard(video)
        self._backlog.probing.discard(video)
        if not self._first_failures.hold(video):
            self._finish(video)

    def _finish(self, video: VideoState) -> None:
        assert video.outcome
        status, cause, _ = self._store.finish(video, video.outcome)
        if status is Status.PENDING:
            if video.source.video_id not in self._summary.unreachable:
                self._backlog.put_back(video.source)
            return
        self._metrics.finished(status)
        if status is not Status.OK:
            self._progress.say(f"{status}: {video.source.entry.name}: {cause}")

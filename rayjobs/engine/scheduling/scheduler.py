"""What follows from each event of the pool, for the actor that it happened to and for its tasks."""

from collections.abc import Sequence

from rayjobs.engine.actors.pool import GpusJoined, NoActors, NodeLeaving, NodeLost, Pool, PoolEvent
from rayjobs.engine.actors.worker import Died, Finished, NotPlaced, Phase, Placed, SetUp, Worker, WorkerEvent
from rayjobs.engine.job import Job, RunOptions
from rayjobs.engine.messages import Cause, Failure, Finalized, Probed, Processed, Report
from rayjobs.engine.progress import Metrics, Progress
from rayjobs.engine.scheduling.backlog import Backlog
from rayjobs.engine.scheduling.dispatch import Dispatcher
from rayjobs.engine.scheduling.outcomes import Outcomes
from rayjobs.engine.scheduling.retry import Assignment, Crash, Health, failed_attempt, hardware_faults
from rayjobs.engine.scheduling.segments import SegmentSizer
from rayjobs.engine.state.failures import Location, Status
from rayjobs.engine.state.store import HOW_TO_RESUME, Store
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.storage.retries import Backoff

_WAIT_FOR_NODES_S = 120.0


class Scheduler:
    def __init__(
        self, job: Job, options: RunOptions, store: Store, backlog: Backlog, pool: Pool, progress: Progress
    ) -> None:
        self.is_draining = False
        self._job = job
        self._store = store
        self._backlog = backlog
        self._pool = pool
        self._progress = progress
        self._health = Health(options.gpu_tries)
        self._metrics = Metrics()
        self._metrics.finished(Status.FAILED, store.summary.count(Status.FAILED))  # such as missing files
        self._outcomes = Outcomes(options, store, backlog, progress, self._metrics)
        self._queue = self._outcomes.queue
        self._dispatcher = Dispatcher(job, options, backlog, self._outcomes, pool, self._health)

    @property
    def has_work(self) -> bool:
        return self._outcomes.has_work

    @property
    def frames_left(self) -> float:
        return self._dispatcher.frames_left

    def dispatch(self) -> None:
        self._outcomes.judge_first_failures()
        if all(worker.is_crowded_out for worker in self._pool.active):
            self._outcomes.release_idle()  # The job that has the room may be waiting for these very videos.
        for worker in self._pool.workers:
            if worker.phase is Phase.READY and worker.location in self._health.quarantined:
                self._requeue(worker, worker.restart(), [], "")
        self._dispatcher.dispatch(self.is_draining)
        if any(worker.running for worker in self._pool.workers):
            self._store.summary.begin_work()

    def handle(self, event: PoolEvent) -> None:
        match event:
            case Report():
                self._progress.pass_on(event)
            case NodeLost(host):
                self._progress.say(f"{host} was lost; its work goes to other nodes")
            case NodeLeaving(host):
                self._progress.say(f"a worker job on {host} is leaving; it finishes the work in hand")
            case GpusJoined(host, None):
                self._dispatcher.sizer = SegmentSizer(on_gpu=True)
                self._progress.say(f"{host} has joined with GPUs, which now work beside the CPUs")
            case GpusJoined(host, why_unused):
                self._progress.say_once(f"{host} has joined with GPUs that this run can't use: {why_unused}")
            case NoActors() if self._health.quarantined:
                causes = "".join(f"\n  {where}: {cause}" for where, cause in self._health.quarantined.items())
                is_on_gpus = self._pool.gpus_per_actor and not self._job.placement.uses_cpu_nodes
                kind = "GPU" if is_on_gpus else "node"
                raise RayjobsError(f"no {kind} is left that can run the model. {HOW_TO_RESUME}{causes}")
            case NoActors(for_s):
                if for_s > _WAIT_FOR_NODES_S:
                    raise RayjobsError("every node with a GPU was lost; rerun the same command to resume")
            case worker, happened:
                self._on_worker_event(worker, happened)

    def _on_worker_event(self, worker: Worker, event: WorkerEvent) -> None:
        location = worker.location
        match event:
            case Placed():
                self._health.place(worker.name, location)
                if self._health.may_run(worker.name, location):
                    worker.set_up()
                else:
                    worker.park()
            case NotPlaced(reason, is_node_alive):
                if is_node_alive:
                    self._quarantine(location, reason)
                if location in self._health.quarantined:
                    worker.park()
                else:
                    worker.stop()
            case SetUp(None):
                self._health.started(worker.name, location)
            case SetUp(Failure() as failure):
                if not self._make_room(worker, failure):
                    self._on_failed_start(worker, failure.message)
                worker.restart()
            case Finished(assignment, Failure(needs_restart=True) as failure):
                lost = [assignment, *worker.restart()]
                is_explained = failure.cause is Cause.RESTARTED or self._make_room(worker, failure)
                crashed = [] if is_explained else [one for one in lost if one.task.key in failure.tasks]
                self._requeue(worker, lost, crashed, failure.message)
            case Finished(assignment, result):
                self._queue.end(assignment)
                if isinstance(result, Failure):
                    if result.cause is Cause.STORAGE:  # Or a node that has lost its mount takes every task.
                        self._dispatcher.backoffs[worker.name].fail()
                    self._outcomes.on_failure(assignment, result, location)
                elif not assignment.video.outcome:
                    self._on_success(worker, assignment, result)
                self._outcomes.finish_if_idle(assignment.video)
            case Died(assignments, reason, is_node_alive, was_setting_up):
                if is_node_alive and was_setting_up:
                    self._on_failed_start(worker, reason)
                self._requeue(worker, assignments, assignments if is_node_alive else [], reason)
        if worker.phase is Phase.GONE:
            self._health.remove(worker.name)

    def _on_success(
        self, worker: Worker, assignment: Assignment, result: Probed | Processed | Finalized
    ) -> None:
        video = assignment.video
        where = worker.location
        self._dispatcher.backoffs[worker.name] = Backoff()
        self._outcomes.on_success(assignment)
        for crash in hardware_faults(assignment, where):
            if self._health.failed_on_good_work(crash.actor, crash.location):
                self._quarantine(crash.location, crash.reason)
        match result:
            case Probed():
                video.info = result.info
                video.cut_points = result.cut_points
                video.is_splittable = result.is_splittable
                if result.is_splittable:
                    self._pool.allow_more_actors_than_videos()
                self._backlog.probed(video, result.frames)
            case Processed():
                self._health.worked(where)
                frames = result.frames * self._job.stride
                self._dispatcher.pace.add(where.gpu is not None, frames, result.seconds["busy"])
                self._outcomes.on_processed(video, result, where)
            case Finalized():
                self._outcomes.on_finalized(video, result)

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
        is_retired = self._health.retire(worker.name, worker.location)
        if is_retired:
            self._progress.say(f"{worker.location} continues with one actor fewer: {cause}")
        return is_retired

    def _quarantine(self, location: Location, cause: str) -> None:
        if location not in self._health.quarantined:
            self._health.quarantined[location] = self._store.summary.quarantined[location] = cause
            self._store.log("quarantined", **location._asdict(), cause=cause)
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
            self._outcomes.on_crash(counted, worker.location, reason)
        crash = Crash(worker.location, reason, len(crashed), worker.name)
        for assignment in (*crashed, *(one for one in reversed(lost) if one not in crashed)):
            self._queue.repeat(assignment, after=crash if assignment in crashed else None)
        for video in {one.video for one in lost}:
            self._outcomes.finish_if_idle(video)

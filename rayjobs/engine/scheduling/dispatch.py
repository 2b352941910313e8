"""Which task goes to which actor."""

import math
import time
from collections import defaultdict

from rayjobs.engine.actors.pool import Pool
from rayjobs.engine.actors.worker import SMALL_TASKS_AT_ONCE, Phase, Worker
from rayjobs.engine.job import MAX_DECODING_THREADS, Job, RunOptions
from rayjobs.engine.messages import Probe
from rayjobs.engine.scheduling.backlog import Backlog
from rayjobs.engine.scheduling.outcomes import Outcomes
from rayjobs.engine.scheduling.retry import Assignment, Health
from rayjobs.engine.scheduling.segments import CpuPace, SegmentSizer
from rayjobs.storage.retries import Backoff

_GATHER_S = 10.0  # for the other actors and the first probes, so the start is even and longest first


class Dispatcher:
    def __init__(
        self, job: Job, options: RunOptions, backlog: Backlog, outcomes: Outcomes, pool: Pool, health: Health
    ) -> None:
        self.sizer = SegmentSizer(on_gpu=bool(pool.gpus_per_actor))
        self.pace = CpuPace()
        self.backoffs: dict[str, Backoff] = defaultdict(Backoff)  # by actor, after errors of the storage
        self._job = job
        self._fixed_length = options.segment_frames
        self._backlog = backlog
        self._outcomes = outcomes
        self._queue = outcomes.queue
        self._pool = pool
        self._health = health
        self._gathered_at: float | None = None

    @property
    def frames_left(self) -> float:
        """About how many no actor has been given."""
        cuts = (video.claimed.cuts for video in self._queue.cutting if video.claimed)
        return self._backlog.frames_left + sum(one.frames_left for one in cuts)

    def dispatch(self, is_draining: bool) -> None:
        ready = [one for one in self._pool.workers if one.phase is Phase.READY and not one.is_leaving]
        free = sorted(filter(self._may_take_tasks, ready), key=lambda worker: len(worker.running))
        if not is_draining:
            self._queue_probes(len(ready))
            if self._queue.isolated:
                free = self._start_isolated_retries(free)
            if ready and self._has_gathered():
                self._start_segments(free)
        if not ready:  # Actors that are leaving then publish what they have made.
            free = list(filter(self._may_take_tasks, self._pool.workers))
        for depth in range(SMALL_TASKS_AT_ONCE):
            for worker in free:
                is_short = len(worker.running) - len(worker.segments) <= depth
                if is_short and (task := self._queue.next_small_task()):
                    self._start(worker, task)

    def _queue_probes(self, workers: int) -> None:
        for video in self._backlog.to_probe(workers):
            if self._job.output:
                self._queue.add(Assignment(video, Probe(video.source)))
            else:  # It has no place for segments, so there is nothing to plan.
                video.is_splittable = False
                self._backlog.probed(video, stated_frames=0)

    def _may_take_tasks(self, worker: Worker) -> bool:
        is_pausing = self.backoffs[worker.name].is_pausing
        return worker.phase is Phase.READY and not worker.is_isolated and not is_pausing

    def _start_isolated_retries(self, workers: list[Worker]) -> list[Worker]:
        """Returns the workers that neither run one nor are being emptied for one."""
        usable = {one.location for one in self._pool.active if one.is_usable} - set(self._health.quarantined)
        free = []
        placed = set()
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
        if not self._job.output:  # Whole videos in a given order gain nothing by the wait.
            return True
        now = time.monotonic()
        if self._gathered_at is None:
            self._gathered_at = now + _GATHER_S
        if self._pool.is_all_ready and not self._backlog.probing:
            self._gathered_at = -math.inf
        return now >= self._gathered_at

    def _start_segments(self, workers: list[Worker]) -> None:
        ours = [one for one in workers if not self._is_beside_gpus(one)]
        self._feed(ours)
        for worker in (one for one in workers if self._is_beside_gpus(one) and not one.segments):
            length = self._fixed_length or self.pace.length(self.frames_left, gpu_actors=len(ours))
            if length and (segment := self._next_segment(length)):
                self._start(worker, segment)

    def _is_beside_gpus(self, worker: Worker) -> bool:
        return self._job.placement.uses_cpu_nodes and not worker.node.gpus

    def _feed(self, workers: list[Worker]) -> None:
        count = sum(not self._is_beside_gpus(one) for one in self._pool.active)
        rate = self.pace.rate(on_gpu=bool(self._pool.gpus_per_actor))
        for depth in range(MAX_DECODING_THREADS + 1):
            workers = [worker for worker in workers if worker.wants_segment]
            for worker in (one for one in workers if len(one.segments) == depth):
                frames_left = self.frames_left
                length = self._fixed_length or self.sizer.length(frames_left, count, rate)
                # Near the end, a segment queued behind another would be better on the first free actor.
                if depth and count > 1 and frames_left < count * length:
                    return
                segment = self._next_segment(length)
                if segment is None:
                    return
                self._start(worker, segment)

    def _next_segment(self, length: int) -> Assignment | None:
        while True:
            segment = self._queue.next_segment(length, exact=bool(self._fixed_length))
            if segment or not self._outcomes.claim_next():
                return segment

    def _start(self, worker: Worker, assignment: Assignment) -> None:
        self._queue.begin(assignment)
        worker.start(assignment)

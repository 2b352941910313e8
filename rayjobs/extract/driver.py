"""The loop that keeps every actor fed until each video is settled."""

import time
from contextlib import closing
from threading import Event

from rayjobs.extract.actor import Loader
from rayjobs.extract.backlog import Backlog
from rayjobs.extract.cuts import Pace
from rayjobs.extract.devices import MAX_DECODING_THREADS, Health
from rayjobs.extract.ledger import Ledger
from rayjobs.extract.pool import Pool
from rayjobs.extract.progress import Progress, Snapshot
from rayjobs.extract.request import Request
from rayjobs.extract.schedule import Assignment
from rayjobs.extract.tasks import Probe
from rayjobs.extract.verdicts import Verdicts
from rayjobs.extract.worker import CHORES_AT_ONCE, Phase, Worker

_TICK_S = 0.25
_GATHER_S = 10.0  # for the other actors and the first probes, so the start is even and longest first
_DRAIN_S = 60.0


class Driver:
    def __init__(
        self, request: Request, ledger: Ledger, backlog: Backlog, loader: Loader, progress: Progress
    ) -> None:
        self._request, self._backlog, self._progress = request, backlog, progress
        self._summary = ledger.summary
        health = Health(request.patience.gpu_tries)
        self._verdicts = Verdicts(request, ledger, backlog, health, progress.say)
        self._schedule = self._verdicts.schedule
        self._pool = Pool(request, loader, health, self._verdicts)
        self._summary.on_gpu = self._pool.on_gpu
        self._pace = Pace(self._pool.on_gpu)
        self._gathered_at: float | None = None
        self._is_draining = False

    def run(self, drain: Event) -> bool:
        """False if `drain` was set with work left."""
        deadline = None
        with closing(self._pool):
            while self._backlog or self._verdicts.held:
                if drain.is_set() and deadline is None:
                    self._is_draining, deadline = True, time.monotonic() + _DRAIN_S
                    self._progress.say("the allocation is ending: finishing the segments under way")
                self._dispatch()
                is_idle = not any(worker.running for worker in self._pool.workers)
                if deadline and (is_idle or time.monotonic() > deadline):
                    return False
                if self._backlog or self._verdicts.held:
                    self._pool.poll(_TICK_S)
                self._progress.update(self._snapshot)
        return True

    def _dispatch(self) -> None:
        if self._pool.is_crowded_out:  # the job that has the room may be waiting for these very videos
            self._verdicts.let_go()
        ready = [worker for worker in self._pool.workers if worker.phase is Phase.READY]
        if not self._is_draining:
            for video in self._backlog.to_probe(len(ready)):
                self._schedule.add(Assignment(video, Probe(video.source)))
        free = self._start_trials(sorted(ready, key=lambda worker: len(worker.running)))
        if ready and not self._is_draining and self._has_gathered():
            self._start_segments(free)
        for depth in range(CHORES_AT_ONCE):
            for worker in free:
                is_short = len(worker.running) - len(worker.segments) <= depth
                if is_short and (chore := self._schedule.next_chore()):
                    self._start(worker, chore)

    def _start_trials(self, workers: list[Worker]) -> list[Worker]:
        """Gives the workers that neither run a trial nor are being emptied for one."""
        if not self._schedule.has_trials or self._is_draining:
            return [worker for worker in workers if not worker.is_holding_trial]
        free, seated, usable = [], set(), self._pool.usable_devices
        for worker in (one for one in workers if not one.is_holding_trial):
            trials = self._schedule.trials_for(worker.device, usable)
            trial = next((one for one in trials if one.video not in seated), None)
            if trial is None:
                free.append(worker)
                continue
            seated.add(trial.video)
            if not worker.running:
                self._start(worker, trial)
        return free

    def _has_gathered(self) -> bool:
        now = time.monotonic()
        if self._gathered_at is None:
            self._gathered_at = now + _GATHER_S
        if self._pool.is_all_ready and not self._backlog.probing:
            self._gathered_at = 0.0
        return now >= self._gathered_at

    def _start_segments(self, workers: list[Worker]) -> None:
        fixed, count = self._request.hardware.segment_frames, len(self._pool.active)
        busy_s, stride = self._summary.seconds["busy"], self._request.sampling.frame_stride
        rate = self._summary.frames * stride / busy_s if busy_s else None
        for depth in range(MAX_DECODING_THREADS + 1):
            workers = [worker for worker in workers if worker.wants_segment]
            for worker in (one for one in workers if len(one.segments) == depth):
                frames_left = self._frames_left()
                length = fixed or self._pace.length(frames_left, count, rate)
                # Near the end, a segment queued behind another would be better on the first free actor.
                if depth and count > 1 and frames_left < count * length:
                    return
                segment = self._next_segment(length, exact=bool(fixed))
                if segment is None:
                    return
                self._start(worker, segment)

    def _next_segment(self, length: int, exact: bool) -> Assignment | None:
        while (segment := self._schedule.next_segment(length, exact)) is None:
            video = self._backlog.claim_next()
            if video is None:
                return None
            self._verdicts.take_up(video)
        return segment

    def _start(self, worker: Worker, assignment: Assignment) -> None:
        self._summary.begin_work()
        self._schedule.begin(assignment)
        worker.start(assignment)

    def _frames_left(self) -> float:
        cuts = (video.holding.cuts for video in self._schedule.cutting if video.holding)
        return self._backlog.frames_left + sum(one.frames_left for one in cuts)

    def _snapshot(self) -> Snapshot:
        workers, stride = self._pool.workers, self._request.sampling.frame_stride
        under_way = sum(one.expected_frames for worker in workers for one in worker.segments)
        unreported = sum(worker.unreported_frames for worker in workers)
        return Snapshot(
            videos=self._summary.videos,
            settled=self._summary.settled,
            troubled=self._summary.troubled,
            frames=self._summary.frames + unreported,
            frames_left=max(0.0, (self._frames_left() + under_way) / stride - unreported),
            actors=sum(worker.phase is Phase.READY for worker in workers),
            held_by_others=len(self._backlog.held_by_others),
        )

"""One run of a job, from start to end. Ray is loaded and started only if there is work for it."""

import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from threading import Event

from rayjobs import signals
from rayjobs.dataset.manifest.entries import Entry
from rayjobs.engine.backlog import Backlog
from rayjobs.engine.job import RunOptions, VideoJob
from rayjobs.engine.progress import Counts, Progress, open_progress
from rayjobs.engine.store import StatusWatcher, Store, open_store
from rayjobs.engine.summary import Summary

Session = Callable[[], AbstractContextManager[object]]
"""Connects to Ray."""

_TICK_S = 0.25
_DRAIN_S = 60.0


def run_job(
    job: VideoJob,
    options: RunOptions,
    entries: Sequence[Entry],
    session: Session,
    *,
    drain: Event | None = None,
    watcher: StatusWatcher = lambda *_: None,
    whole_manifest: Sequence[Entry] = (),
) -> Summary:
    """Bring every entry to an outcome, unless `drain` is set first.

    No source is deleted that the `whole_manifest`, of which the entries may be a part, still needs.
    """
    with open_store(job, options, entries, watcher) as store, open_progress() as progress:
        if store.resumes_forcing:
            progress.say("resuming a --force that was interrupted; what it redid is kept")
        backlog = Backlog(store.plan(whole_manifest or entries), store)
        if backlog.has_work():
            with session():
                drain = drain or Event()
                if job.wants_gpus and not _await_gpus(progress, drain):
                    store.summary.is_drained = True
                else:
                    _drive(job, options, store, backlog, progress, drain)
        if not store.summary.is_drained:
            store.close()
        return store.summary


def _await_gpus(progress: Progress, drain: Event) -> bool:
    """A head without GPUs must not start on its CPUs what its worker jobs are queued for. False to drain."""
    from rayjobs.cluster.workers import GpuWorkers
    from rayjobs.engine.pool import most_gpus_on_a_node

    workers = GpuWorkers()
    while not most_gpus_on_a_node() and workers.are_expected(running_too=True):
        progress.say_once("waiting for a worker job with a GPU")
        if drain.wait(1):
            return False
    return True


def _drive(
    job: VideoJob, options: RunOptions, store: Store, backlog: Backlog, progress: Progress, drain: Event
) -> None:
    from rayjobs.engine.pool import Pool
    from rayjobs.engine.scheduler import Scheduler
    from rayjobs.engine.worker import Phase

    def counts() -> Counts:
        under_way = sum(one.expected_frames for worker in pool.workers for one in worker.segments)
        unfinished = sum(worker.unfinished_frames for worker in pool.workers)
        return Counts(
            videos=summary.videos,
            finished=summary.finished,
            failed=summary.unsuccessful,
            frames=summary.frames + unfinished,
            frames_left=max(0.0, (scheduler.frames_left + under_way) / job.stride - unfinished),
            actors=sum(worker.phase is Phase.READY for worker in pool.workers),
            held_by_others=len(backlog.held_by_others),
        )

    summary, deadline, gpus = store.summary, None, 0
    with closing(Pool(job, options, len(backlog))) as pool:
        scheduler = Scheduler(job, options, store, backlog, pool, progress)
        while scheduler.has_work:
            if drain.is_set() and deadline is None:
                scheduler.is_draining, deadline = True, time.monotonic() + _DRAIN_S
                progress.say("the allocation is ending: finishing the segments under way")
            scheduler.dispatch()
            if deadline and (not any(one.running for one in pool.workers) or time.monotonic() > deadline):
                summary.is_drained = True
                break
            for event in pool.poll(_TICK_S) if scheduler.has_work else ():
                scheduler.handle(event)
            progress.update(counts)
            if pool.gpus_at_work != gpus:
                gpus = pool.gpus_at_work
                store.journal.append("gpus", count=gpus)
            store.journal.sync_if_due()
    summary.end_work(job.remarks(summary.seconds))


@contextmanager
def slurm_signals() -> Iterator[Event]:
    """Slurm's warning, SIGUSR1, sets the event. SIGTERM interrupts as Ctrl-C does, so claims are released."""
    drain = Event()
    with signals.restoring():
        signals.handle(lambda _: drain.set(), signal.SIGUSR1)
        signals.handle(signals.interrupt, signal.SIGTERM)
        yield drain

"""One run of a job, from start to end. Ray is loaded and started only if there is work for it."""

import math
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Event

from rayjobs import signals
from rayjobs.console import with_progress
from rayjobs.engine.job import Job, RunOptions
from rayjobs.engine.messages import Segment
from rayjobs.engine.progress import Counts, Progress, open_progress
from rayjobs.engine.scheduling.backlog import Backlog
from rayjobs.engine.scheduling.retry import VideoOutcome
from rayjobs.engine.stage import ActorResources
from rayjobs.engine.state.failures import Location, Status
from rayjobs.engine.state.folder_store import StatusWatcher, open_store
from rayjobs.engine.state.store import MemoryStore, Store
from rayjobs.engine.summary import Summary
from rayjobs.errors import VideoError
from rayjobs.inputs.entries import Entry
from rayjobs.inputs.video_file import WHOLE_VIDEO, VideoFile
from rayjobs.storage.retries import retry

Session = Callable[[], AbstractContextManager[object]]
"""Connects to Ray."""

_TICK_S = 0.25
_DRAIN_S = 60.0


def run_job(
    job: Job,
    options: RunOptions,
    entries: Sequence[Entry],
    session: Session,
    *,
    drain: Event | None = None,
    watcher: StatusWatcher = lambda *_: None,
    whole_manifest: Sequence[Entry] = (),
) -> Summary:
    """Bring every entry to an outcome in the job's output, unless `drain` is set first.

    No source is deleted that the `whole_manifest`, of which the entries may be a part, still needs.
    """
    with open_progress() as progress, open_store(job, options, entries, watcher, progress.say) as store:
        if store.resumes_forcing:
            progress.say("resuming a --force that was interrupted; what it redid is kept")
        backlog = Backlog(store.plan(whole_manifest or entries), store)
        if backlog.has_work():
            with session():
                drain = drain or Event()
                if job.placement.wants_gpus and not _await_gpus(progress, drain):
                    store.summary.is_drained = True
                else:
                    for _ in _drive(job, options, store, backlog, progress, drain):
                        pass
        if not store.summary.is_drained:
            store.close()
        return store.summary


def outcomes_of(
    job: Job, entries: Sequence[Entry], *, on_ray: bool, noun: str = "videos"
) -> Iterator[tuple[Entry, VideoOutcome]]:
    """Run a job that has no output, and yield each entry with its outcome, in any order.

    Args:
        on_ray: Use actors of the caller's Ray session. Otherwise the stage runs in this process.
        noun: What the entries are, for the progress.
    """
    if not entries:
        return
    if not on_ray:
        yield from _run_here(job, with_progress(entries, job.verb, noun))
        return
    job = replace(job, working_folder=Path.cwd())  # for `--person FILE.py:FUNCTION`
    store = MemoryStore(Summary(job.folder, len(entries), job.verb))
    backlog = Backlog((VideoFile(entry, 0, 0) for entry in entries), store)
    options = RunOptions(hang_timeout_s=math.inf)  # These stages report no activity.
    with open_progress(noun) as progress:
        for _ in _drive(job, options, store, backlog, progress, Event()):
            while store.finished:
                source, outcome = store.finished.popleft()
                yield source.entry, outcome


def _run_here(job: Job, entries: Iterator[Entry]) -> Iterator[tuple[Entry, VideoOutcome]]:
    from rayjobs.engine.actors.runner import StageRunner

    runner = StageRunner(job, job.build(ActorResources(Location("", None), threads=1, batch_size=1)))
    for entry in entries:
        segment = Segment(VideoFile(entry, 0, 0), None, None, WHOLE_VIDEO)
        try:
            finalized = retry(lambda: runner.process(segment)).finalized  # noqa: B023 (called at once)
        except VideoError as error:
            yield entry, VideoOutcome(Status.FAILED, error.cause)
        else:
            assert finalized
            yield entry, VideoOutcome(Status.OK, value=finalized.value)


def _await_gpus(progress: Progress, drain: Event) -> bool:
    """A head without GPUs must not start on its CPUs what its worker jobs are queued for. False to drain."""
    from rayjobs.cluster.workers import GpuWorkers
    from rayjobs.engine.actors.pool import most_gpus_on_a_node

    workers = GpuWorkers()
    while not most_gpus_on_a_node() and workers.are_expected(running_too=True):
        progress.say_once("waiting for a worker job with a GPU")
        if drain.wait(1):
            return False
    return True


def _drive(
    job: Job, options: RunOptions, store: Store, backlog: Backlog, progress: Progress, drain: Event
) -> Iterator[None]:
    """The run's loop. It yields after each pass, so that the caller can take what has finished."""
    from rayjobs.engine.actors.pool import Pool
    from rayjobs.engine.actors.worker import Phase
    from rayjobs.engine.scheduling.scheduler import Scheduler

    def counts() -> Counts:
        under_way = sum(one.expected_frames for worker in pool.workers for one in worker.segments)
        unfinished = sum(worker.unfinished_frames for worker in pool.workers)
        frames_left = max(0.0, (scheduler.frames_left + under_way) / job.stride - unfinished)
        if not job.output:  # Nothing is probed, so the others are taken to be as long as the finished ones.
            frames_left = summary.frames * (summary.videos / max(1, summary.finished) - 1)
        return Counts(
            videos=summary.videos,
            finished=summary.finished,
            failed=summary.unsuccessful,
            frames=summary.frames + unfinished,
            frames_left=frames_left,
            actors=sum(worker.phase is Phase.READY for worker in pool.workers),
            held_by_others=len(backlog.held_by_others),
        )

    summary = store.summary
    deadline = None
    gpus = 0
    with closing(Pool(job, options, len(backlog))) as pool:
        scheduler = Scheduler(job, options, store, backlog, pool, progress)
        while scheduler.has_work:
            if drain.is_set() and deadline is None:
                scheduler.is_draining = True
                deadline = time.monotonic() + _DRAIN_S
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
                store.log("gpus", count=gpus)
            store.sync_if_due()
            yield
    summary.end_work(job.remarks(summary.seconds) if job.remarks else ())


@contextmanager
def slurm_signals() -> Iterator[Event]:
    """Slurm's warning, SIGUSR1, sets the event. SIGTERM interrupts as Ctrl-C does, so claims are released."""
    drain = Event()
    with signals.restoring():
        signals.handle(lambda _: drain.set(), signal.SIGUSR1)
        signals.handle(signals.interrupt, signal.SIGTERM)
        yield drain

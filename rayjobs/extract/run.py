"""One extraction from start to end. Ray is loaded and started only if there is work for it."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from threading import Event
from typing import TYPE_CHECKING

from rayjobs.dataset.manifest import Entry
from rayjobs.extract.backlog import Backlog
from rayjobs.extract.ledger import StatusWatcher, open_ledger
from rayjobs.extract.progress import open_progress
from rayjobs.extract.request import Request
from rayjobs.extract.summary import Summary

if TYPE_CHECKING:
    from rayjobs.extract.actor import Loader


def extract(
    request: Request,
    entries: Sequence[Entry],
    session: Callable[[], AbstractContextManager[None]],
    *,
    drain: Event | None = None,
    watcher: StatusWatcher = lambda *_: None,
    loader: "Loader | None" = None,
) -> Summary:
    """Settle every entry. `session` connects to Ray, and `loader` makes each actor's model."""
    with open_ledger(request, entries, watcher) as ledger, open_progress() as progress:
        if ledger.resumes_forcing:
            progress.say("going on with a --force that was interrupted; what it redid is kept")
        backlog = Backlog(ledger.plan(), ledger)
        if backlog.has_work():
            with session():
                from rayjobs.extract.actor import load_for
                from rayjobs.extract.driver import Driver

                driver = Driver(request, ledger, backlog, loader or load_for, progress)
                ledger.summary.is_drained = not driver.run(drain or Event())
                ledger.summary.end_work()
        if not ledger.summary.is_drained:
            ledger.close()
        return ledger.summary


@contextmanager
def slurm_signals() -> Iterator[Event]:
    """Slurm's warning, SIGUSR1, sets the event. SIGTERM interrupts as Ctrl-C does, so claims are given up."""
    drain = Event()
    previous = {
        signal.SIGUSR1: signal.signal(signal.SIGUSR1, lambda *_: drain.set()),
        signal.SIGTERM: signal.signal(signal.SIGTERM, signal.default_int_handler),
    }
    try:
        yield drain
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

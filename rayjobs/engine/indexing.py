"""Listing archives on Ray's actors, since a driver would take long over it, and a login node should not."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from rayjobs.archives.index import Indexer, listing_or_fault
from rayjobs.archives.listing import Listing
from rayjobs.engine.calls import CallFailed, call_for_each
from rayjobs.engine.driver import Session
from rayjobs.inputs.entries import Entry


class _NotIndexed(Exception):
    pass


class Inputs:
    """A manifest that is read at once, so that its mistakes show before a job is submitted.

    If that needs archives that no run has listed, it is read only once there is a Ray session.
    """

    def __init__(self, read: Callable[[Indexer], list[Entry]]) -> None:
        self._read = read
        try:
            self._entries: list[Entry] | None = read(_refuse)
        except _NotIndexed:
            self._entries = None

    @contextmanager
    def opened(self, session: Session) -> Iterator[tuple[list[Entry], Session]]:
        """The entries, with the session to use from then on."""
        with ExitStack() as stack:
            if self._entries is None:
                stack.enter_context(session())
                yield self._read(_index_on_ray), nullcontext
            else:
                yield self._entries, session


def indexer_in(session: Session) -> Indexer:
    """One that starts a session of its own, if it is called."""

    def index(archives: list[Path]) -> dict[Path, Listing]:
        with session():
            return _index_on_ray(archives)

    return index


def _refuse(archives: list[Path]) -> dict[Path, Listing]:
    raise _NotIndexed


def _index_on_ray(archives: list[Path]) -> dict[Path, Listing]:
    by_name = {str(archive): archive for archive in archives}
    listed = call_for_each(
        listing_or_fault, by_name, archives[0].parent, on_ray=True, verb="listed", noun="archives"
    )
    return {
        by_name[name]: Listing({}, {}, one.cause) if isinstance(one, CallFailed) else one
        for name, one in listed
    }

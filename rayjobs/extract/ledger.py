"""One run's dealings with the dataset: what is left to do, claims on it, and the record of each verdict."""

import hashlib
import os
import socket
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path

from rayjobs.dataset import layout, recipe
from rayjobs.dataset.charges import Charges, clear_charges, read_charges, write_charges
from rayjobs.dataset.journal import Journal
from rayjobs.dataset.leases import Leases
from rayjobs.dataset.manifest import Entry
from rayjobs.dataset.plans import Plan
from rayjobs.dataset.state import Status
from rayjobs.dataset.workspace import Workspace, workspaces
from rayjobs.errors import RayjobsError
from rayjobs.extract.cuts import Cuts
from rayjobs.extract.request import Request
from rayjobs.extract.schedule import Holding, Verdict, Video
from rayjobs.extract.summary import Summary
from rayjobs.extract.tasks import Source

_TRIAGE_THREADS = 8  # on NFS, each stat is a round trip
_TRIAGE_BATCH = 2000

StatusWatcher = Callable[[str, Status, str], None]
"""Hears each video's id, new status and cause."""


class OutputError(RayjobsError):
    def __init__(self, place: Path, cause: str) -> None:
        super().__init__(
            f"cannot write to {place}: {cause}. No video was charged and nothing partial counts as "
            "complete; when that is mended, the same command goes on from here."
        )


@contextmanager
def open_ledger(request: Request, entries: Sequence[Entry], watcher: StatusWatcher) -> Iterator["Ledger"]:
    with ExitStack() as stack:
        try:
            leases = stack.enter_context(Leases(layout.state_folder(request.dataset)))
            yield Ledger(request, entries, leases, watcher)
        except BrokenPipeError:
            raise
        except OSError as error:
            path = Path(error.filename) if isinstance(error.filename, str | Path) else request.dataset
            place = request.dataset if path.is_relative_to(request.dataset) else path
            raise OutputError(place, error.strerror or str(error)) from error


@dataclass
class _Triage:
    to_do: list[Source] = field(default_factory=list)
    done: int = 0
    unreadable: list[tuple[Entry, str]] = field(default_factory=list)


class Ledger:
    def __init__(
        self, request: Request, entries: Sequence[Entry], leases: Leases, watcher: StatusWatcher
    ) -> None:
        self._request, self._dataset, self._leases, self._watcher = request, request.dataset, leases, watcher
        self._entries = entries
        self._recipe = recipe.propose(self._dataset, request.recipe, is_shared=bool(leases.others()))
        self._is_recipe_stored = False
        self.format: layout.Format = self._recipe["format"]
        self._digest = recipe.digest(self._recipe)
        self._shared_files: set[str] = set()
        self._plan = Plan(self._dataset, [entry.video_id for entry in entries])
        self.resumes_forcing = request.force and self._plan.is_being_forced()
        self._redo_before_ns = self._plan.begin_forcing() if request.force else 0
        self._forgive_before_ns = leases.started_ns if request.retry_failed else self._redo_before_ns
        self.journal = Journal(self._dataset, leases.holder)
        where = {"host": socket.gethostname(), "pid": os.getpid()}
        self.journal.append("started", plan=self._plan.name, retries=bool(self._forgive_before_ns), **where)
        self.summary = Summary(self._dataset, len(entries))

    def plan(self) -> list[Source]:
        """Settle what needs no actor. Gives the rest, largest file first."""
        batches = (
            self._entries[at : at + _TRIAGE_BATCH] for at in range(0, len(self._entries), _TRIAGE_BATCH)
        )
        present = set(layout.video_ids(self._dataset)) if len(self._entries) > _TRIAGE_BATCH else None
        with ThreadPoolExecutor(_TRIAGE_THREADS) as threads:
            triaged = list(threads.map(lambda batch: self._triage(batch, present), batches))
        self.summary.already_complete += sum(part.done for part in triaged)
        self._refuse(list(chain.from_iterable(part.unreadable for part in triaged)))
        sources = [source for part in triaged for source in part.to_do]
        if self._request.delete_source:  # a file that two ids name must outlive the first of them
            files = Counter(os.path.realpath(source.path) for source in sources)
            self._shared_files = {path for path, count in files.items() if count > 1}
        return sorted(sources, key=lambda source: -source.size_bytes)

    def _triage(self, entries: Sequence[Entry], present: set[str] | None = None) -> _Triage:
        triage = _Triage()
        for entry in entries:
            if (present is None or entry.video_id in present) and self._is_done(entry.video_id):
                triage.done += 1
            elif entry.path is None:
                triage.unreadable.append((entry, "no video file with this id was found"))
            else:
                try:
                    triage.to_do.append(Source.at(entry.video_id, entry.path))
                except OSError as error:
                    missing = isinstance(error, FileNotFoundError)
                    triage.unreadable.append(
                        (entry, "the file is missing" if missing else str(error.strerror))
                    )
        return triage

    def _refuse(self, unreadable: Sequence[tuple[Entry, str]]) -> None:
        """These leave no charges: the next run looks for them again."""
        failed = []
        for entry, cause in unreadable:
            if entry.path and self._is_done(entry.video_id):  # another job finished it and deleted the source
                self.summary.by_others += 1
                continue
            failed.append({"video": entry.video_id, "cause": cause, "lasts": False})
            where = entry.path or f"{entry.video_id} (manifest line {entry.line})"
            self.summary.add_trouble(Status.FAILED, cause, where)
            self._watcher(entry.video_id, Status.FAILED, cause)
        self.journal.append_all(Status.FAILED, failed)

    def look_again(self, source: Source) -> Source | None:
        """The file as it is now, or None if that settles it."""
        triage = self._triage([Entry(source.video_id, source.path, 0)])
        self.summary.by_others += triage.done
        self._refuse(triage.unreadable)
        return next(iter(triage.to_do), None)

    def review(self, video: Video) -> bool:
        """False if another run, earlier or beside this one, has settled the video."""
        source = video.source
        if self._is_done(source.video_id):
            self.summary.by_others += 1
            return False
        charges = read_charges(self._dataset, source.video_id, source.fingerprint, self._forgive_before_ns)
        if charges.status is not Status.PENDING:
            self.summary.add_trouble(charges.status, charges.cause, source.path, charges.tries, is_old=True)
            return False
        video.tries = charges.tries
        return True

    def claim(self, video: Video) -> bool:
        """False while another job has it. Otherwise it is held, unless that job has settled it."""
        if not self._is_recipe_stored:  # not before, or a run that can't even load would bind the dataset
            recipe.store(self._dataset, self._recipe)
            self._is_recipe_stored = True
        source = video.source
        claim = self._leases.acquire(source.video_id)
        if claim is None:
            return False
        if not self.review(video):
            self._leases.release(source.video_id)
            return True
        stamp = hashlib.sha256(f"{self._digest} {source.fingerprint}".encode()).hexdigest()[:12]
        workspace = Workspace(self._dataset, source.video_id, stamp)
        cuts = Cuts(
            video.expected_frames, self._request.sampling.alignment, workspace.open(), video.cut_points
        )
        video.holding = Holding(claim, workspace, cuts)
        self._watcher(source.video_id, Status.RUNNING, "")
        return True

    def record_tries(self, video: Video) -> None:
        source = video.source
        if video.tries:
            write_charges(self._dataset, source.video_id, Charges(source.fingerprint, tries=video.tries))
        else:
            clear_charges(self._dataset, source.video_id)

    def may_delete(self, source: Source) -> bool:
        return self._request.delete_source and os.path.realpath(source.path) not in self._shared_files

    def settle(self, video: Video, verdict: Verdict) -> Verdict:
        """Record a verdict and let the video go. Gives the one that stands: PENDING if it is still to do."""
        source = video.source
        is_ours = self._leases.holds(source.video_id)
        is_outdated = (video.holding and not is_ours) or not source.is_unchanged()
        if not verdict.lasts and is_ours and self._is_done(source.video_id):
            verdict = Verdict(Status.OK)  # its actor died between writing the result and saying so
        elif verdict.status is not Status.OK and is_outdated:
            verdict = Verdict(Status.PENDING)
        if verdict.status is not Status.PENDING:
            self._record(video, verdict)
            if video.holding and is_ours and verdict.lasts:
                video.holding.workspace.remove()
        self._leases.release(source.video_id)
        return verdict

    def _record(self, video: Video, verdict: Verdict) -> None:
        source, (status, cause, lasts) = video.source, verdict
        if status is Status.OK:
            self.journal.append(status, video=source.video_id)
            clear_charges(self._dataset, source.video_id)
            self.summary.extracted += 1
        else:
            tries = video.tries if status is Status.SKIPPED else []
            self.journal.append(
                status, video=source.video_id, cause=cause, lasts=lasts, tries=[*map(asdict, tries)]
            )
            if lasts:
                write_charges(
                    self._dataset, source.video_id, Charges(source.fingerprint, status, cause, tries)
                )
            self.summary.add_trouble(status, cause, source.path, tries)
        self._watcher(source.video_id, status, cause)

    def close(self) -> None:
        """Every video is settled: clear away what killed runs left of theirs."""
        if self._request.force or not self._leases.others():
            self._plan.end_forcing()
        ours = {entry.video_id for entry in self._entries}
        for workspace in list(workspaces(self._dataset)):
            if workspace.video_id in ours and self._leases.acquire(workspace.video_id):
                if self._is_done(workspace.video_id) and not self._plan.is_being_forced():
                    workspace.remove()
                    clear_charges(self._dataset, workspace.video_id)
                self._leases.release(workspace.video_id)
        self._leases.sweep()

    def _is_done(self, video_id: str) -> bool:
        if not layout.is_complete(self._dataset, video_id):
            return False
        marker = layout.result_folder(self._dataset, video_id) / layout.MARKER
        return not self._redo_before_ns or marker.stat().st_mtime_ns > self._redo_before_ns

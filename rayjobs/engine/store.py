"""One run's dealings with its output folder: what is left to do, claims on it, and each video's outcome."""

import hashlib
import os
import socket
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path

from rayjobs.dataset.layout import state_folder, video_ids
from rayjobs.dataset.manifest.entries import Entry
from rayjobs.dataset.state.failures import FailureRecord, Status, clear_failure, read_failure, write_failure
from rayjobs.dataset.state.journal import Journal, Plan
from rayjobs.dataset.state.workspace import Workspace, workspaces
from rayjobs.engine.job import RunOptions, VideoJob
from rayjobs.engine.messages import VideoFile
from rayjobs.engine.retry import Claimed, Outcome, VideoState
from rayjobs.engine.segments import Cuts
from rayjobs.engine.summary import Summary
from rayjobs.errors import RayjobsError
from rayjobs.leases import Leases

HOW_TO_RESUME = "No video was marked failed. Fix the problem and rerun the same command to resume."
_TRIAGE_THREADS = 8  # on NFS, each stat is a round trip
_TRIAGE_BATCH = 2000

StatusWatcher = Callable[[str, Status, str], None]
"""Gets each video's id, new status and cause."""


class OutputError(RayjobsError):
    def __init__(self, place: Path, cause: str) -> None:
        super().__init__(f"cannot write to {place}: {cause}. {HOW_TO_RESUME}")


@contextmanager
def open_store(
    job: VideoJob, options: RunOptions, entries: Sequence[Entry], watcher: StatusWatcher
) -> Iterator["Store"]:
    folder = job.output.folder
    try:
        with Leases(state_folder(folder)) as leases:
            yield Store(job, options, entries, leases, watcher)
    except BrokenPipeError:
        raise
    except OSError as error:
        path = Path(error.filename) if isinstance(error.filename, str | Path) else folder
        place = folder if path.is_relative_to(folder) else path
        raise OutputError(place, error.strerror or str(error)) from error


@dataclass
class _Triage:
    to_do: list[VideoFile] = field(default_factory=list)
    done: int = 0
    unreadable: list[tuple[Entry, str]] = field(default_factory=list)


class Store:
    def __init__(
        self,
        job: VideoJob,
        options: RunOptions,
        entries: Sequence[Entry],
        leases: Leases,
        watcher: StatusWatcher,
    ) -> None:
        self._output, self._folder, self._alignment = job.output, job.output.folder, job.alignment
        self._options, self._entries, self._leases, self._watcher = options, entries, leases, watcher
        self._digest = self._output.open(is_shared=bool(leases.others()))
        self._has_recorded_settings = False
        self._shared_files: set[str] = set()
        self._plan = Plan(self._folder, [entry.video_id for entry in entries])
        self.resumes_forcing = options.force and self._plan.is_being_forced()
        self._redo_before_ns = self._plan.begin_forcing() if options.force else 0
        self._retry_before_ns = leases.started_ns if options.retry_failed else self._redo_before_ns
        self.journal = Journal(self._folder, leases.holder)
        where = {"host": socket.gethostname(), "pid": os.getpid()}
        self.journal.append("started", plan=self._plan.name, retries=bool(self._retry_before_ns), **where)
        self.summary = Summary(self._folder, len(entries), job.verb)

    def plan(self) -> list[VideoFile]:
        """Record what is complete or missing. Gives the rest, largest file first."""
        batches = (
            self._entries[at : at + _TRIAGE_BATCH] for at in range(0, len(self._entries), _TRIAGE_BATCH)
        )
        present = set(video_ids(self._folder)) if len(self._entries) > _TRIAGE_BATCH else None
        with ThreadPoolExecutor(_TRIAGE_THREADS) as threads:
            triaged = list(threads.map(lambda batch: self._triage(batch, present), batches))
        self.summary.already_complete += sum(part.done for part in triaged)
        self._record_unreadable(list(chain.from_iterable(part.unreadable for part in triaged)))
        sources = [source for part in triaged for source in part.to_do]
        if self._options.delete_source:  # a file that two ids name must outlive the first of them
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
                    triage.to_do.append(VideoFile.at(entry.video_id, entry.path))
                except OSError as error:
                    cause = "the file is missing" if isinstance(error, FileNotFoundError) else error.strerror
                    triage.unreadable.append((entry, str(cause)))
        return triage

    def _record_unreadable(self, unreadable: Sequence[tuple[Entry, str]]) -> None:
        """In the journal only: the next run looks for them again."""
        failed = []
        for entry, cause in unreadable:
            if entry.path and self._is_done(entry.video_id):  # another job finished it and deleted the source
                self.summary.by_others += 1
                continue
            failed.append({"video": entry.video_id, "cause": cause, "lasts": False})
            where = entry.path or f"{entry.video_id} (manifest line {entry.line})"
            self.summary.add_failure(Status.FAILED, cause, where)
            self._watcher(entry.video_id, Status.FAILED, cause)
        self.journal.append_all(Status.FAILED, failed)

    def look_again(self, source: VideoFile) -> VideoFile | None:
        """The file as it is now, or None if it has since been finished or lost."""
        triage = self._triage([Entry(source.video_id, source.path, 0)])
        self.summary.by_others += triage.done
        self._record_unreadable(triage.unreadable)
        return next(iter(triage.to_do), None)

    def is_to_do(self, video: VideoState) -> bool:
        """False if another run, earlier or beside this one, has finished the video or failed on it."""
        source = video.source
        if self._is_done(source.video_id):
            self.summary.by_others += 1
            return False
        record = read_failure(self._folder, source.video_id, source.fingerprint, self._retry_before_ns)
        if record.status is not Status.PENDING:
            self.summary.add_failure(record.status, record.cause, source.path, record.tries, is_old=True)
            return False
        video.attempts = record.tries
        return True

    def claim(self, video: VideoState) -> bool:
        """False while another job has it. Otherwise it is claimed, unless that job has finished it."""
        if not self._has_recorded_settings:
            self._output.record_settings()
            self._has_recorded_settings = True
        source = video.source
        claim = self._leases.acquire(source.video_id)
        if claim is None:
            return False
        if not self.is_to_do(video):
            self._leases.release(source.video_id)
            return True
        stamp = hashlib.sha256(f"{self._digest} {source.fingerprint}".encode()).hexdigest()[:12]
        workspace = Workspace(self._folder, source.video_id, stamp, self._output.segment_suffix)
        cuts = Cuts(video.expected_frames, self._alignment, workspace.open(), video.cut_points)
        self._output.remove_partial(source.video_id)
        video.claimed = Claimed(claim, workspace, cuts)
        self._watcher(source.video_id, Status.RUNNING, "")
        return True

    def record_attempts(self, video: VideoState) -> None:
        source = video.source
        if video.attempts:
            write_failure(
                self._folder, source.video_id, FailureRecord(source.fingerprint, tries=video.attempts)
            )
        else:
            clear_failure(self._folder, source.video_id)

    def may_delete(self, source: VideoFile) -> bool:
        return self._options.delete_source and os.path.realpath(source.path) not in self._shared_files

    def finish(self, video: VideoState, outcome: Outcome) -> Outcome:
        """Record an outcome and release the video. Gives the one that stands, PENDING if it is to do."""
        source = video.source
        is_ours = self._leases.holds(source.video_id)
        is_outdated = (video.claimed and not is_ours) or not source.is_unchanged()
        if not outcome.is_permanent and is_ours and self._is_done(source.video_id):
            outcome = Outcome(Status.OK)  # its actor died between writing the result and saying so
        elif outcome.status is not Status.OK and is_outdated:
            outcome = Outcome(Status.PENDING)
        if outcome.status is not Status.PENDING:
            self._record(video, outcome)
            if video.claimed and is_ours and outcome.is_permanent:
                self._clean_up(video.claimed.workspace)
        self._leases.release(source.video_id)
        return outcome

    def _record(self, video: VideoState, outcome: Outcome) -> None:
        source, (status, cause, is_permanent) = video.source, outcome
        if status is Status.OK:
            self.journal.append(status, video=source.video_id)
            clear_failure(self._folder, source.video_id)
            self.summary.succeeded += 1
        else:
            attempts = video.attempts if status is Status.SKIPPED else []
            details = {"cause": cause, "lasts": is_permanent, "tries": [*map(asdict, attempts)]}
            self.journal.append(status, video=source.video_id, **details)
            if is_permanent:
                record = FailureRecord(source.fingerprint, status, cause, attempts)
                write_failure(self._folder, source.video_id, record)
            self.summary.add_failure(status, cause, source.path, attempts)
        self._watcher(source.video_id, status, cause)

    def close(self) -> None:
        """Every video has its outcome: clear away what killed runs left of theirs."""
        if self._options.force or not self._leases.others():
            self._plan.end_forcing()
        ours = {entry.video_id for entry in self._entries}
        for workspace in list(workspaces(self._folder)):
            if workspace.video_id in ours and self._leases.acquire(workspace.video_id):
                if self._is_done(workspace.video_id) and not self._plan.is_being_forced():
                    self._clean_up(workspace)
                    clear_failure(self._folder, workspace.video_id)
                self._leases.release(workspace.video_id)
        self._leases.sweep()

    def _clean_up(self, workspace: Workspace) -> None:
        self._output.remove_partial(workspace.video_id)
        workspace.remove()

    def _is_done(self, video_id: str) -> bool:
        if not self._output.is_complete(video_id):
            return False
        since_ns = self._redo_before_ns
        return not since_ns or self._output.marker(video_id).stat().st_mtime_ns > since_ns

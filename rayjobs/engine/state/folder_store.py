"""One run's dealings with its output folder: what is left to do, claims on it, and each video's outcome."""

import hashlib
import os
import socket
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from rayjobs.dataset.layout import state_folder
from rayjobs.engine.job import Job, RunOptions
from rayjobs.engine.messages import Failure
from rayjobs.engine.scheduling.retry import Claimed, VideoOutcome, VideoState
from rayjobs.engine.scheduling.segments import Cuts
from rayjobs.engine.state.failures import (
    FailureRecord,
    Status,
    clear_failure,
    failure_stamps,
    read_failure,
    write_failure,
)
from rayjobs.engine.state.journal import Journal
from rayjobs.engine.state.plans import Outdated, Plan
from rayjobs.engine.state.sources import SharedSources
from rayjobs.engine.state.store import OutputError, Store, storage_failed
from rayjobs.engine.state.triage import Results, Triage
from rayjobs.engine.state.workspace import Workspace, workspaces
from rayjobs.engine.summary import Summary
from rayjobs.errors import FileError
from rayjobs.inputs.entries import Entry
from rayjobs.inputs.video_file import VideoFile
from rayjobs.storage.caches import announce, refresh_from_root
from rayjobs.storage.leases import Leases
from rayjobs.storage.mounts import explain
from rayjobs.storage.retries import StorageError, briefly, retry

StatusWatcher = Callable[[str, Status, str], None]
"""Gets each video's id, new status and cause."""


@contextmanager
def open_store(
    job: Job,
    options: RunOptions,
    entries: Sequence[Entry],
    watcher: StatusWatcher,
    tell: Callable[[str], None],
) -> Iterator["FolderStore"]:
    """`tell` shows a line among the progress."""
    folder = job.folder
    try:
        refresh_from_root(folder)
        retry(lambda: folder.mkdir(parents=True, exist_ok=True))
        with Leases(state_folder(folder)) as leases:
            store = FolderStore(job, options, entries, leases, watcher, tell)
            try:
                yield store
            finally:
                with suppress(OSError, StorageError), briefly():
                    store.journal.close()
                announce(folder)
    except BrokenPipeError:
        raise
    except StorageError as error:
        raise storage_failed(str(error)) from error
    except OSError as error:
        name = error.filename2 or error.filename
        path = Path(name) if isinstance(name, str | Path) else folder
        place = folder if path.is_relative_to(folder) else path
        raise OutputError(place, explain(error, folder)) from error


class FolderStore(Store):
    def __init__(
        self,
        job: Job,
        options: RunOptions,
        entries: Sequence[Entry],
        leases: Leases,
        watcher: StatusWatcher,
        tell: Callable[[str], None],
    ) -> None:
        assert job.output
        self._output = job.output
        self._folder = job.folder
        self._alignment = job.alignment
        self._options = options
        self._entries = entries
        self._leases = leases
        self._watcher = watcher
        self._tell = tell
        leases.others()  # From now on their silence counts.
        self._digest = self._output.open(leases)
        self._has_recorded_settings = False
        self._shared = SharedSources((), self._is_served)
        self._missing: dict[str, list[str]] = defaultdict(list)  # ids, by cause
        self._plan = Plan(self._folder, [entry.video_id for entry in entries])
        self.resumes_forcing = options.force and self._plan.is_being_forced()
        self._results = Results(job.output)
        self._retried = failure_stamps(self._folder, self._ids) if options.retry_failed else {}
        if options.force:
            self._results.outdated, failures = self._plan.begin_forcing(self._everything)
            self._retried = failures | self._retried
        self.journal = Journal(self._folder, leases.holder)
        where = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "slurm_job": os.environ.get("SLURM_JOB_ID"),
        }
        self.journal.append(
            "started", plan=self._plan.name, retries=options.force or options.retry_failed, **where
        )
        self.summary = Summary(self._folder, len(entries), job.verb)

    @cached_property
    def _ids(self) -> set[str]:
        return {entry.video_id for entry in self._entries}

    def _everything(self) -> Outdated:
        return Outdated(self._results.stamps(self._ids), failure_stamps(self._folder, self._ids))

    def plan(self, whole_manifest: Sequence[Entry]) -> list[VideoFile]:
        """Record what is complete or missing. Gives the rest, largest file first."""
        triage = self._results.triage(self._entries)
        self.summary.already_complete += triage.done
        self._record_triage(triage)
        self._plan.record_missing(self.journal.order, self._missing)
        for entry in triage.new_texts:
            self._replace_text(entry)
        if self._options.delete_source and triage.to_do:
            self._shared = SharedSources(whole_manifest, self._is_served)
        return sorted(triage.to_do, key=lambda source: -source.size_bytes)

    def _replace_text(self, entry: Entry) -> None:
        try:
            with self._leases.holding(entry.video_id):  # Another job may be at the same, or at --force.
                update = self._output.text_update(entry)
                if update:
                    update()
                    self.summary.new_texts += 1
        except StorageError:
            raise
        except FileError as error:
            self.summary.already_complete -= 1
            self.summary.add_failure(Status.FAILED, f"its text can't be replaced: {error.cause}", entry)

    def _is_served(self, entry: Entry) -> bool:
        if entry.fault or (self._options.force and entry.video_id not in self._ids):
            return False
        return self._results.is_done(entry.video_id) and not self._results.clash(entry)

    def _record_triage(self, triage: Triage) -> None:
        """Nothing lasting: the next run looks for the missing ones again."""
        self.summary.clashes |= triage.clashes
        # Another job may have finished them, and deleted their sources.
        deleted = {entry.video_id for entry, _ in triage.missing if entry.path and not entry.fault}
        done = self._results.done_among(deleted)
        for entry, cause in triage.missing:
            if entry.video_id in done:
                self.summary.by_others += 1
                continue
            self._missing[cause].append(entry.video_id)
            self.summary.add_failure(Status.FAILED, cause, entry)
            self._watcher(entry.video_id, Status.FAILED, cause)

    def look_again(self, source: VideoFile) -> VideoFile | None:
        refresh_from_root(source.path)
        triage = self._results.triage([source.entry])
        self.summary.by_others += triage.done
        self._record_triage(triage)
        if triage.missing:
            self._plan.record_missing(self.journal.order, self._missing)
        return next(iter(triage.to_do), None)

    def is_to_do(self, video: VideoState) -> bool:
        source, video_id = video.source, video.source.video_id
        if self._results.is_done(video_id):
            if clash := self._results.clash(source.entry):
                self.summary.clashes[video_id] = clash
            self.summary.by_others += not clash
            return False
        record = read_failure(self._folder, video_id, self._retried.get(video_id))
        video.has_record, video.attempts = record is not None, []
        if record is None or record.fingerprint != source.fingerprint or not source.is_unchanged():
            return True
        if record.status is not Status.PENDING:
            self.summary.add_failure(record.status, record.cause, source.entry, record.tries, is_old=True)
            return False
        video.attempts = record.tries
        return True

    def claim(self, video: VideoState) -> bool:
        if not self._has_recorded_settings:
            self._output.record_settings(self._leases)
            self._has_recorded_settings = True
        source = video.source
        claim = self._leases.acquire(source.video_id)
        if claim is None:
            return False
        if not self.is_to_do(video):
            self._leases.release(source.video_id)
            return True
        stamp = hashlib.sha256(f"{self._digest} {source.fingerprint}".encode()).hexdigest()[:12]
        workspace = Workspace(self._folder, source.video_id, stamp)
        cuts = Cuts(video.expected_frames, self._alignment, workspace.finished(), video.cut_points)
        deletes = self._options.delete_source
        video.claimed = Claimed(
            cuts, claim, workspace, deletes, deletes and not self._shared.is_shared(source)
        )
        self._watcher(source.video_id, Status.RUNNING, "")
        return True

    def record_attempts(self, video: VideoState) -> None:
        source, video.has_record = video.source, bool(video.attempts)
        if video.attempts:
            write_failure(
                self._folder, source.video_id, FailureRecord(source.fingerprint, tries=video.attempts)
            )
        else:
            clear_failure(self._folder, source.video_id)

    def release_source(self, source: VideoFile) -> str | None:
        if self._shared.was_last_clip(source):
            return self._output.delete_source(source, self._shared.clips[source.path])
        return self._shared.why_kept(source)

    def finish(self, video: VideoState, outcome: VideoOutcome) -> VideoOutcome:
        source = video.source
        is_ours = outcome.status is not Status.OK and self._leases.holds(source.video_id)
        if not outcome.is_permanent and is_ours and self._results.is_done(source.video_id):
            outcome = VideoOutcome(Status.OK)  # its actor died between writing the result and saying so
        elif outcome.status is not Status.OK and (
            (video.claimed and not is_ours) or not source.is_unchanged()
        ):
            outcome = VideoOutcome(Status.PENDING)
        if outcome.status is not Status.PENDING:
            self._record(video, outcome)
            if is_ours and outcome.is_permanent:  # After a success, the actor has.
                Workspace(self._folder, source.video_id).remove()
        self._leases.release(source.video_id)
        return outcome

    def _record(self, video: VideoState, outcome: VideoOutcome) -> None:
        source = video.source
        status, cause, is_permanent, _ = outcome
        if status is Status.OK:
            self.journal.append(status, video=source.video_id)
            if video.has_record:
                clear_failure(self._folder, source.video_id)
            self.summary.succeeded += 1
        else:
            attempts = video.attempts if status is Status.SKIPPED else []
            details = {"cause": cause, "lasts": is_permanent, "tries": [*map(asdict, attempts)]}
            self.journal.append(status, video=source.video_id, **details)
            if is_permanent:
                record = FailureRecord(source.fingerprint, status, cause, attempts)
                write_failure(self._folder, source.video_id, record)
            self.summary.add_failure(status, cause, source.entry, attempts)
            self._tell(f"{status}: {source.entry.name}: {cause}")
        self._watcher(source.video_id, status, cause)

    def log(self, event: str, **fields: Any) -> None:
        self.journal.append(event, **fields)

    def sync_if_due(self) -> None:
        self.journal.sync_if_due()

    def output_error(self, failure: Failure) -> OutputError:
        return OutputError(self._folder, failure.message)

    def close(self) -> None:
        """Every video has its outcome: clear away what killed runs left of theirs."""
        for message in self._shared.still_waiting():
            self._tell(message)
        if self._options.force or not self._leases.others():
            self._plan.end_forcing()
        ours = self._ids
        for workspace in workspaces(self._folder):
            if workspace.video_id in ours and self._leases.acquire(workspace.video_id):
                if self._results.is_done(workspace.video_id) and not self._plan.is_being_forced():
                    workspace.remove()
                    clear_failure(self._folder, workspace.video_id)
                self._leases.release(workspace.video_id)
        if note := self._output.finish(self._leases):
            self._tell(f"note: {note}")
        self._leases.sweep()

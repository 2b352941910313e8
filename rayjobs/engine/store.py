"""One run's dealings with its output folder: what is left to do, claims on it, and each video's outcome."""

import hashlib
import os
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from rayjobs.console import duration, printable, say
from rayjobs.dataset.layout import state_folder
from rayjobs.dataset.manifest.entries import Entry
from rayjobs.dataset.state.failures import (
    FailureRecord,
    Status,
    clear_failure,
    failure_stamps,
    read_failure,
    write_failure,
)
from rayjobs.dataset.state.journal import Journal
from rayjobs.dataset.state.plans import Outdated, Plan
from rayjobs.dataset.state.workspace import Workspace, workspaces
from rayjobs.engine.job import RunOptions, VideoJob
from rayjobs.engine.messages import VideoFile
from rayjobs.engine.retry import Claimed, VideoOutcome, VideoState
from rayjobs.engine.segments import Cuts
from rayjobs.engine.sources import SharedSources
from rayjobs.engine.summary import Summary
from rayjobs.engine.triage import Results, Triage
from rayjobs.errors import FileError, RayjobsError
from rayjobs.storage.caches import announce, refresh_from_root
from rayjobs.storage.leases import Leases
from rayjobs.storage.mounts import explain
from rayjobs.storage.retries import StorageError, briefly, retry, timeout_s

HOW_TO_RESUME = "No video was marked failed. Fix the problem and rerun the same command to resume."
_CLAIM_POLL_S = 0.5

StatusWatcher = Callable[[str, Status, str], None]
"""Gets each video's id, new status and cause."""


class OutputError(RayjobsError):
    def __init__(self, place: Path, cause: str) -> None:
        super().__init__(f"cannot write to {place}: {cause}. {HOW_TO_RESUME}")


def storage_failed(message: str) -> RayjobsError:
    return RayjobsError(f"{message}, still after {duration(timeout_s())} of retries. {HOW_TO_RESUME}")


@contextmanager
def open_store(
    job: VideoJob, options: RunOptions, entries: Sequence[Entry], watcher: StatusWatcher
) -> Iterator["Store"]:
    folder = job.output.folder
    try:
        refresh_from_root(folder)
        retry(lambda: folder.mkdir(parents=True, exist_ok=True))
        with Leases(state_folder(folder)) as leases:
            store = Store(job, options, entries, leases, watcher)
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
        leases.others()  # From now on their silence counts.
        self._digest = self._output.open(leases)
        self._has_recorded_settings = False
        self._shared = SharedSources((), self._is_served)
        self._missing: dict[str, list[str]] = defaultdict(list)  # ids, by cause
        self._plan = Plan(self._folder, [entry.video_id for entry in entries])
        self.resumes_forcing = options.force and self._plan.is_being_forced()
        self._results, self._retried = (
            Results(job.output),
            failure_stamps(self._folder, self._ids) if options.retry_failed else {},
        )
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
        while not self._leases.acquire(entry.video_id):  # Another job is at the same, or at --force.
            time.sleep(_CLAIM_POLL_S)
        try:
            if not self._output.has_text(entry):
                self._output.replace_text(entry)
                self.summary.new_texts += 1
        except StorageError:
            raise
        except FileError as error:
            self.summary.already_complete -= 1
            self.summary.add_failure(Status.FAILED, f"its text can't be replaced: {error.cause}", entry.name)
        finally:
            self._leases.release(entry.video_id)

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
            self.summary.add_failure(Status.FAILED, cause, entry.name)
            self._watcher(entry.video_id, Status.FAILED, cause)

    def look_again(self, source: VideoFile) -> VideoFile | None:
        """The file as it is now, or None if it has since been finished or lost."""
        refresh_from_root(source.path)
        triage = self._results.triage([source.entry])
        self.summary.by_others += triage.done
        self._record_triage(triage)
        if triage.missing:
            self._plan.record_missing(self.journal.order, self._missing)
        return next(iter(triage.to_do), None)

    def is_to_do(self, video: VideoState) -> bool:
        """False if another run, earlier or beside this one, has finished the video or failed on it."""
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
            self.summary.add_failure(
                record.status, record.cause, source.entry.name, record.tries, is_old=True
            )
            return False
        video.attempts = record.tries
        return True

    def claim(self, video: VideoState) -> bool:
        """False while another job has it. Otherwise it is claimed, unless that job has finished it."""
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
        workspace = Workspace(self._folder, source.video_id, stamp, self._output.segment_suffix)
        cuts = Cuts(video.expected_frames, self._alignment, workspace.finished(), video.cut_points)
        self._output.remove_partial(source.video_id)
        deletes = self._options.delete_source
        video.claimed = Claimed(
            claim, workspace, cuts, deletes, deletes and not self._shared.is_shared(source)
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
        """Once its result is read back. Gives the reason if a file that was to be deleted stays."""
        if self._shared.was_last_clip(source):
            return self._output.delete_source(source, self._shared.clips[source.path])
        return self._shared.why_kept(source)

    def finish(self, video: VideoState, outcome: VideoOutcome) -> VideoOutcome:
        """Record an outcome and release the video. Gives the one that stands, PENDING if it is to do."""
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
            if video.claimed and is_ours and outcome.is_permanent:  # After a success, the actor has.
                self._clean_up(video.claimed.workspace)
        self._leases.release(source.video_id)
        return outcome

    def _record(self, video: VideoState, outcome: VideoOutcome) -> None:
        source, (status, cause, is_permanent) = video.source, outcome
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
            self.summary.add_failure(status, cause, source.entry.name, attempts)
        self._watcher(source.video_id, status, cause)

    def close(self) -> None:
        """Every video has its outcome: clear away what killed runs left of theirs."""
        for message in self._shared.still_waiting():
            say(printable(message))
        if self._options.force or not self._leases.others():
            self._plan.end_forcing()
        ours = self._ids
        for workspace in workspaces(self._folder):
            if workspace.video_id in ours and self._leases.acquire(workspace.video_id):
                if self._results.is_done(workspace.video_id) and not self._plan.is_being_forced():
                    self._clean_up(workspace)
                    clear_failure(self._folder, workspace.video_id)
                self._leases.release(workspace.video_id)
        if note := self._output.finish(self._leases):
            say(printable(f"note: {note}"))
        self._leases.sweep()

    def _clean_up(self, workspace: Workspace) -> None:
        self._output.remove_partial(workspace.video_id)
        workspace.remove()

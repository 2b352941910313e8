"""A call of `map_videos` on a login node, as a job on the cluster.

The call goes into the job's folder, which only its owner can enter, and so does the outcome.
"""

import os
import pickle
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from threading import Event

from rayjobs.cluster import client
from rayjobs.console import say
from rayjobs.engine.driver import Session, run_job
from rayjobs.engine.job import Job, RunOptions
from rayjobs.engine.summary import Summary
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.inputs.entries import Entry
from rayjobs.process.environment import FOLDER_VARIABLE
from rayjobs.storage.records import read_record, write_record

_CALL = "call.pickle"
_ENDING = "outcome.json"


@dataclass(frozen=True)
class _Ending:
    unfinished: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    is_usage: bool = False


@dataclass(frozen=True)
class MapCall:
    job: Job
    options: RunOptions
    entries: Sequence[Entry]

    def run(self, session: Session, drain: Event | None = None) -> Summary:
        return run_job(self.job, self.options, self.entries, session, drain=drain)


def unfinished(summary: Summary) -> dict[str, str]:
    """The causes that only the run knows, by id. The folder records those of the videos that failed."""
    return summary.clashes | summary.unreachable


def submit(call: MapCall, name: str) -> dict[str, str]:
    """Run the call on the user's cluster, and show its output. Gives its `unfinished` videos."""
    job = client.submit(["map-call"], name=name, resume=True, files={_CALL: pickle.dumps(call)})
    status = client.follow(job)
    outcome = read_record(job.path / _ENDING, _Ending, None)
    if outcome is None and job.exit_status() is None and job.exists():
        raise KeyboardInterrupt  # It ended only the following.
    if outcome is None:
        raise RayjobsError(f"job {job.id} ended with status {status}; its messages are above")
    if outcome.error:
        raise (UsageError if outcome.is_usage else RayjobsError)(outcome.error)
    return outcome.unfinished


def serve(session: Session, drain: Event) -> int:
    """Be that job, and give its exit status."""
    folder = Path(os.environ[FOLDER_VARIABLE])
    call: MapCall = pickle.loads((folder / _CALL).read_bytes())
    try:
        summary = call.run(session, drain)
    except RayjobsError as error:
        write_record(folder / _ENDING, asdict(_Ending({}, str(error), isinstance(error, UsageError))))
        raise
    say(str(summary))
    if not summary.is_drained:
        write_record(folder / _ENDING, asdict(_Ending(unfinished(summary))))
    return summary.exit_status

"""A call of `map_videos`, in the form in which it can be sent to a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from rayjobs.engine.driver import Session, run_job
from rayjobs.engine.job import Job, RunOptions
from rayjobs.engine.summary import Summary
from rayjobs.inputs.entries import Entry


@dataclass(frozen=True)
class MapCall:
    job: Job
    options: RunOptions
    entries: Sequence[Entry]

    @property
    def folder(self) -> Path:
        return self.job.folder

    def run(self, session: Session, drain: Event | None = None) -> Summary:
        return run_job(self.job, self.options, self.entries, session, drain=drain)

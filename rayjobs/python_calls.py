"""A run that was asked for from Python: in this process, or from a login node as a job on the cluster.

A submitted call goes into the job's folder, which only its owner can enter, and so does its outcome.
"""

import logging
import os
import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from rayjobs.archives.index import Indexer, index_here
from rayjobs.cluster import client
from rayjobs.cluster.session import ray_session
from rayjobs.console import counted, in_notebook, say
from rayjobs.engine.driver import Session
from rayjobs.engine.indexing import indexer_in
from rayjobs.engine.state.failures import Status
from rayjobs.engine.state.status import read_state
from rayjobs.engine.summary import Summary
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.inputs.entries import Entry
from rayjobs.process.environment import FOLDER_VARIABLE
from rayjobs.storage.records import read_record, write_record

_CALL = "call.pickle"
_ENDING = "outcome.json"
# A process has one connection to Ray, and the call that made it also ends it.
_ONE_AT_A_TIME = threading.RLock()


@dataclass(frozen=True, repr=False)
class RunResult:
    """What became of each video that `extract_poses` or `map_videos` was given.

    Every video's id is in just one of the two dicts.

    Attributes:
        folders: The folder of each complete video, by id, whichever run made it.
        failures: The cause for each of the other videos, by id.

    Example:
        >>> result = rayjobs.extract_poses("videos", "dataset", model="holistic")
        >>> result
        <RunResult: 2 videos complete, 0 failed>
        >>> assert not result.failures, result.failures
    """

    folders: dict[str, Path]
    failures: dict[str, str]

    def __repr__(self) -> str:
        return f"<RunResult: {counted(len(self.folders), 'video')} complete, {len(self.failures):,} failed>"


class Call(Protocol):
    """All that a run needs. It must pickle."""

    @property
    def folder(self) -> Path: ...

    @property
    def entries(self) -> Sequence[Entry]: ...

    def run(self, session: Session, drain: threading.Event | None = None) -> Summary: ...


@dataclass(frozen=True)
class _Ending:
    unfinished: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    is_usage: bool = False


class Caller:
    """Runs a call where the command would run, unless the program has connected to a Ray of its own."""

    def __init__(self, local: bool, cluster: str | None = None) -> None:
        if local and cluster:
            raise UsageError("local=True can't be combined with a cluster")
        if in_notebook():  # On import, Ray asks twice for widgets that nothing here uses.
            logging.getLogger("ray.widgets.util").setLevel(logging.WARNING)
            warnings.filterwarnings("ignore", "IProgress not found")
        self._local = local
        self._cluster = cluster
        with _ONE_AT_A_TIME:
            stays_here = local or (_is_connected() and not cluster)
        self._is_submitted = not stays_here and client.goes_to_cluster(cluster)

    @property
    def indexer(self) -> Indexer:
        return index_here if self._is_submitted else indexer_in(self._session)

    def run(
        self, call: Call, command: str, name: str, before_submit: Callable[[], object] | None = None
    ) -> RunResult:
        """Run the call to its end, and print its summary. On a cluster, `command` serves it."""
        if self._is_submitted:
            unfinished = self._submit(call, command, name, before_submit)
        else:
            summary = call.run(self._session)
            say(str(summary))
            unfinished = summary.unfinished
        statuses = read_state(call.folder).statuses
        result = RunResult({}, {})
        for video_id in (entry.video_id for entry in call.entries):
            if video_id not in unfinished and statuses.get(video_id) is Status.OK:
                result.folders[video_id] = call.folder / video_id
            else:
                result.failures[video_id] = unfinished.get(video_id, "it was left for the next run")
        return result

    @contextmanager
    def _session(self) -> Iterator[None]:
        with _ONE_AT_A_TIME:
            session: Session = nullcontext if _is_connected() else partial(ray_session, local=self._local)
            with session():
                yield

    def _submit(
        self, call: Call, command: str, name: str, before_submit: Callable[[], object] | None
    ) -> dict[str, str]:
        job = client.submit(
            [command],
            name=name,
            cluster=self._cluster,
            resume=True,
            before_submit=before_submit,
            files={_CALL: pickle.dumps(call)},
        )
        status = client.follow(job)
        outcome = read_record(job.path / _ENDING, _Ending, None)
        if outcome is None and job.exit_status() is None and job.exists():
            raise KeyboardInterrupt  # It ended only the following.
        if outcome is None:
            raise RayjobsError(f"job {job.id} ended with status {status}; its messages are above")
        if outcome.error:
            raise (UsageError if outcome.is_usage else RayjobsError)(outcome.error)
        return outcome.unfinished


def _is_connected() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def serve(session: Session, drain: threading.Event) -> int:
    """Be the job that a Caller submitted, and give its exit status."""
    folder = Path(os.environ[FOLDER_VARIABLE])
    call: Call = pickle.loads((folder / _CALL).read_bytes())
    try:
        summary = call.run(session, drain)
    except RayjobsError as error:
        write_record(folder / _ENDING, asdict(_Ending({}, str(error), isinstance(error, UsageError))))
        raise
    say(str(summary))
    if not summary.is_drained:
        write_record(folder / _ENDING, asdict(_Ending(summary.unfinished)))
    return summary.exit_status

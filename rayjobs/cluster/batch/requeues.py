"""Whether a cluster comes back when its job ends, and what it remembers of earlier requeues."""

from dataclasses import asdict, dataclass, replace

from rayjobs.cluster.folder import ClusterFolder
from rayjobs.console import say
from rayjobs.slurm import requeueing
from rayjobs.slurm.allocation import Allocation
from rayjobs.slurm.queries import SlurmError
from rayjobs.storage.records import read_record, write_record


@dataclass(frozen=True)
class _History:
    counted: int = 0  # requeues at the time limit, or for a lost head
    is_marked: bool = False  # as preempted, by Slurm: see slurm/requeueing.py


class Requeues:
    def __init__(self, allocation: Allocation, folder: ClusterFolder, limit: int) -> None:
        self._allocation = allocation
        self._path = folder.path / "requeues.json"
        self._limit = limit

    def requeue(self) -> None:
        """Raises SlurmError with the reason if it is not requeued."""
        history = self._read()
        if not self._allocation.is_running():
            raise SlurmError("Slurm has ended the job")
        if history.counted >= self._limit:
            raise SlurmError(f"it has reached its limit of {self._limit} requeues (RAYJOBS_MAX_REQUEUES)")
        self._write(replace(history, counted=history.counted + 1))
        requeueing.requeue(self._allocation)

    def requeue_after_preemption(self) -> None:
        """As `requeue`, but without a limit: on a scavenger partition, that is the ordinary way to run."""
        is_left_to_slurm = requeueing.is_left_to_slurm(self._allocation)
        self._write(replace(self._read(), is_marked=not is_left_to_slurm))
        if not is_left_to_slurm:
            requeueing.requeue(self._allocation)

    def end_for_good(self, is_preempted: bool, has_succeeded: bool) -> bool:
        """Gives whether Slurm starts the job once more all the same, so that it can end as COMPLETED."""
        if not (is_preempted or self._allocation.restarts):
            return False
        is_marked = is_preempted or self._read().is_marked
        return requeueing.end_for_good(self._allocation, must_complete=has_succeeded and is_marked)

    def _read(self) -> _History:
        return read_record(self._path, _History, "requeues are counted anew") or _History()

    def _write(self, history: _History) -> None:
        try:
            write_record(self._path, asdict(history))
        except OSError as error:  # A full quota must not keep the cluster from coming back.
            say(f"{self._path}: {error.strerror}")

"""A batch job of `cluster grow`: one Ray node, which follows its cluster and holds no GPU without it."""

import tempfile
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from signal import SIGTERM

from rayjobs import hardware, signals
from rayjobs.cluster.batch.step_entry import watch_for_loss
from rayjobs.cluster.batch.steps import NodeProcess
from rayjobs.cluster.folder import Address, ClusterFolder
from rayjobs.cluster.node import NodeSpec
from rayjobs.cluster.registry import find_cluster
from rayjobs.console import counted, say
from rayjobs.errors import RayjobsError
from rayjobs.slurm import queries, requeueing
from rayjobs.slurm.allocation import Allocation, Grant, granted_cpus, grants
from rayjobs.slurm.deadline import Deadline, PreemptionWatch
from rayjobs.slurm.network import answers
from rayjobs.storage.retries import StorageError, briefly

_TICK_S = 0.5
_STOP_TIME_S = 3
_SHRINK_DRAIN_S = 600
_STARTS = 3


class _Done(Exception):
    """The job has no more to do here. Its text says why."""


def join(cluster_id: str, join_timeout_s: float) -> int:
    """Serve the cluster, and give the batch job's exit status."""
    try:
        with closing(_WorkerJob(Allocation.current(), cluster_id, join_timeout_s)) as job:
            job.run()
    except _Done as done:
        say(str(done))
    except signals.Terminated:
        return 128 + SIGTERM
    return 0


class _WorkerJob:
    def __init__(self, allocation: Allocation, cluster_id: str, join_timeout_s: float) -> None:
        self._allocation, self._folder = allocation, ClusterFolder.of(allocation.site, cluster_id)
        self._join_timeout_s = join_timeout_s
        self._ending_signals = signals.collect(*signals.ENDING)
        self._host, self._cpus = next(iter(granted_cpus().items()))
        memory_bytes = grants(allocation.id).get(self._host, Grant()).memory_bytes
        self._spec = NodeSpec("worker", self._cpus, host=self._host, memory_bytes=memory_bytes)
        self._deadline = Deadline(allocation)
        self._preemption = PreemptionWatch(self._host, self._deadline)
        self._joined: Address | None = None
        self._is_dismissed = self._is_requeued = False

    def close(self) -> None:
        self._preemption.close()
        if not self._is_requeued and (self._allocation.restarts or self._deadline.is_preempted):
            requeueing.end_for_good(self._allocation, must_complete=False)

    def run(self) -> None:
        failed_starts = 0
        while True:
            address = self._await_head()
            with tempfile.TemporaryDirectory() as folder:
                node = NodeProcess(self._folder, self._host, Path(folder, "log"), self._join_timeout_s)
                try:
                    node.start(replace(self._spec, head_address=address.ray))
                    problem = self._serve(node, address)
                finally:
                    node.end_by(time.monotonic() + _STOP_TIME_S)
                failed_starts = 0 if node.node else failed_starts + 1
                if failed_starts == _STARTS:
                    raise RayjobsError(f"{self._host} failed to join: {problem}.{node.end_of_log()}")
            say(f"Out of cluster {self._folder.id}: {problem}.")

    def _await_head(self) -> Address:
        pace, give_up_at = queries.Pace(), time.monotonic() + self._join_timeout_s
        while not self._must_leave():
            address = self._folder.address()
            if address and not self._folder.is_draining() and answers(address.ray):
                return address
            if pace.is_due(address):
                self._leave_if_cluster_is_away()
            if time.monotonic() > give_up_at:
                cause = f"does not answer at {address.ray}" if address else f"is not in {self._folder.path}"
                raise RayjobsError(f"{self._host} can't join cluster {self._folder.id}: its head {cause}")
            self._tick()
        raise self._leave()

    def _leave_if_cluster_is_away(self) -> None:
        cluster = find_cluster(self._folder.id)
        if cluster is None:
            raise _Done(f"Cluster {self._folder.id} has ended.")
        self._folder = cluster.folder  # A cluster without a home has it elsewhere.
        was_requeued = self._joined and cluster.job.restarts > self._joined.restarts
        if cluster.is_silent or cluster.job.is_waiting or (was_requeued and cluster.state == "ending"):
            raise self._requeue(f"Cluster {cluster.id} is away")

    def _serve(self, node: NodeProcess, address: Address) -> str:
        """Gives the reason why the node is out of the cluster."""
        head_lost = watch_for_loss(address.ray)
        has_joined = False
        while not (problem := node.problem()):
            if head_lost.is_set():
                return "its head stopped answering"
            if node.node and not has_joined:
                has_joined, self._joined = True, address
                gpus = counted(len(hardware.visible_gpus()), "GPU")
                say(f"Joined cluster {self._folder.id} with {counted(self._cpus, 'CPU')} and {gpus}.")
            if self._must_leave():
                self._drain(node)
                raise self._leave()
            self._tick()
        self._tick()  # Slurm's signal may have reached the node first.
        return problem

    def _drain(self, node: NodeProcess) -> None:
        if node.node:
            say("Draining.")
            node.node.drain()
            give_up_at = time.monotonic() + _SHRINK_DRAIN_S
            while (
                not node.problem() and not self._deadline.is_last_moment() and time.monotonic() < give_up_at
            ):
                self._tick()
        node.end_by(time.monotonic() + _STOP_TIME_S)

    def _must_leave(self) -> bool:
        with suppress(OSError, StorageError), briefly():
            self._is_dismissed |= self._folder.is_dismissed(self._allocation.id)
        return self._is_dismissed or self._deadline.is_near()

    def _leave(self) -> _Done:
        if self._is_dismissed:
            return _Done(f"Left cluster {self._folder.id}, which was shrunk.")
        return self._requeue("Preempted" if self._deadline.is_preempted else "The time limit is near")

    def _requeue(self, why: str) -> _Done:
        try:
            if not (self._deadline.is_preempted and requeueing.is_left_to_slurm(self._allocation)):
                requeueing.requeue_after(self._allocation, self._folder.id)
        except queries.SlurmError as error:
            return _Done(f"{why}. Not requeued: {error}.")
        self._is_requeued = True
        return _Done(f"{why}: requeued.")

    def _tick(self) -> None:
        time.sleep(_TICK_S)
        if self._ending_signals:
            raise signals.Terminated
        self._preemption.update()

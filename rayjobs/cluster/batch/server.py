"""What a cluster's batch script runs: start the nodes, serve jobs, drain, and requeue or end."""

import signal
import sys
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rayjobs import signals
from rayjobs.cluster.batch.job_watch import JobWatch
from rayjobs.cluster.batch.requeues import Requeues
from rayjobs.cluster.batch.step_entry import answer_probes
from rayjobs.cluster.batch.steps import ClusterLimits, NodeProcess, WorkerNode
from rayjobs.cluster.folder import Address, ClusterFolder, ensure_home
from rayjobs.cluster.jobs import UNFINISHED, Job, JobRequest, resumable_jobs
from rayjobs.cluster.jobs_api import ApiError, JobsApi
from rayjobs.cluster.node import NodeSpec, write_new_token
from rayjobs.console import say
from rayjobs.errors import RayjobsError
from rayjobs.slurm.allocation import Allocation, Grant, granted_cpus, grants, overridden_gpus_per_node
from rayjobs.slurm.deadline import Deadline, PreemptionWatch
from rayjobs.slurm.network import own_address
from rayjobs.slurm.queries import SlurmError, cancel_named, working_folder
from rayjobs.slurm.requeueing import requeue_for_gpus
from rayjobs.storage.leases import Leases

_TICK_S = 0.1
_BUSY_PERIOD_S, _IDLE_PERIOD_S, _NODE_PERIOD_S = 0.4, 2, 3
_SILENT_HEAD_LIMIT_S = 300
_FOLLOWERS_TIME_S = 3  # to read a job's end, before its files go with the cluster
_STOP_TIME_S = 8
_RESUMABLE_COMMANDS = (["rayjobs", "extract"], ["rayjobs", "map"], ["rayjobs", "queue", "run"])


def serve(command: list[str], idle_s: float, limits: ClusterLimits) -> int:
    """Run the cluster, and give the batch job's exit status. With a `command`, that is the command's."""
    allocation = Allocation.current()
    ensure_home(working_folder(allocation.id))
    return _Server(allocation, idle_s, limits).run(command)


class _Server:
    def __init__(self, allocation: Allocation, idle_s: float, limits: ClusterLimits) -> None:
        self._allocation, self._folder = allocation, ClusterFolder.of(allocation.site, allocation.id)
        self._idle_s, self._limits = idle_s, limits
        self._head: NodeProcess | None = None
        self._workers: list[WorkerNode] = []
        self._ending_signals = signals.collect(*signals.ENDING)
        self._cpus = granted_cpus()
        self._deadline = Deadline(allocation)
        self._preemption = PreemptionWatch(next(iter(self._cpus)), self._deadline)
        self._requeues = Requeues(allocation, self._folder, limits.max_requeues)
        self._is_draining = False

    def run(self, command: list[str]) -> int:
        if not self._allocation.restarts:
            self._folder.remove()  # Slurm's job ids come round again.
        if self._went_back_for_gpus():
            return 0
        self._folder.create()
        command_job = None
        if command:
            name = "-".join(Path(word).stem for word in command[command[0] == "rayjobs" :][:2])
            command_job = Job.named(self._folder, name, self._allocation.id)
            if command_job.exit_status() == 0 and not resumable_jobs(self._folder):
                say("The command has already succeeded.")
                self._folder.remove()
                return 0
        watch = JobWatch(self._allocation, self._folder, command_job)
        if command_job:
            resume = any(command[: len(words)] == words for words in _RESUMABLE_COMMANDS)
            command_job.create(JobRequest.from_here(command, resume))
        may_requeue = False
        try:
            with Leases(self._folder.heartbeat_path):
                address = self._start(watch)
                may_requeue = True  # A cluster that can't even start would only fail again.
                self._serve(address, watch, ends_when_done=bool(command))
            status = UNFINISHED if resumable_jobs(self._folder) else 0
        except signals.Terminated:
            status = 128 + signal.SIGTERM
        except RayjobsError as error:
            say(f"rayjobs: {error}")
            status = 1
        finally:
            command_status = command_job.exit_status() if command_job else None
            self._end(watch, may_requeue, command_status)
        if command_job:
            return (status or 1) if command_status is None else command_status
        return status

    def _went_back_for_gpus(self) -> bool:
        count = overridden_gpus_per_node()
        if count is None or self._allocation.restarts:
            return False
        say(f"Slurm let the script's --gres win over --gpus-per-node. --gres=gpu:{count} avoids this.")
        try:
            requeue_for_gpus(self._allocation, count)
        except SlurmError as error:
            raise RayjobsError(f"the job got too few GPUs, and could not ask again: {error}") from None
        say(f"Requeued, now with {count} GPUs a node.")
        return True

    def _start(self, watch: JobWatch) -> Address:
        started_at = time.monotonic()
        write_new_token(self._folder.token_path)
        head_host, *others = self._cpus
        ip, granted = own_address(), defaultdict(Grant, grants(self._allocation.id))
        specs = {
            host: NodeSpec("worker", cpus, host=host, memory_bytes=granted[host].memory_bytes)
            for host, cpus in self._cpus.items()
        }
        if others:
            batch_address = answer_probes(ip)
            self._workers = [
                WorkerNode(self._allocation, host, granted[host].gpus, batch_address, self._limits)
                for host in others
            ]
        log = self._folder.path / f"{head_host}.log"
        self._head = head = NodeProcess(self._folder, head_host, log, self._limits.join_timeout_s)
        head.start(replace(specs[head_host], role="head", ip=ip))
        while head.node is None:
            self._tick()
        assert head.node.dashboard
        watch.ray_logs = f"{head_host}:{head.node.logs}"
        for worker in self._workers:
            worker.start(replace(specs[worker.host], head_address=head.node.address))
        while not self._is_draining and any(worker.is_on_first_try for worker in self._workers):
            self._tick()
        nodes = self._first_answer(JobsApi(head.node.dashboard, self._folder.token_path))
        address = Address(
            head_host, head.node.address, head.node.dashboard, sys.executable, self._allocation.restarts
        )
        self._folder.publish(address)
        cpus, gpus = (
            sum(int(node["resources_total"].get(kind, 0)) for node in nodes) for kind in ("CPU", "GPU")
        )
        say(
            f"Cluster {self._allocation.id} is ready after {time.monotonic() - started_at:.0f} s: "
            f"{len(nodes)} of {len(others) + 1} nodes, {cpus} CPUs, {gpus} GPUs. Dashboard: http://{address.dashboard}"
        )
        return address

    def _first_answer(self, api: JobsApi) -> list[dict[str, Any]]:
        """The living nodes, once the Jobs API answers. Ray says "started" before that."""
        give_up_at = time.monotonic() + self._limits.join_timeout_s
        while True:
            try:
                api.jobs()
                return [node for node in api.nodes() if node["state"] == "ALIVE"]
            except ApiError:
                if time.monotonic() > give_up_at:
                    raise
            self._tick()

    def _serve(self, address: Address, watch: JobWatch, ends_when_done: bool) -> None:
        """Returns when the allocation is of no more use."""
        api = JobsApi(address.dashboard, self._folder.token_path)
        busy_at = answered_at = nodes_at = time.monotonic()
        while True:
            is_draining = self._is_draining
            try:
                is_busy = watch.update(address, is_draining)
                if self._workers and time.monotonic() - nodes_at > _NODE_PERIOD_S:
                    nodes_at = time.monotonic()
                    self._tick([node["node_id"] for node in api.nodes() if node["state"] == "DEAD"])
                answered_at = time.monotonic()
            except (ApiError, SlurmError):
                is_busy = True
                if time.monotonic() - answered_at > _SILENT_HEAD_LIMIT_S:
                    raise
            busy_at = time.monotonic() if is_busy else busy_at
            allowed_s = 0 if is_draining or ends_when_done else self._idle_s
            if time.monotonic() - busy_at > max(allowed_s, _FOLLOWERS_TIME_S):
                if allowed_s:
                    say(f"Idle for {allowed_s / 60:g} min: giving the allocation back.")
                return
            if is_draining and self._deadline.is_last_moment() and resumable_jobs(self._folder):
                return
            self._pause(watch)

    def _pause(self, watch: JobWatch) -> None:
        for tick in range(round(_IDLE_PERIOD_S / _TICK_S)):
            self._tick()
            if (tick + 1) % round(_BUSY_PERIOD_S / _TICK_S) == 0 and watch.has_open_jobs():
                return

    def _tick(self, dead_node_ids: Collection[str] = ()) -> None:
        """Wait a moment and look after the nodes."""
        time.sleep(_TICK_S)
        assert self._head
        problem = self._head.problem(dead_node_ids)
        if self._ending_signals:
            raise signals.Terminated
        if problem:
            what = "was lost" if self._head.node else "failed to start"
            raise RayjobsError(f"the head on {self._head.host} {what}: {problem}.{self._head.end_of_log()}")
        self._preemption.update()
        if not self._is_draining and self._deadline.is_near():
            self._is_draining = True
            why = "preempted" if self._deadline.is_preempted else "about to end"
            say(f"The allocation is {why}: draining.")
            self._folder.begin_draining()
        for worker in () if self._is_draining else self._workers:
            worker.update(dead_node_ids)

    def _end(self, watch: JobWatch, may_requeue: bool, command_status: int | None) -> None:
        signals.ignore(signal.SIGTERM)  # Slurm may be about to send it. The scontrol calls inherit this.
        self._folder.withdraw()
        steps = [step for step in (self._head, *(worker.step for worker in self._workers)) if step]
        for step in steps:
            step.ask_to_end()
        deadline = time.monotonic() + _STOP_TIME_S
        self._preemption.close()
        for step in steps:
            step.end_by(deadline)
        with suppress(OSError):
            watch.copy_last_output()
        unfinished = resumable_jobs(self._folder)
        # Slurm would have requeued a preempted cluster too, had it not ended within its grace time.
        is_needed = bool(unfinished) or (self._deadline.is_preempted and command_status is None)
        if self._comes_back(is_needed and (may_requeue or self._deadline.is_preempted), unfinished):
            if not unfinished:
                self._folder.remove()
            return
        has_succeeded = command_status == 0 and not unfinished
        if self._requeues.end_for_good(self._deadline.is_preempted, has_succeeded):
            say("Done. Slurm will start this job once more, for a moment, because it was preempted.")
        else:
            self._folder.remove()
        with suppress(SlurmError):  # They also end by themselves, once they find no cluster.
            cancel_named(self._folder.worker_name)

    def _comes_back(self, wants_to: bool, unfinished: list[Job]) -> bool:
        refusal, is_requeued = "the cluster did not start", False
        try:
            if wants_to and self._deadline.is_preempted:
                self._requeues.requeue_after_preemption()
            elif wants_to:
                self._requeues.requeue()
            is_requeued = wants_to
        except SlurmError as error:
            refusal = str(error)
        try:
            is_requeued = is_requeued or self._allocation.was_requeued()  # by Slurm, or by a person
        except SlurmError:
            return True  # If not, the next look for clusters clears the folder away.
        names = ", ".join(job.id for job in unfinished)
        if unfinished and is_requeued:
            say(f"Requeued, to resume {names}.")
        elif unfinished:
            say(f"Not requeued: {refusal}. To finish {names}, run the same command again.")
        return is_requeued

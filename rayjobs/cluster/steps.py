"""A cluster's Ray nodes, each in a Slurm step of its own, so that losing one costs only that one."""

import subprocess
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from rayjobs.cluster.node import NodeSpec, StartedNode
from rayjobs.cluster.registry import ClusterFolder
from rayjobs.console import say
from rayjobs.process.environment import node_environment
from rayjobs.process.logs import last_lines
from rayjobs.process.supervised import module_command
from rayjobs.slurm.allocation import Allocation
from rayjobs.slurm.queries import SlurmError

_RETRY_PAUSES_S = (2, 5, 10, 10, 10, 30)


@dataclass(frozen=True)
class ClusterLimits:
    join_timeout_s: float
    max_requeues: int


class NodeStep:
    """One run of one node. It lasts until its standard input, which srun passes on, is closed."""

    def __init__(self, allocation: Allocation, spec: NodeSpec, limits: ClusterLimits) -> None:
        folder = ClusterFolder.of(allocation.site, allocation.id)
        self.host = spec.host
        self.node: StartedNode | None = None
        self.log = folder.path / f"{spec.host}.log"
        self._join_timeout_s, self._started_at = limits.join_timeout_s, time.monotonic()
        environment = node_environment(as_step=True)
        environment["RAY_AUTH_TOKEN_PATH"] = str(folder.token_path)
        srun = ["srun", "--nodes=1", "--ntasks=1", f"--nodelist={spec.host}", f"--job-name=ray-{spec.role}"]
        srun += ["--overlap", "--whole", "--mpi=none", "--export=ALL", "--quiet"]
        command = module_command("rayjobs.cluster.step_entry", spec.to_json(), str(limits.max_requeues))
        self.log.unlink(missing_ok=True)
        with self.log.open("ab") as log:
            self._srun = subprocess.Popen(
                [*srun, *command], env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log
            )

    def problem(self, dead_node_ids: Collection[str] = ()) -> str | None:
        """Look at the node again, and say what is wrong with it."""
        if self.node is None:
            self.node = StartedNode.in_log(self.log.read_text(errors="replace"))
        if self._srun.poll() is not None:
            return "its step ended"
        if self.node is None and time.monotonic() - self._started_at > self._join_timeout_s:
            return f"it was not up after {self._join_timeout_s:g} s"
        return "it stopped answering" if self.node and self.node.node_id in dead_node_ids else None

    def end_of_log(self) -> str:
        lines = [line for line in last_lines(self.log, 20).splitlines() if not StartedNode.in_log(line)]
        return "".join(f"\n    {line}" for line in ["The end of its log:", *lines]) if lines else ""

    def ask_to_end(self) -> None:
        assert self._srun.stdin
        self._srun.stdin.close()

    def end_by(self, deadline: float) -> None:
        self.ask_to_end()
        with suppress(subprocess.TimeoutExpired):
            self._srun.wait(max(0, deadline - time.monotonic()))
        self._srun.kill()  # It would wait for ever on a node that is off.
        self._srun.wait()


class WorkerNode:
    """A worker node, started again for as long as Slurm leaves it in the job."""

    def __init__(self, allocation: Allocation, spec: NodeSpec, limits: ClusterLimits) -> None:
        self._allocation, self._spec, self._limits = allocation, spec, limits
        self.step: NodeStep | None = NodeStep(allocation, spec, limits)
        self._failures, self._retry_at = 0, 0.0

    @property
    def has_joined(self) -> bool:
        return bool(self.step and self.step.node)

    @property
    def is_on_first_try(self) -> bool:
        return not self.has_joined and not self._failures

    def update(self, dead_node_ids: Collection[str] = ()) -> None:
        if self.step is None:
            if time.monotonic() > self._retry_at:
                self._retry()
        elif problem := self.step.problem(dead_node_ids):
            self._fail(self.step, problem)
        elif self.has_joined and self._failures:
            say(f"Node {self._spec.host} has joined again.")
            self._failures = 0

    def _fail(self, step: NodeStep, problem: str) -> None:
        if not self._failures:
            what = "was lost" if self.has_joined else "failed to join"
            say(f"Node {self._spec.host} {what}: {problem}. Continuing without it.{step.end_of_log()}")
        step.end_by(time.monotonic())
        self.step = None
        self._retry_at = time.monotonic() + _RETRY_PAUSES_S[min(self._failures, len(_RETRY_PAUSES_S) - 1)]
        self._failures += 1

    def _retry(self) -> None:
        self._retry_at = time.monotonic() + _RETRY_PAUSES_S[-1]
        with suppress(SlurmError):
            if self._spec.host in self._allocation.hosts():
                self.step = NodeStep(self._allocation, self._spec, self._limits)
            else:
                say(f"Slurm has taken node {self._spec.host} out of the job.")
                self._retry_at = float("inf")

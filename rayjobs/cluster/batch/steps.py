"""A batch job's Ray nodes.

The one on the batch script's own host is in no step, because Slurm ends every step when a preemption's grace
time begins. Each other has a step of its own, so that losing it costs only that one.
"""

import math
import subprocess
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rayjobs.cluster.folder import ClusterFolder
from rayjobs.cluster.node import NodeSpec, StartedNode
from rayjobs.console import say
from rayjobs.process.environment import node_environment
from rayjobs.process.logs import last_lines
from rayjobs.process.supervised import module_command
from rayjobs.slurm.allocation import Allocation, step_command
from rayjobs.slurm.queries import SlurmError

_ENTRY = module_command("rayjobs.cluster.batch.step_entry")
_RETRY_PAUSES_S = (2, 5, 10, 10, 10, 30)


@dataclass(frozen=True)
class ClusterLimits:
    join_timeout_s: float
    max_requeues: int


class NodeProcess:
    """One run of one node. It lasts until its standard input is closed."""

    def __init__(
        self, cluster: ClusterFolder, host: str, log: Path, join_timeout_s: float, command: Sequence[str] = ()
    ) -> None:
        self.host, self.log = host, log
        self.node: StartedNode | None = None
        self._join_timeout_s, self._started_at = join_timeout_s, math.inf
        environment = node_environment(as_step=True) | {"RAY_AUTH_TOKEN_PATH": str(cluster.token_path)}
        log.unlink(missing_ok=True)
        with log.open("ab") as file:
            self._process = subprocess.Popen(
                command or _ENTRY, env=environment, stdin=subprocess.PIPE, stdout=file, stderr=file, bufsize=0
            )

    def start(self, spec: NodeSpec) -> None:
        assert self._process.stdin
        self._started_at = time.monotonic()
        with suppress(BrokenPipeError):  # `problem` will tell.
            self._process.stdin.write(f"{spec.to_json()}\n".encode())

    def problem(self, dead_node_ids: Collection[str] = ()) -> str | None:
        """Look at the node again, and say what is wrong with it."""
        if self.node is None:
            self.node = StartedNode.in_log(self.log.read_text(errors="replace"))
        if self._process.poll() is not None:
            return "its process ended"
        if self.node is None and time.monotonic() - self._started_at > self._join_timeout_s:
            return f"it was not up after {self._join_timeout_s:g} s"
        return "it stopped answering" if self.node and self.node.node_id in dead_node_ids else None

    def end_of_log(self) -> str:
        lines = [line for line in last_lines(self.log, 20).splitlines() if not StartedNode.in_log(line)]
        return "".join(f"\n    {line}" for line in ["The end of its log:", *lines]) if lines else ""

    def ask_to_end(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def end_by(self, deadline: float) -> None:
        self.ask_to_end()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0, deadline - time.monotonic()))
        self._process.kill()  # srun would wait for ever on a node that is off.
        self._process.wait()


class WorkerNode:
    """A worker node, started again for as long as Slurm leaves it in the job."""

    def __init__(
        self, allocation: Allocation, host: str, gpus: int, batch_address: str, limits: ClusterLimits
    ) -> None:
        """Its step starts at once, since it must notice the loss of a head that is still starting."""
        self.host, self._allocation = host, allocation
        folder = ClusterFolder.of(allocation.site, allocation.id)
        srun = [*step_command(host, "ray-worker", gpus), "--whole"]
        command = [*srun, *_ENTRY, batch_address, str(limits.max_requeues)]
        log = folder.path / f"{host}.log"
        self._new_step = partial(NodeProcess, folder, host, log, limits.join_timeout_s, command)
        self.step: NodeProcess | None = self._new_step()
        self._spec: NodeSpec | None = None
        self._failures, self._retry_at = 0, 0.0

    def start(self, spec: NodeSpec) -> None:
        self._spec = spec
        if self.step:
            self.step.start(spec)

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
            say(f"Node {self.host} has joined again.")
            self._failures = 0

    def _fail(self, step: NodeProcess, problem: str) -> None:
        if not self._failures:
            what = "was lost" if self.has_joined else "failed to join"
            say(f"Node {self.host} {what}: {problem}. Continuing without it.{step.end_of_log()}")
        step.end_by(time.monotonic())
        self.step = None
        self._retry_at = time.monotonic() + _RETRY_PAUSES_S[min(self._failures, len(_RETRY_PAUSES_S) - 1)]
        self._failures += 1

    def _retry(self) -> None:
        self._retry_at = time.monotonic() + _RETRY_PAUSES_S[-1]
        with suppress(SlurmError):
            if self.host in self._allocation.hosts():
                self.step = self._new_step()
                if self._spec:
                    self.step.start(self._spec)
            else:
                say(f"Slurm has taken node {self.host} out of the job.")
                self._retry_at = float("inf")

"""The Ray actor that holds GPUs on one node and supervises a command there."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass, replace
from signal import SIGTERM
from typing import Any

import ray

from rayjobs.files import refresh_code
from rayjobs.hardware import VISIBLE_GPUS
from rayjobs.process.environment import variables
from rayjobs.process.ports import ReservedPort
from rayjobs.process.supervised import Command, SupervisedProcess
from rayjobs.storage.caches import refresh_from_root

# These describe the node, so they come from the actor and not from the driver.
_NODE_VARIABLES = "HOSTNAME SLURMD_NODENAME SLURM_NODEID SLURM_TOPOLOGY_ADDR"


@dataclass(frozen=True)
class Place:
    host: str
    address: str
    node_id: str
    gpus: tuple[str, ...]  # As CUDA_VISIBLE_DEVICES names them.


class CommandActor:
    """Runs one command at a time. Its calls may overtake each other, so await `start` before the rest."""

    def __init__(self) -> None:
        self._process: SupervisedProcess | None = None
        self._port: ReservedPort | None = None

    def place(self) -> Place:
        context = ray.get_runtime_context()
        gpus = tuple(sorted(context.get_accelerator_ids().get("GPU", ()), key=lambda gpu: (len(gpu), gpu)))
        address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        return Place(socket.gethostname(), address, context.get_node_id(), gpus)

    def reserve_port(self, candidates: Sequence[int] = ()) -> int:
        """A free TCP port of this node, which is this actor's until it ends or reserves another."""
        if self._port:
            self._port.release()
        self._port = ReservedPort(candidates)
        return self._port.number

    def start(self, command: Command) -> None:
        """Start `command`, with CUDA_VISIBLE_DEVICES naming just this actor's GPUs."""
        self._catch_up(command)
        of_node = variables("*", but=_NODE_VARIABLES)
        env = {**command.env, **of_node, VISIBLE_GPUS: ",".join(self.place().gpus)}
        self._process = SupervisedProcess(replace(command, env=env))

    def wait(self, timeout_s: float | None = None) -> int | None:
        return self._started().wait(timeout_s)

    def signal(self, number: int) -> None:
        self._started().signal(number)

    def stop(self, grace_s: float, first_signal: int = SIGTERM) -> None:
        self._started().stop(grace_s, first_signal)

    def _catch_up(self, command: Command) -> None:
        """The command's folder, log and files were made or edited on another host, perhaps just now."""
        refresh_code(command.cwd)
        if command.log:
            refresh_from_root(command.log)
        for word in command.argv[1:]:  # Those that are no paths are merely not found.
            path = command.cwd / word
            if path.suffix == ".py":
                refresh_code(path.parent)
            else:
                refresh_from_root(path)

    def _started(self) -> SupervisedProcess:
        if self._process is None:
            raise RuntimeError("no command has been started")
        return self._process


_RemoteCommandActor: Any = ray.remote(CommandActor)


def new_command_actor(gpus: float, **ray_options: Any) -> Any:
    """A handle to a new CommandActor. It ends, with its command, on `ray.kill` or with this driver."""
    # `wait` blocks a thread, and `stop` must get through meanwhile.
    options = {"num_gpus": gpus, "num_cpus": 0, "max_concurrency": 4, **ray_options}
    return _RemoteCommandActor.options(**options).remote()

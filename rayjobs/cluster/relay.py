"""A local port that leads to the dashboard through srun, for sites whose firewall lets only Slurm pass.

All connections share one step, since a step for each would flood the controller. srun passes on lines, so
each line is a connection's number and some of its bytes in base64. A line without bytes closes it.
"""

import socket
import subprocess
import sys
import threading
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import IO

from rayjobs.cluster.folder import Address
from rayjobs.errors import RayjobsError
from rayjobs.process.environment import variables
from rayjobs.slurm.allocation import step_command


class _Channel:
    """One end of the step's input and output."""

    def __init__(self, lines_in: IO[bytes], lines_out: IO[bytes]) -> None:
        self._in, self._out = lines_in, lines_out
        self._sending = threading.Lock()
        self._connections: dict[int, socket.socket] = {}

    def add(self, number: int, connection: socket.socket) -> None:
        self._connections[number] = connection
        threading.Thread(target=self._send_all, args=(number, connection), daemon=True).start()

    def receive_all(self, connect: Callable[[], socket.socket] | None = None) -> None:
        seen = set()
        for line in self._in:
            word, _, text = line.partition(b" ")
            if not word.isdigit():
                continue  # a site's prolog may print
            number, data = int(word), b64decode(text)
            try:
                if connect and number not in seen:
                    seen.add(number)
                    self.add(number, connect())
                if connection := self._connections.get(number):
                    connection.sendall(data) if data else connection.shutdown(socket.SHUT_RDWR)
            except OSError:
                self._send(number, b"")

    def _send_all(self, number: int, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            while data := connection.recv(2**15):
                self._send(number, data)
        del self._connections[number]
        self._send(number, b"")

    def _send(self, number: int, data: bytes) -> None:
        with self._sending, suppress(OSError, ValueError):  # The step has ended, which the reader sees too.
            self._out.write(b"%d %s\n" % (number, b64encode(data)))
            self._out.flush()


def relay(listener: socket.socket, cluster_id: str, address: Address) -> None:
    """Serve the `listener` until Ctrl-C."""
    far_end = [address.python, "-P", "-m", __name__, address.dashboard]
    srun = [*step_command(address.head, "rayjobs-relay"), f"--jobid={cluster_id}", "--chdir=/"]
    environment = variables(without="SLURM_* SRUN_*", but="SLURM_CONF* SLURM_CLUSTERS")
    with subprocess.Popen(
        [*srun, *far_end], env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
    ) as step:
        assert step.stdin and step.stdout
        channel = _Channel(step.stdout, step.stdin)

        def accept() -> None:
            with suppress(OSError):
                for number in count():
                    channel.add(number, listener.accept()[0])

        threading.Thread(target=accept, daemon=True).start()
        channel.receive_all()
    raise RayjobsError(f"the relay to cluster {cluster_id} has ended")


if __name__ == "__main__":
    host, _, port = sys.argv[1].rpartition(":")
    _Channel(sys.stdin.buffer, sys.stdout.buffer).receive_all(
        lambda: socket.create_connection((host, int(port)))
    )

"""The address at which other nodes reach this one, and whether a port on another node can be reached."""

import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

import psutil

from rayjobs.errors import RayjobsError, UsageError
from rayjobs.slurm import queries

INTERFACE_VARIABLE = "RAYJOBS_INTERFACE"
CONNECT_TIMEOUT_S = 3


def own_address(peer: str | None = None) -> str:
    """`peer` is the IP:PORT of a node that has chosen its address already."""
    interfaces = [
        (name, entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == socket.AF_INET
    ]
    if wanted := os.environ.get(INTERFACE_VARIABLE, "").replace(",", " ").split():
        for pattern in wanted:
            for name, address in interfaces:
                if fnmatchcase(name, pattern):
                    return address
        present = ", ".join(f"{name} ({address})" for name, address in interfaces)
        raise UsageError(f"{socket.gethostname()} has no interface {' or '.join(wanted)}, only {present}")
    real = [address for _, address in interfaces if not address.startswith("127.")]
    candidates = _route_to(peer.rpartition(":")[0]) if peer else _as_slurm_has_it()
    return next((address for address in candidates if address in real), real[0] if real else "127.0.0.1")


def _as_slurm_has_it() -> Iterator[str]:
    """A node's name need not resolve, and Debian maps it to loopback."""
    node = queries.ask("scontrol", "show", "node", os.environ["SLURMD_NODENAME"])
    for name in re.findall(r"\bNodeAddr=(\S+)", node):
        with suppress(OSError):
            yield socket.gethostbyname(name)
    name, _, address = queries.site_setting("SlurmctldHost[0]").rstrip(")").partition("(")
    yield from _route_to(address or name)


def _route_to(host: str) -> Iterator[str]:
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
        route.connect((host, 1))  # Picks a route, and sends nothing.
        yield route.getsockname()[0]


def answers(address: str) -> bool:
    """Whether IP:PORT takes a connection. The kernel does that, however busy the program is."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host, int(port)), CONNECT_TIMEOUT_S).close()
    except OSError:
        return False
    return True


if __name__ == "__main__":  # for the scripts of `submit`
    try:
        print(own_address(*sys.argv[1:]))
    except RayjobsError as error:
        sys.exit(f"rayjobs: {error}")

"""TCP ports for the rendezvous of supervised commands."""

import random
import socket
from collections.abc import Sequence
from contextlib import suppress

from rayjobs.errors import RayjobsError

# Below the ports that Linux gives to outgoing connections, one of which could take ours before it is used.
DEFAULT_PORTS = range(20000, 32768)


class ReservedPort:
    """The first of `candidates` that is free on this host and that no other ReservedPort has.

    The command needs the TCP port unbound, so the claim is the UDP port of the same number. That holds
    between unrelated runs on one host, and ends with its holder.
    """

    def __init__(self, candidates: Sequence[int] = ()) -> None:
        candidates = candidates or random.sample(DEFAULT_PORTS, 200)
        self._claim = socket.socket(type=socket.SOCK_DGRAM)
        # A port whose last connections linger suits only servers that set SO_REUSEADDR, so it comes second.
        for lingering in (False, True):
            for port in candidates:
                with suppress(OSError):
                    _try_listening(port, lingering)
                    self._claim.bind(("127.0.0.1", port))
                    self.number = port
                    return
        self.release()
        raise RayjobsError(
            f"{socket.gethostname()} has no free port from {min(candidates)} to {max(candidates)}"
        )

    def release(self) -> None:
        self._claim.close()


def _try_listening(port: int, lingering: bool) -> None:
    both_families = socket.has_dualstack_ipv6()
    with socket.socket(socket.AF_INET6 if both_families else socket.AF_INET) as probe:
        if both_families:
            probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, lingering)
        probe.bind(("", port))

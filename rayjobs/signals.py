"""The one place where signal handlers are set."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from signal import SIGHUP, SIGINT, SIGTERM, SIGUSR1

ENDING = (SIGINT, SIGTERM, SIGHUP)


class Terminated(Exception):
    """An ending signal has come, as when Slurm ends or requeues the job."""


def handle(handler: Callable[[int], object], *numbers: int) -> None:
    """Unlike an ignored or a blocked signal, a handler does not pass to child processes."""
    for number in numbers:
        if number != SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # nohup
            signal.signal(number, lambda caught, _: handler(caught))
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Ray starts its processes with SIGINT blocked.


def collect(*numbers: int) -> list[int]:
    """A list that grows with each of these signals, so that a loop can act on them when it is ready."""
    received: list[int] = []
    handle(received.append, *numbers)
    return received


def ignore(number: int) -> None:
    """In this process and in those that it starts."""
    signal.signal(number, signal.SIG_IGN)


def interrupt(_: int) -> None:
    raise KeyboardInterrupt


@contextmanager
def restoring() -> Iterator[None]:
    """Put the handlers back afterwards, whoever has changed them."""
    before = {number: signal.getsignal(number) for number in (*ENDING, SIGUSR1)}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in before.items():
                signal.signal(number, handler)

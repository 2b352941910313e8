"""Calls to Ray that are under way, each with what to do when it returns."""

import time
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError


class Replies:
    def __init__(self) -> None:
        self._handlers: dict[Any, Callable[[Any], None]] = {}

    def expect(self, call: Any, handle: Callable[[Any], None]) -> None:
        """`handle` gets the call's value, or Ray's error."""
        self._handlers[call] = handle

    def deliver(self, timeout_s: float) -> None:
        calls = list(self._handlers)
        if not calls:
            time.sleep(timeout_s)
        elif ray.wait(calls, timeout=timeout_s)[0]:
            ready, _ = ray.wait(calls, num_returns=len(calls), timeout=0)
            replies = [(self._handlers.pop(call), _value(call)) for call in ready]
            # What an actor finished before it died counts, so deaths come last.
            for handle, reply in sorted(replies, key=lambda pair: isinstance(pair[1], RayError)):
                handle(reply)


def _value(call: Any) -> Any:
    try:
        return ray.get(call)
    except RayError as error:
        return error

"""Showing logs while other processes, on any node, write them."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from rayjobs.cluster.logs import GrowingLog


class LogFollower:
    def __init__(self, paths: Iterable[Path]) -> None:
        self._logs = [GrowingLog(path) for path in paths]

    def show_news(self, *, to_the_end: bool) -> None:
        try:
            for log in self._logs:
                sys.stdout.buffer.writelines(log.new_lines(to_the_end=to_the_end))
            sys.stdout.buffer.flush()
        except OSError:  # neither `| head` nor a closed terminal may cut the run's end short
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

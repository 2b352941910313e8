"""The process in which a user's class lives. Its requests come on what starts as its standard input."""

import faulthandler
import os
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from rayjobs.errors import RayjobsError, UsageError, VideoError

_LONGEST_MESSAGE = 500  # It is stored for each video. The log has all of it.


Raised = tuple[str, int | None]
"""An exception's message, and its errno."""


def _attempt(action: Callable[[], Any], out: Path | None = None) -> tuple[Any, Raised | None]:
    try:
        return action(), None
    except (Exception, SystemExit) as error:
        if out or not isinstance(error, UsageError):
            _print_traceback(error)
        text = str(error) if isinstance(error, RayjobsError) else f"{type(error).__name__}: {error}"
        if isinstance(error, VideoError):
            text = error.cause
        elif out:  # Its name is random, and would keep equal failures from being grouped.
            text = text.replace(str(out), "OUT")
        message = " ".join(text.split()).removesuffix(":")[:_LONGEST_MESSAGE]
        return None, (message, error.errno if isinstance(error, OSError) else None)
    finally:
        sys.stdout.flush()
        sys.stderr.flush()


def _print_traceback(error: BaseException) -> None:
    """From the user's first frame."""
    frames, ours = error.__traceback__, (str(Path(__file__).parent), "<frozen importlib")
    while frames and frames.tb_frame.f_code.co_filename.startswith(ours):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def main() -> None:
    connection = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # ffmpeg, for one, would read our requests.
    faulthandler.enable()
    sys.path[:0] = connection.recv()
    instance, error = _attempt(lambda: connection.recv().build())
    while True:
        connection.send(error)
        video, out = connection.recv()
        error = _attempt(lambda: instance(video, out), out)[1]  # noqa: B023


if __name__ == "__main__":
    main()

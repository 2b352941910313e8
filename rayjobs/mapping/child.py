"""The process in which a user's class lives. Its requests come on what starts as its standard input."""

import errno
import faulthandler
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from rayjobs.errors import RayjobsError, UsageError, VideoError
from rayjobs.mapping.user_class import FileStage
from rayjobs.redaction import redact
from rayjobs.storage.retries import StorageError

_PROGRESS_EVERY_S = 0.5
_LONGEST_MESSAGE = 500  # It is stored for each video. The log has all of it.


Raised = tuple[str, int | None]
"""An exception's message, and its errno."""


class Built(NamedTuple):
    """What only the class itself can tell."""

    merges: bool
    reads_rows: bool


class Progress(NamedTuple):
    seconds: float  # of the video in hand


class Answer(NamedTuple):
    value: Built | None
    raised: Raised | None


def _attempt(
    action: Callable[[], Any], secrets: list[str], out: Path | None = None
) -> tuple[Any, Raised | None]:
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
        message = " ".join(redact(text, secrets).split()).removesuffix(":")[:_LONGEST_MESSAGE]
        number = errno.EIO if isinstance(error, StorageError) else None
        return None, (message, error.errno if isinstance(error, OSError) else number)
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
    import_path, secrets = connection.recv()
    sys.path[:0] = import_path
    sending = threading.Lock()  # A stage may read its frames on other threads.
    told_at = 0.0

    def send(message: Answer | Progress) -> None:
        with sending:
            connection.send(message)

    def on_frame(seconds: float) -> None:
        nonlocal told_at
        if time.monotonic() - told_at > _PROGRESS_EVERY_S:
            told_at = time.monotonic()
            send(Progress(seconds))

    pickled_class, file_digest = connection.recv()
    stage, raised = _attempt(lambda: pickle.loads(pickled_class).build(file_digest), secrets)
    send(Answer(Built(hasattr(stage, "merge"), not isinstance(stage, FileStage)), raised))
    while True:
        method, given, out = connection.recv()
        if method == "process":
            given = replace(given, on_frame=on_frame)
        send(Answer(None, _attempt(partial(getattr(stage, method), given, out), secrets, out)[1]))


if __name__ == "__main__":
    from rayjobs.mapping import child  # Under its own name, by which the actor unpickles its messages.

    child.main()

"""Which errors of a file system may pass, and how long to wait for that."""

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

from rayjobs.console import duration, printable, say
from rayjobs.errors import FileError, UsageError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

TIMEOUT_VARIABLE = "RAYJOBS_STORAGE_TIMEOUT"
_TIMEOUT_S, _BRIEF_S = 180.0, 3.0
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 10.0
_WORTH_A_NOTE_S = 5.0
# What NFS, Lustre and FUSE give while a server restarts, or has dropped this client.
_TRANSIENT_NAMES = (
    "EIO ESTALE ETIMEDOUT EAGAIN EINTR EBUSY ENOLCK EREMOTEIO ECOMM ENOTCONN ESHUTDOWN "
    "ECONNABORTED ECONNREFUSED ECONNRESET EHOSTDOWN EHOSTUNREACH ENETDOWN ENETRESET ENETUNREACH"
)
_TRANSIENT = {getattr(errno, name) for name in _TRANSIENT_NAMES.split() if hasattr(errno, name)}
_is_brief = ContextVar("is_brief", default=False)


class StorageError(FileError):
    """The storage did not answer, which says nothing about the file. No `except OSError` can mistake it."""

    @staticmethod
    def of(error: OSError) -> "StorageError":
        path = error.filename2 or error.filename or "the storage"  # A link's first name is only its text.
        return StorageError(path, os.strerror(error.errno or errno.EIO))


def is_transient(error: BaseException | int | None) -> bool:
    return (error.errno if isinstance(error, OSError) else error) in _TRANSIENT


def timeout_s() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE)
    if text and not text.replace(".", "", 1).isdecimal():
        raise UsageError(f"{TIMEOUT_VARIABLE} must be a number of seconds, not '{text}'")
    return float(text or _TIMEOUT_S)


@contextmanager
def briefly() -> Iterator[None]:
    """Give up after seconds, not minutes: for a caller that has something better to do than wait."""
    token = _is_brief.set(True)
    try:
        yield
    finally:
        _is_brief.reset(token)


class Backoff:
    """The pauses in one series of failures."""

    def __init__(self) -> None:
        self.began: float | None = None
        self.pause_s = self._resumes = 0.0

    def fail(self) -> float:
        """Start a longer pause. Gives the seconds since the first failure."""
        now = time.monotonic()
        self.began = self.began or now
        if now >= self._resumes:  # Calls that fail together count once.
            self.pause_s = min(max(2 * self.pause_s, _FIRST_PAUSE_S), _LONGEST_PAUSE_S)
            self._resumes = now + self.pause_s
        return now - self.began

    @property
    def is_pausing(self) -> bool:
        return time.monotonic() < self._resumes


def retry(call: Callable[[], Result]) -> Result:
    """Repeat a call, which must do no harm twice, while its errors are transient. Then raise StorageError."""
    backoff, has_told = Backoff(), False
    while True:
        try:
            return call()
        except OSError as error:
            if not is_transient(error):
                raise
            failure = StorageError.of(error)
        limit_s = min(timeout_s(), _BRIEF_S) if _is_brief.get() else timeout_s()
        if (failing_s := backoff.fail()) >= limit_s:
            raise failure
        if failing_s > _WORTH_A_NOTE_S and not has_told:
            say(printable(f"{failure}; retrying for up to {duration(limit_s)}"))
            has_told = True
        time.sleep(min(backoff.pause_s, limit_s - failing_s))


def retried(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(function)
    def with_retries(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        return retry(lambda: function(*arguments, **options))

    return with_retries


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Errors of an open file, such as a failed write, carry no path of their own."""
    try:
        yield
    except OSError as error:
        if error.errno and not isinstance(error.filename, str | os.PathLike):
            error.filename = str(path)
        raise

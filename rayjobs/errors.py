"""Errors that are told to the user in one message, without a traceback."""


class RayjobsError(Exception):
    """Work that could not be done. The message names what, and why."""

    exit_status = 1


class UsageError(RayjobsError):
    """Wrong usage or input: an option, a setting, or a file that the user typed."""

    exit_status = 2


class FileError(RayjobsError):
    """A file that cannot be used. `cause` leaves the path out, so that failures can be grouped."""

    def __init__(self, path: object, cause: str) -> None:
        super().__init__(str(path), cause)
        self.path = str(path)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class VideoError(FileError):
    """A video that cannot be read."""

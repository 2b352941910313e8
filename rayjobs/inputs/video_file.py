"""The file of a video or a clip, as it was when a run planned its work."""

import os
from contextlib import suppress
from dataclasses import dataclass

from rayjobs.archives.members import archive_of, size_and_time
from rayjobs.inputs.entries import Entry
from rayjobs.storage.caches import refresh, refresh_from_root
from rayjobs.storage.retries import retried, retry

WHOLE_VIDEO = range(1, 2**40)


@dataclass(frozen=True, slots=True)
class VideoFile:
    """A video, or a clip of one, and the state of its file."""

    entry: Entry
    size_bytes: int
    modified_ns: int

    @staticmethod
    @retried
    def at(entry: Entry) -> "VideoFile":
        """As this host has cached it. That is enough to order the work, and the actors check it."""
        return VideoFile(entry, *size_and_time(str(entry.path)))

    @property
    def video_id(self) -> str:
        return self.entry.video_id

    @property
    def path(self) -> str:
        return str(self.entry.path)

    @property
    def fingerprint(self) -> str:
        """Changes with anything that may change the video's result, other than the settings."""
        entry = self.entry
        span = f"@{entry.span}" if entry.span else ""
        row = f"+{entry.row_digest}" if entry.row is not None and (entry.row or entry.text) else ""
        return f"{self.size_bytes}-{self.modified_ns}{span}{row}"

    def catch_up(self) -> None:
        """On an actor: if this host's cache shows another file than the driver saw, ask the server."""
        if self.entry.path is None:
            return
        with suppress(OSError):
            if VideoFile.at(self.entry) == self:
                return
        refresh_from_root(self.path)

    def is_readable(self) -> bool:
        path = archive_of(self.path) or self.path
        refresh(path)
        try:
            retry(lambda: os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK)))
        except OSError:
            return False
        return True

    def is_unchanged(self) -> bool:
        try:
            refresh(archive_of(self.path) or self.path)
            return VideoFile.at(self.entry) == self
        except OSError:
            return False

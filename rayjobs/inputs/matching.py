"""The one rule by which a name finds its video: among files, in archives, and among a dataset's results."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from rayjobs.errors import UsageError
from rayjobs.files import is_source_name, split_suffix

FOLDER_MARK = "__"
"""Stands for a slash in an id."""

# yt-dlp's `Title [ID]`, with `.f137` for a stream that it has not merged.
_DOWNLOADED = re.compile(r"(?:.*\[([^][]+)\](?:\.f\d+)?|(.+)\.f\d+)", re.DOTALL)
_YOUTUBE = re.compile(
    r"(?:https?://)?(?:\w+\.)?(?:youtu\.be/|youtube(?:-nocookie)?\.com/(?:watch\?(?:.*&)?v=|(?:shorts|embed|live|v)/))"
    r"([\w-]{11})(?![\w-])",
    re.ASCII,
)

Value = TypeVar("Value")


class Found(NamedTuple):
    id: str
    path: str | None  # None if it is missing, and no path was typed
    text: str = ""  # These two are from an archive's .txt and .json.
    row: Mapping[str, Any] | None = None
    fault: str = ""


class Videos(Protocol):
    """What a manifest's names are looked up in."""

    goes_by_ids: bool
    """Whether a row's `video_id` finds its video, rather than the path beside it."""
    has_image_folders: bool

    def look_up(self, name: str, or_folder: bool = True) -> list[Found]:
        """Empty if there is no such video. A folder gives all of its own. Raises TwoCandidates."""

    def missing(self, name: str) -> Found:
        """What stands for a video that is not there."""

    def lengths_s(self, paths: Sequence[str]) -> list[float | None]:
        """As far as they can be told."""


class TwoCandidates(UsageError):
    def __init__(self, name: str, candidates: Sequence[str]) -> None:
        first, second = sorted(candidates)[:2]
        super().__init__(f"'{name}' could be {first} or {second}; write the name of the one that you mean")


class Names(Generic[Value]):
    """Things by their places, such as `a/take`, which have no extension."""

    def __init__(self, places: Iterable[tuple[str, Value]], separator: str = "/") -> None:
        self._exact: dict[str, list[Value]] = defaultdict(list)
        self._folded: dict[str, list[Value]] = defaultdict(list)
        self._downloaded: dict[str, list[Value]] = defaultdict(list)
        self._endings: dict[str, list[Value]] = defaultdict(list)
        folders = re.compile(f"(?={separator})")
        for place, value in places:
            self._exact[as_id(place)].append(value)
            self._folded[folded(as_id(place))].append(value)
            if video_id := download_id(place.rpartition("/")[2]):
                self._downloaded[video_id].append(value)
            for mark in folders.finditer(place):
                self._endings[folded(as_id(place[mark.start() + len(separator) :]))].append(value)

    def named(self, name: str) -> list[Value]:
        """Those that are spelt so; or else in another case or Unicode form; or else downloaded by that id."""
        key = as_id(name)
        return self._exact.get(key) or self._folded.get(folded(key)) or self._downloaded.get(name) or []

    def in_subfolders(self, name: str) -> list[Value]:
        return self._endings.get(folded(as_id(name)), [])

    def with_fewer_folders(self, name: str) -> Iterator[list[Value]]:
        """Those that the name ends with, the longest first. Only their sources can tell if they are meant."""
        parts = name.split("/")
        return filter(None, (self.named("/".join(parts[first:])) for first in range(1, len(parts))))


def folded(name: str) -> str:
    # macOS stores an accented letter as two characters, where a keyboard types one.
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name.casefold())


def as_id(place: str) -> str:
    return place.replace("/", FOLDER_MARK)


def place_of(name: str) -> str:
    """Without an extension that we know, so that `lesson 1.2` keeps its dot, and without `.` or `..`."""
    stem = split_suffix(name)[0] if is_source_name(name) else name
    return (
        "/".join(part for part in stem.split("/") if part not in ("", ".", "..", "~"))
        if "/" in stem
        else stem
    )


def download_id(stem: str) -> str | None:
    match = _DOWNLOADED.fullmatch(stem)
    return match and (match[1] or match[2])


def youtube_id(url: str) -> str | None:
    match = _YOUTUBE.match(url)
    return match[1] if match else None

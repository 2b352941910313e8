"""A dataset's results as the videos that a table's rows, or caption files, name."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from rayjobs.archives.members import size_and_time
from rayjobs.dataset.origin import Origin
from rayjobs.errors import FileError, UsageError
from rayjobs.inputs.entries import Entry
from rayjobs.inputs.folders import absolute
from rayjobs.inputs.matching import FOLDER_MARK, Found, Names, TwoCandidates, Videos, folded, place_of

NO_RESULT = "the dataset has no complete result of its video"

_NOT_FOUND = "./"  # before the name, in place of a result's id


class ResultNames(Videos):
    """A Found's path is the id of its result.

    An id need not show its video's folders, so a name that has more or fewer than the id is checked against
    the source that the result records.
    """

    goes_by_ids = True
    has_image_folders = False

    def __init__(
        self,
        ids: set[str],
        folder: Path,
        origin_of: Callable[[str], Origin | None],
        length_s: Callable[[str], float | None],
    ) -> None:
        """`folder` is where relative names start from."""
        self.ids = ids
        self._folder = folder
        self._origin_of = cache(origin_of)
        self._length_s = length_s
        self._others: dict[str, str] = {}  # by name: the source of a result that only has its stem
        self._taken_by: dict[str, str] = {}  # by result, if it records no source: the name that found it

    def look_up(self, name: str, or_folder: bool = True) -> list[Found]:
        result = name if name in self.ids else self._result_at(place_of(name), name)
        return [Found(result, result)] if result else []

    def missing(self, name: str) -> Found:
        return Found(place_of(name).rpartition("/")[2], _NOT_FOUND + name)

    def lengths_s(self, paths: Sequence[str]) -> list[float | None]:
        return list(map(self._length_s, paths))

    def result_of(self, entry: Entry) -> str | None:
        """That which `extract` made of this very entry, or else that of its whole video."""
        name = str(entry.path).removeprefix(_NOT_FOUND)
        if entry.path in self.ids or entry.path is None:
            return next((key for key in (entry.video_id, entry.path) if key in self.ids), None)
        folders, slash, stem = place_of(name).rpartition("/")
        if entry.clip and entry.video_id == f"{stem}_{entry.clip.span}":
            return self._result_at(folders + slash + entry.video_id, name)
        return entry.video_id if entry.video_id in self.ids and entry.video_id != stem else None

    def why_missing(self, name: str) -> str:
        other = self._others.get(name.removeprefix(_NOT_FOUND))
        return f"{NO_RESULT}; the one of that name was made from another folder's" if other else NO_RESULT

    @cached_property
    def _names(self) -> Names[str]:
        return Names(((video_id, video_id) for video_id in sorted(self.ids)), FOLDER_MARK)

    def _result_at(self, place: str, name: str) -> str | None:
        candidates = self._names.named(place)
        if not candidates:
            candidates = [
                one for one in self._names.in_subfolders(place) if self._ends_with(one, place_of(name))
            ]
        for group in () if candidates else self._names.with_fewer_folders(place):
            if candidates := [one for one in group if self._is_made_from(one, name)]:
                break
        if candidates[1:]:
            raise TwoCandidates(name, candidates)
        return next(iter(candidates), None)

    def _ends_with(self, result: str, place: str) -> bool:
        origin = self._origin_of(result)
        return origin is not None and f"/{folded(place_of(origin.path))}".endswith(f"/{folded(place)}")

    def _is_made_from(self, result: str, name: str) -> bool:
        origin = self._origin_of(result)
        folders = folded(place_of(name)).split("/")[:-1]
        if origin is None:
            return self._is_first_to_take(result, name)
        recorded = folded(place_of(origin.path)).split("/")[:-1]
        if recorded[-len(folders) :] == folders:
            return True
        # The videos may have been moved since. Their bytes tell, or else the name of their folder.
        is_same = name.startswith("/") and recorded[-1:] == folders[-1:]
        with suppress(OSError, FileError):
            path = absolute(self._folder, name)
            is_same = origin.is_file(path, *size_and_time(path)) if origin.digest else is_same
        if not is_same:
            self._others[name] = origin.path
        return is_same

    def _is_first_to_take(self, result: str, name: str) -> bool:
        first = self._taken_by.setdefault(result, name)
        shorter, longer = sorted((f"/{folded(place_of(one))}" for one in (first, name)), key=len)
        if not longer.endswith(shorter):
            raise UsageError(f"{first} and {name} could each be the video of '{result}'; keep only its own")
        return True

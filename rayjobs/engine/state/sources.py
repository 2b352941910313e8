"""For --delete-source: which files a manifest still needs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from rayjobs.archives.members import archive_of
from rayjobs.dataset.clips import Clip, FrameClip
from rayjobs.inputs.entries import Entry
from rayjobs.inputs.video_file import VideoFile
from rayjobs.storage.reading import entries_in, real_path
from rayjobs.storage.retries import retry


class SharedSources:
    """The files that have clips, or that several ids name. The driver deletes these, and not an actor."""

    def __init__(self, manifest: Sequence[Entry], is_served: Callable[[Entry], bool]) -> None:
        self._is_served = is_served
        self._other_id: dict[str, str] = {}
        self._clips_left: dict[str, list[Entry]] = {}  # by path
        self._waiting: set[str] = set()
        self.clips: dict[str, list[Clip | FrameClip | None]] = {}  # by path, with None for the whole video
        for group in _by_file(manifest):
            if any(one.clip for one in group) and len({one.path for one in group}) == 1:
                self._clips_left[str(group[0].path)] = group
                self.clips[str(group[0].path)] = [one.clip for one in group]
                continue
            needing = [one.video_id for one in group if not is_served(one)]
            for video_id, other in zip(needing, needing[1:] + needing[:1], strict=True):
                if other != video_id:
                    self._other_id[video_id] = other

    def is_shared(self, source: VideoFile) -> bool:
        return source.video_id in self._other_id or source.path in self._clips_left

    def why_kept(self, source: VideoFile) -> str | None:
        other = self._other_id.get(source.video_id)
        return other and f"{source.path} was kept: the manifest also names it as '{other}'"

    def was_last_clip(self, finished: VideoFile) -> bool:
        """The results are asked, since other jobs finish clips too."""
        if not (left := self._clips_left.get(finished.path)):
            return False
        while left and (left[-1].video_id == finished.video_id or self._is_served(left[-1])):
            left.pop()
        self._waiting.add(finished.path) if left else self._waiting.discard(finished.path)
        return not left

    def still_waiting(self) -> Iterator[str]:
        for path in sorted(self._waiting):
            if other := next((one for one in self._clips_left[path] if not self._is_served(one)), None):
                yield f"{path} was kept: its clip '{other.video_id}' is not complete"


def _by_file(entries: Iterable[Entry]) -> list[list[Entry]]:
    """The entries of each file that has a clip or several ids. Each folder is listed only once."""
    by_folder: dict[str, list[tuple[str, Entry]]] = defaultdict(list)
    for entry in entries:
        if entry.path and not archive_of(entry.path):
            folder, _, name = entry.path.rpartition("/")
            by_folder[f"{folder}/"].append((name, entry))
    by_file = defaultdict(list)
    for folder, members in by_folder.items():
        real_folder, links = real_path(folder), _links_in(folder)
        for name, entry in members:
            is_plain = links is not None and name not in links
            by_file[real_folder / name if is_plain else real_path(Path(folder, name))].append(entry)
    return [group for group in by_file.values() if len(group) > 1 or group[0].clip]


def _links_in(folder: str) -> set[str] | None:
    """None if it can't be listed."""
    try:
        return {entry.name for entry in entries_in(folder) if retry(entry.is_symlink)}
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None

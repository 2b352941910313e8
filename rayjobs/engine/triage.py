"""Which of a manifest's videos are done, to do or missing, and which files they still need."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from rayjobs.dataset.layout import video_ids
from rayjobs.dataset.manifest.entries import Entry
from rayjobs.engine.job import Output
from rayjobs.engine.messages import VideoFile
from rayjobs.storage.caches import refresh
from rayjobs.storage.reading import entries_in, modified_ns, real_path
from rayjobs.storage.retries import retry

_THREADS = 8  # on NFS, each stat is a round trip
_BATCH = 2000

NOT_FOUND = "no video file with this id was found"


@dataclass
class Triage:
    to_do: list[VideoFile] = field(default_factory=list)
    done: int = 0
    missing: list[tuple[Entry, str]] = field(default_factory=list)
    clashes: dict[str, str] = field(default_factory=dict)


@dataclass
class Results:
    """An output's results, but for those that --force has yet to replace."""

    output: Output
    outdated: Mapping[str, int] = field(default_factory=dict)  # the times of their markers, by id

    def is_done(self, video_id: str) -> bool:
        if not self.output.is_complete(video_id):
            return False
        old_ns = self.outdated.get(video_id)
        return old_ns is None or modified_ns(self.output.marker(video_id)) != old_ns

    def done_among(self, wanted: Set[str]) -> set[str]:
        if len(wanted) > _BATCH:
            wanted = wanted & set(video_ids(self.output.folder))
        return set(filter(self.is_done, wanted))

    def stamps(self, wanted: Set[str]) -> dict[str, int]:
        present = wanted & set(video_ids(self.output.folder))
        stamps = {video_id: modified_ns(self.output.marker(video_id)) for video_id in present}
        return {video_id: ns for video_id, ns in stamps.items() if ns is not None}

    def triage(self, entries: Sequence[Entry]) -> Triage:
        if len(entries) <= _BATCH:
            return self._triage(entries, None)
        present, whole = set(video_ids(self.output.folder)), Triage()
        batches = (entries[at : at + _BATCH] for at in range(0, len(entries), _BATCH))
        with ThreadPoolExecutor(_THREADS) as threads:
            for part in threads.map(lambda batch: self._triage(batch, present), batches):
                whole.to_do += part.to_do
                whole.done += part.done
                whole.missing += part.missing
                whole.clashes |= part.clashes
        return whole

    def clash(self, entry: Entry) -> str | None:
        """Names both, if the id's result was made from another file or from other times."""
        video_id, path, span = entry.video_id, str(entry.path), entry.clip.span if entry.clip else ""
        try:
            refresh(path)
            source = VideoFile.at(entry)
            origin = self.output.origin(video_id)
            if origin is None:
                return None
            if origin.is_file(path, source.size_bytes, source.modified_ns):
                then, now = (f"seconds {one}" if one else "the whole video" for one in (origin.span, span))
                return None if then == now else f"{path}: the result '{video_id}' holds {then}, not {now}"
        except OSError:  # Deleted, most likely.
            return None
        other = f"an earlier {path}, which has changed since" if origin.path == path else origin.path
        return f"{path}: the result '{video_id}' was made from {other}"

    def _triage(self, entries: Sequence[Entry], present: set[str] | None) -> Triage:
        triage = Triage()
        for entry in entries:
            video_id, path = entry.video_id, entry.path
            is_done = (present is None or video_id in present) and self.is_done(video_id)
            if entry.fault:
                triage.missing.append((entry, entry.fault))
            elif is_done and path and (clash := self.clash(entry)):
                triage.clashes[video_id] = clash
            elif is_done:
                triage.done += 1
            elif path is None:
                triage.missing.append((entry, NOT_FOUND))
            elif triage.to_do and (last := triage.to_do[-1]).entry.path == path:  # Another clip of it.
                triage.to_do.append(VideoFile(entry, last.size_bytes, last.modified_ns))
            else:
                try:
                    triage.to_do.append(VideoFile.at(entry))
                except OSError as error:
                    cause = "the file is missing" if isinstance(error, FileNotFoundError) else error.strerror
                    triage.missing.append((entry, str(cause)))
        return triage


class SharedSources:
    """For --delete-source: the files that several ids of a manifest need."""

    def __init__(self, manifest: Iterable[Entry], is_served: Callable[[Entry], bool]) -> None:
        self._is_served = is_served
        self._other_id: dict[str, str] = {}
        self._clips_left: dict[str, list[Entry]] = {}  # by path
        self._waiting: set[str] = set()
        for group in sharers(manifest):
            if any(one.clip for one in group) and len({one.path for one in group}) == 1:
                self._clips_left[str(group[0].path)] = group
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


def sharers(entries: Iterable[Entry]) -> list[list[Entry]]:
    """The groups of entries that name one file. Each folder is listed once, and only links are followed."""
    by_folder: dict[str, list[tuple[str, Entry]]] = defaultdict(list)
    for entry in entries:
        if entry.path:
            folder, _, name = entry.path.rpartition("/")
            by_folder[f"{folder}/"].append((name, entry))
    by_file = defaultdict(list)
    for folder, members in by_folder.items():
        real_folder, links = real_path(folder), _links_in(folder)
        for name, entry in members:
            is_plain = links is not None and name not in links
            by_file[real_folder / name if is_plain else real_path(Path(folder, name))].append(entry)
    return [group for group in by_file.values() if len(group) > 1]


def _links_in(folder: str) -> set[str] | None:
    """None if it can't be listed."""
    try:
        return {entry.name for entry in entries_in(folder) if retry(entry.is_symlink)}
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None

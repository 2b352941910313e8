"""Which of a manifest's videos are done, to do or missing."""

from collections.abc import Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from rayjobs.dataset.layout import video_ids
from rayjobs.dataset.origin import Origin
from rayjobs.dataset.provenance import MadeFrom, describe_span, differences
from rayjobs.engine.output import Output
from rayjobs.inputs.entries import Entry
from rayjobs.inputs.video_file import VideoFile
from rayjobs.storage.caches import refresh
from rayjobs.storage.reading import modified_ns

_THREADS = 8  # on NFS, each stat is a round trip
_BATCH = 2000

NOT_FOUND = "no video file with this id was found"


@dataclass
class Triage:
    to_do: list[VideoFile] = field(default_factory=list)
    done: int = 0
    new_texts: list[Entry] = field(default_factory=list)  # of those that are done
    missing: list[tuple[Entry, str]] = field(default_factory=list)
    clashes: dict[str, str] = field(default_factory=dict)


@dataclass
class Results:
    """An output's results, but for those that --force has yet to replace."""

    output: Output
    outdated: Mapping[str, int] = field(default_factory=dict)  # the times of their markers, by id

    def is_done(self, video_id: str) -> bool:
        if not (self.output.is_complete(video_id) and self.output.is_of_this_run(video_id)):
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
                whole.new_texts += part.new_texts
                whole.missing += part.missing
                whole.clashes |= part.clashes
        return whole

    def clash(self, entry: Entry) -> str | None:
        """Names both, if the id's result was made from another file or from other times."""
        try:
            origin = self.output.origin(entry)
            span = origin.span if origin else self.output.span(entry) if entry.clip else None
        except OSError:  # It is another user's, or was removed just now.
            return None
        recorded = MadeFrom(origin.digest if origin else None, span, {"row": origin.row if origin else None})
        # A bare id says nothing of times, and may name a clip that was extracted from a table.
        asked_span = entry.span if entry.clip or entry.path else None
        found = differences(
            recorded, MadeFrom(_digest_now(entry, origin), asked_span, {"row": entry.row_digest})
        )
        if not found:
            return None
        result = f"{entry.path or entry.name}: the result '{entry.video_id}'"
        if origin and found[0].name == "source":
            other = (
                f"an earlier {entry.path}, which has changed since"
                if origin.path == entry.path
                else origin.path
            )
            return f"{result} was made from {other}"
        if found[0].name == "row":
            return f"{result} was made from another text or row; --keep-results keeps it"
        return f"{result} holds {describe_span(found[0].made_with)}, not {describe_span(found[0].asked)}"

    def _triage(self, entries: Sequence[Entry], present: set[str] | None) -> Triage:
        triage = Triage()
        for entry in entries:
            video_id, path = entry.video_id, entry.path
            is_done = (present is None or video_id in present) and self.is_done(video_id)
            if entry.fault:
                triage.missing.append((entry, entry.fault))
            elif is_done and (path or entry.clip) and (clash := self.clash(entry)):
                triage.clashes[video_id] = clash
            elif is_done:
                triage.done += 1
                if (entry.text or entry.row is not None) and self.output.text_update(entry):
                    triage.new_texts.append(entry)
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


def _digest_now(entry: Entry, origin: Origin | None) -> str | None:
    """That of the entry's file. None if it is gone, or there is nothing to compare it with."""
    if origin is None or entry.path is None:
        return None
    try:
        refresh(entry.path)
        source = VideoFile.at(entry)
        return origin.digest if origin.is_file(entry.path, source.size_bytes, source.modified_ns) else "other"
    except OSError:
        return None

"""Which samples a corpus has: whole results or clips of them, less those that fail a condition."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import compress
from pathlib import Path

from rayjobs.corpus.samples.captions import caption_files, cues
from rayjobs.corpus.samples.sources import Item, Source
from rayjobs.corpus.stats import COLUMNS
from rayjobs.corpus.where import Where
from rayjobs.dataset.clips import MAX_OVERRUN_S, NO_FRAME, PAST_THE_END, Clip
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.provenance import MadeFrom, differences
from rayjobs.errors import UsageError
from rayjobs.inputs.columns import Chooser, Chosen, parse_columns
from rayjobs.inputs.entries import Entry, distinct, entry_of
from rayjobs.inputs.folders import is_source_name, split_suffix
from rayjobs.inputs.rows import read_rows, readings, splits
from rayjobs.video.timeline import Timeline

NO_RESULT = "the dataset has no complete result of its video"


@dataclass(frozen=True)
class Selection:
    clips: Path | None = None
    columns: str | Chosen | None = None
    captions: Path | None = None
    where: str | None = None

    def __post_init__(self) -> None:
        if self.clips and self.captions:
            raise UsageError("give clips or captions, not both")
        if self.columns and not self.clips:
            raise UsageError("columns are those of a table of clips, and none was given")
        self.condition()

    @property
    def cuts(self) -> bool:
        return bool(self.clips or self.captions)

    def condition(self) -> Where | None:
        return Where(self.where, COLUMNS) if self.where else None

    def items(self, source: Source) -> tuple[list[Item], dict[str, str]]:
        """And the cause for each that is left out, other than by the condition."""
        ids, skipped = source.ids(), dict[str, str]()
        if self.cuts:
            items = _cut(source, list(self._entries(set(ids))), set(ids), skipped)
        else:
            items = [Item(result, result) for result in ids]
        if not (where := self.condition()):
            return items, skipped
        if where.columns <= {"id", "frames"} and all(item.frames for item in items):  # No need to read poses.
            rows = ({"id": item.id, "frames": len(item.frames or ())} for item in items)
            return list(compress(items, map(where.holds, rows))), skipped
        kept = []
        for item, stats in zip(items, source.stats(items), strict=True):
            if isinstance(stats, str):
                skipped[item.id] = stats
            elif where.holds(stats):
                kept.append(item)
        return kept, skipped

    def _entries(self, ids: set[str]) -> Iterator[Entry]:
        """Each has its video's result in place of a path."""
        if self.captions:
            for video_id, path in caption_files(self.captions, ids).items():
                yield from distinct(path, (entry_of(row, video_id, video_id) for row in cues(path, video_id)))
        if self.clips:
            find = cache(lambda name: _result_named(name, ids))
            chooser = Chooser(self.clips, lambda name: find(name)[0] in ids, parse_columns(self.columns))
            rows = ((row, *find(row.video_id or row.name)) for row in read_rows(self.clips, chooser))
            yield from distinct(
                self.clips,
                (
                    entry_of(row._replace(text=row.text or label), result, result)
                    for row, result, label in rows
                    if result in ids or not row.may_be_title
                ),
            )


def _result_named(name: str, ids: set[str]) -> tuple[str, str]:
    """The id that `extract` gave the video, and any label after its name."""
    labelled = [(first, label) for first, label in splits(name) if is_source_name(first)]
    guesses = []
    for text, label in [*((text, "") for text in readings(name)), *labelled[:1]]:
        stem = split_suffix(text)[0] if is_source_name(text) else text
        for guess in (stem.replace("/", "__"), text, stem.rpartition("/")[2]):
            guesses += [(unicodedata.normalize(form, guess), label) for form in ("NFD", "NFC")]
    return next((guess for guess in guesses if guess[0] in ids), guesses[-1])


def _cut(source: Source, entries: list[Entry], ids: set[str], skipped: dict[str, str]) -> list[Item]:
    by_result: Mapping[str, list[Entry]] = defaultdict(list)
    found = {}
    clip_of = cache(source.clip_of)
    for entry in entries:
        try:
            if entry.fault:
                skipped[entry.name] = entry.fault
            elif entry.clip and entry.path in ids and not clip_of(entry.path):
                by_result[str(entry.path)].append(entry)
            elif result := next((key for key in (entry.video_id, entry.path) if key in ids), None):
                if entry.clip:  # It was extracted as a clip.
                    _require_same_clip(source, entry, clip_of(result))
                found[entry.video_id] = Item(entry.video_id, result, text=entry.text)
            else:
                skipped[f"{entry.video_id} (manifest line {entry.line})"] = NO_RESULT
        except BadResult as error:
            skipped[entry.name] = error.cause
    for result, clips in by_result.items():
        try:
            times, fps = source.times(result)
        except BadResult as error:
            skipped |= {entry.name: error.cause for entry in clips}
            continue
        whole, length_s = Timeline(fps, 0, len(times), times), times[-1] + 1 / fps
        for entry in clips:
            assert entry.clip
            frames = range(*map(whole.frames_before, (entry.clip.start_s, entry.clip.end_s)))
            if entry.clip.start_s >= length_s or entry.clip.end_s > length_s + MAX_OVERRUN_S + 1e-9:
                skipped[entry.name] = PAST_THE_END
            elif not frames:
                skipped[entry.name] = NO_FRAME
            else:
                found[entry.video_id] = Item(entry.video_id, result, frames, entry.clip, entry.text)
    return [found[entry.video_id] for entry in entries if entry.video_id in found]


def _require_same_clip(source: Source, entry: Entry, held: Clip | None) -> None:
    """Or its poses would be given another sentence's text."""
    assert entry.clip
    asked = MadeFrom(_bare_name(entry.clip.video), entry.clip.span)
    # A file that holds just the clip is extracted whole, under the clip's id. Nothing then tells its times.
    if held and differences(MadeFrom(_bare_name(held.video), held.span), asked):
        raise UsageError(
            f"{source.path}: '{entry.video_id}' holds seconds {held.span} of {held.video}, and "
            f"line {entry.line} of the table asks for {entry.clip.span} of {entry.clip.video}. "
            "Redo it with `rayjobs extract TABLE --force`, where TABLE has the rows that changed."
        )


def _bare_name(video_id: str) -> str:
    """Without the folders that --recursive puts in front."""
    return unicodedata.normalize("NFC", video_id.rpartition("__")[2])

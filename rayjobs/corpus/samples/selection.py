"""Which samples a corpus has: whole results or clips of them, less those that fail a condition."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress
from pathlib import Path

from rayjobs.corpus.samples.sources import Item, RenumberedTrack, Source
from rayjobs.corpus.stats import COLUMNS
from rayjobs.corpus.where import Where
from rayjobs.dataset.clips import MAX_OVERRUN_S, NO_FRAME, NO_RATE, PAST_THE_END, Clip, FrameClip
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.origin import Origin
from rayjobs.dataset.provenance import MadeFrom, differences
from rayjobs.errors import FileError, UsageError
from rayjobs.inputs.captions import read_captions
from rayjobs.inputs.entries import Entry
from rayjobs.inputs.manifest import entries_of, read_rows
from rayjobs.inputs.matching import FOLDER_MARK, folded
from rayjobs.inputs.results import ResultNames
from rayjobs.inputs.tables.columns import Chosen
from rayjobs.video.timeline import Timeline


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
        ids = source.ids()
        skipped: dict[str, str] = {}
        if self.cuts:
            folder = self.clips.parent if self.clips else Path()
            names = ResultNames(set(ids), folder, partial(_origin, source), partial(_length_s, source))
            entries, skipped = self._entries(names, source.follows_tracks)
            items = _cut(source, entries, names, skipped)
            source.check_tracks(items)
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

    def _entries(self, names: ResultNames, with_tracks: bool) -> tuple[list[Entry], dict[str, str]]:
        """Each has its video's result in place of a path. With them, what is already left out."""
        if self.captions:
            return read_captions(self.captions, names)
        assert self.clips
        rows = read_rows(self.clips, names, self.columns, with_tracks=with_tracks)
        return entries_of(self.clips, rows, names, self.columns), {}


def _origin(source: Source, result: str) -> Origin | None:
    try:
        return source.origin_of(result)
    except BadResult:  # Reading it will tell.
        return None


def _length_s(source: Source, result: str) -> float | None:
    try:
        times, fps = source.times(result)
        return None if source.clip_of(result) else float(times[-1] + 1 / fps)
    except BadResult:
        return None


def _cut(source: Source, entries: list[Entry], names: ResultNames, skipped: dict[str, str]) -> list[Item]:
    by_result: Mapping[str, list[Entry]] = defaultdict(list)
    found = {}
    clip_of = cache(source.clip_of)
    for entry in entries:
        try:
            if entry.fault:
                skipped[entry.name] = entry.fault
            elif entry.clip and entry.path in names.ids and not clip_of(entry.path):
                by_result[str(entry.path)].append(entry)
            elif holder := _clip_that_holds(entry, names, clip_of):
                by_result[holder].append(entry)
            elif result := names.result_of(entry):
                if entry.span:  # It was extracted as a clip.
                    _require_same_clip(source, entry, result, clip_of(result))
                found[entry.video_id] = _whole(entry, result)
            else:
                skipped[f"{entry.video_id} (manifest line {entry.line})"] = names.why_missing(str(entry.path))
        except FileError as error:
            skipped[entry.name] = error.cause
    for result, clips in by_result.items():
        try:
            found |= {item.id: item for item in _clips_of(source, result, clips, skipped)}
        except BadResult as error:
            skipped |= {entry.name: error.cause for entry in clips}
    return [found[entry.video_id] for entry in entries if entry.video_id in found]


def _clip_that_holds(entry: Entry, names: ResultNames, clip_of: Callable[[str], Clip | None]) -> str | None:
    """The result that is itself a clip, and in which `rayjobs clips` found this one. Its id begins so."""
    clip = entry.clip
    result = entry.video_id.removesuffix(f"_{entry.span}")
    if not isinstance(clip, Clip) or entry.video_id in names.ids or result not in names.ids:
        return None
    held = clip_of(result)
    if held is None or _bare_name(held.video) != _bare_name(clip.video):
        return None
    is_within = held.start_s - 0.001 <= clip.start_s and clip.end_s <= held.end_s + 0.001  # Tables round.
    return result if is_within else None


def _clips_of(source: Source, result: str, entries: list[Entry], skipped: dict[str, str]) -> Iterator[Item]:
    times, fps = source.times(result)
    whole = Timeline(fps, 0, len(times), times)
    length_s = times[-1] + 1 / fps
    source_fps = source.source_fps(result) if any(type(one.clip) is FrameClip for one in entries) else None
    for entry in entries:
        assert entry.clip
        if isinstance(entry.clip, FrameClip) and not source_fps:
            skipped[entry.name] = NO_RATE
            continue
        clip = entry.clip.at_rate(source_fps)
        frames = range(*map(whole.frames_before, (clip.start_s, clip.end_s)))
        if clip.start_s >= length_s or clip.end_s > length_s + MAX_OVERRUN_S + 1e-9:
            skipped[entry.name] = PAST_THE_END
        elif not frames:
            skipped[entry.name] = NO_FRAME
        else:
            yield Item(entry.video_id, result, frames, clip, entry.text, entry.track)


def _whole(entry: Entry, result: str) -> Item:
    track = RenumberedTrack(entry.track) if entry.span and entry.track is not None else entry.track
    return Item(entry.video_id, result, text=entry.text, track=track)


def _require_same_clip(source: Source, entry: Entry, result: str, held: Clip | None) -> None:
    """Or its poses would be given another sentence's text."""
    if held is None:  # A file that holds just the clip is extracted whole. Nothing then tells its times.
        return
    clip = entry.clip
    if isinstance(clip, FrameClip):
        clip = clip.at_rate(source.source_fps(result))
    asked = MadeFrom(_bare_name(clip.video), clip.span) if clip else MadeFrom(None, entry.span)
    if differences(MadeFrom(_bare_name(held.video), held.span), asked):
        raise UsageError(
            f"{source.path}: '{entry.video_id}' holds seconds {held.span} of {held.video}, and line "
            f"{entry.line} of the table asks for {asked.span}{f' of {clip.video}' if clip else ''}. "
            "Redo it with `rayjobs extract TABLE --force`, where TABLE has the rows that changed."
        )


def _bare_name(video_id: str) -> str:
    """Without the folders that --recursive puts in front."""
    return folded(video_id.rpartition(FOLDER_MARK)[2].strip("_"))

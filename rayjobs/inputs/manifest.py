"""From what a user gave to the videos and clips that it means. `extract`, `map` and `Corpus` all come here.

Where an input has two readings, this stops and says what to type.
"""

import gc
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path

from rayjobs.archives.index import Indexer, index_here
from rayjobs.console import printable
from rayjobs.dataset.clips import MAX_OVERRUN_S, Clip
from rayjobs.errors import UsageError
from rayjobs.files import (
    SUFFIXES,
    is_archive_name,
    is_source_name,
    is_url,
    read_typed_text,
    refuse_url,
)
from rayjobs.inputs import lists
from rayjobs.inputs.entries import Entry, distinct
from rayjobs.inputs.lookup import Finder
from rayjobs.inputs.matching import Found, TwoCandidates, Videos, youtube_id
from rayjobs.inputs.tables import binary, records
from rayjobs.inputs.tables.columns import Chooser, Chosen, parse_columns, track_in
from rayjobs.inputs.tables.rows import Row, Rows, rows_of, skip_title
from rayjobs.inputs.tables.text import text_table
from rayjobs.inputs.walking import refuse_compressed_tar
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import exists, is_folder

MAX_FILE_BYTES = 256 * 2**20
URL_NOT_SUPPORTED = "URLs are not supported, and nothing is downloaded; name a local file"

# Up to here, asking for each spelling of each name is cheaper than listing a folder that may be huge.
_FEW_ROWS = 16
_MEASURED_VIDEOS = 8
_NUMBERS = re.compile(r"[0-9\s]+")
_OPENS_JSON = re.compile(r"(?:[\s\ufeff]+|(?:#|// |```).*)*+(.?.?)")


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Rows make no cycles, and looking through them for some takes a third of a large table's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collecting()
def read_manifest(
    path: Path,
    video_dirs: Sequence[Path] = (),
    lines: range | None = None,
    recursive: bool = False,
    *,
    columns: str | Chosen | None = None,
    image_folders: bool = False,
    keep_rows: bool = False,
    indexer: Indexer = index_here,
) -> list[Entry]:
    """Return the videos and clips of a list, a table, a folder, an archive or one file: each once, in order.

    Args:
        lines: Keep only these lines, which may leave nothing.
        recursive: Take subfolders too.
        keep_rows: Give each entry its row's cells.
        indexer: Lists the archives that no earlier run has.
    """
    for given in (path, *video_dirs):
        refuse_url(given)
        refuse_compressed_tar(given)
        refresh_from_root(given)
    for folder in video_dirs:
        if not (is_folder(folder) or (is_archive_name(folder.name) and exists(folder))):
            raise UsageError(f"--video-dir {folder}: not a folder")
    finder = Finder(path, video_dirs, recursive, image_folders, indexer)
    try:
        found = finder.videos_at(path)
        if found is None:
            rows = read_rows(path, finder, columns, keep_rows, lines)
            if len(rows.rows) > _FEW_ROWS:
                finder.list_folders()
            entries = entries_of(path, rows, finder, columns, keep_rows)
        else:
            numbered = (pair for pair in enumerate(found, 1) if lines is None or pair[0] in lines)
            entries = distinct(
                path, (_entry(Row(line, one.id), one, Rows([]), keep_rows) for line, one in numbered)
            )
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}") from None
    if entries or lines is not None:
        return entries
    if is_folder(path):
        hint = "" if recursive else " (subfolders are not searched without --recursive)"
        hint += "" if image_folders else "; --image-folders takes folders of frames"
        raise UsageError(f"{path}: no {' '.join(SUFFIXES)} files here{hint}")
    raise UsageError(f"{path}: {'holds' if is_archive_name(path.name) else 'names'} no videos")


def read_rows(
    path: Path,
    videos: Videos,
    columns: str | Chosen | None,
    keep_rows: bool = False,
    lines: range | None = None,
    *,
    with_tracks: bool = False,
) -> Rows:
    """The whole file is checked, whichever `lines` are kept, so that an array's tasks read it alike.

    Only `with_tracks` is a column of tracks looked for, so that those who follow nobody are not asked.
    """
    refuse_url(path)
    chooser = Chooser(
        lambda name: bool(_look_up(videos, name, or_folder=False)), parse_columns(columns), with_tracks
    )
    rows = _rows_of_file(path, chooser, keep_rows)
    if rows.may_be_frames:
        _refuse_frame_numbers(path, rows, videos)
    if lines is not None:
        rows.rows = [row for row in rows.rows if row.line in lines]
    return rows


def entries_of(
    path: Path, rows: Rows, videos: Videos, columns: str | Chosen | None, keep_rows: bool = False
) -> list[Entry]:
    """It empties `rows` as it goes, so that a large table is not in memory twice."""
    resolve = lru_cache(2**16)(lambda name, may_be_title: _resolve(path, videos, name, may_be_title))
    waiting = deque(rows.rows)
    rows.rows.clear()

    def entries() -> Iterator[Entry]:
        while waiting:
            row = waiting.popleft()
            try:
                found, label, is_there = resolve(
                    (videos.goes_by_ids and row.video_id) or row.name, row.may_be_title
                )
                cut_file = None if is_there else _cut_file(row, found, rows, videos)
            except TwoCandidates as error:
                raise UsageError(printable(f"{path}, line {row.line}: {error}")) from None
            if not found:
                skip_title(path, row.line, row.name)
            if label and not row.text:
                row = row._replace(text=label)
            if rows.has_cut_files and not is_there:  # Such a row's URL is only where its file came from.
                found = [Found(row.clip_id, None)]
            for one in found:
                yield _entry(row, one, rows, keep_rows, cut_file)

    return distinct(path, entries(), Chooser(bool, parse_columns(columns)).wants_whole_videos)


def _rows_of_file(path: Path, chooser: Chooser, keep_rows: bool) -> Rows:
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise UsageError(f"{path}: {suffix} files are not read; save it as .xlsx or as CSV")
    if suffix in (".parquet", ".pq"):
        table = records.unpacked(binary.parquet_table(path), chooser)
    elif suffix in (".xlsx", ".xlsm"):
        table = records.unpacked(binary.workbook_table(path, chooser), chooser)
    else:
        text = read_typed_text(path, MAX_FILE_BYTES)
        opening = _OPENS_JSON.match(text)[1]  # type: ignore[index]
        if opening.startswith(("[", "{") if suffix in (".json", ".jsonl", ".ndjson") else ('{"', "[{")):
            table = records.json_table(path, text, chooser)
        else:
            lines = text.split("\n")
            del text  # A large table must not be in memory twice.
            found = text_table(path, lines, chooser)
            if found is None:
                return lists.list_rows(path, lines, chooser)
            table = records.unpacked(found, chooser)
    return rows_of(table, chooser, keep_rows)


def _look_up(videos: Videos, name: str, or_folder: bool = True) -> list[Found]:
    if is_url(name):
        name = youtube_id(name) or ""
    return videos.look_up(name, or_folder) if name else []


def _resolve(path: Path, videos: Videos, name: str, may_be_title: bool) -> tuple[list[Found], str, bool]:
    """What a line or a cell names, the label after that, and whether it is there. Nothing for a title."""
    texts = lists.readings(name)
    for text in texts:
        if found := _look_up(videos, text):
            return found, "", True
    text = texts[-1]
    if is_url(text):
        video_id = youtube_id(text)
        return (
            [videos.missing(video_id) if video_id else Found("url", None, fault=URL_NOT_SUPPORTED)],
            "",
            False,
        )
    if not is_source_name(text):
        for first, label in lists.splits(text):
            if is_source_name(lists.readings(first)[-1]):
                found, _, is_there = _resolve(path, videos, first, False)
                return found, label, is_there
            # mmaction2 lists a folder of frames with their number and a label.
            if videos.has_image_folders and _NUMBERS.fullmatch(label) and (found := videos.look_up(first)):
                return found, " ".join(label.split()[1:]), True
        if may_be_title:
            return [], "", False
    return [videos.missing(text)], "", False


def _cut_file(row: Row, missing: list[Found], rows: Rows, videos: Videos) -> Found | None:
    """The file that holds just a row's clip, as the downloaders of WLASL and Kinetics name it."""
    if rows.has_cut_files:
        name = row.clip_id
    elif missing and row.start.isdecimal() and row.end.isdecimal():
        name = f"{missing[0].id}_{row.start:0>6}_{row.end:0>6}"
    else:
        return None
    return next(iter(_look_up(videos, name, or_folder=False)), None)


def _entry(row: Row, found: Found, rows: Rows, keep_rows: bool, cut_file: Found | None = None) -> Entry:
    video_id = lists.readings(row.video_id)[-1] if row.video_id else found.id
    fault = row.fault or found.fault
    clip = None
    if (row.start or row.end) and not fault:
        try:
            clip = rows.times.clip(video_id, row.start, row.end, row.fps)
        except ValueError as error:
            fault = str(error)
    track = track_in(row.track) if row.track else None
    if row.track and track is None:
        fault = fault or "its track is not a whole number"
    if not row.name:
        video_id = "no-video"
        clip = None
        fault = "the row names no video"
    if row.clip_id:
        video_id = row.clip_id[1:] if row.clip_id.startswith(("'-", "'=", "'+", "'@")) else row.clip_id
    elif clip:
        video_id = clip.default_id
    elif fault and not (found.fault and found.path):
        video_id = f"{video_id}_line-{row.line}"
    found = cut_file or found
    cells = row.cells if found.row is None or not keep_rows else {**found.row, **(row.cells or {})}
    text = row.text or found.text
    if cut_file:
        span = clip.span if clip else ""
        return Entry(video_id, found.path, row.line, None, text, fault, cells, cut_to=span, track=track)
    return Entry(video_id, found.path, row.line, clip, text, fault, cells, track=track)


def _refuse_frame_numbers(path: Path, rows: Rows, videos: Videos) -> None:
    """Raises if most clips of a few videos would lie past their ends as seconds, and not in a finer unit."""
    ends: dict[str, list[float]] = defaultdict(list)
    for row in rows.rows:
        if row.name in ends or len(ends) < 4 * _MEASURED_VIDEOS:
            try:
                clip = rows.times.clip("", row.start, row.end)
            except ValueError:
                continue
            ends[row.name] += [clip.end_s] if isinstance(clip, Clip) else []
    found = ((name, _look_up(videos, lists.readings(name)[-1], or_folder=False)) for name in ends if name)
    paths = dict(islice(((name, str(one[0].path)) for name, one in found if one), _MEASURED_VIDEOS))
    lengths = zip(paths, videos.lengths_s(list(paths.values())) if paths else (), strict=True)
    clips = [(name, end, length_s) for name, length_s in lengths if length_s for end in ends[name]]
    late = [(name, end, length_s) for name, end, length_s in clips if end - length_s - MAX_OVERRUN_S > 0]
    if 2 * len(late) > len(clips) and all(end <= 1000 * (length_s + 1) for _, end, length_s in late):
        name, end, length_s = late[0]
        raise UsageError(
            printable(
                f"{path}: its times look like frame numbers or ms: {name} lasts {length_s:.1f} s, "
                f"and a clip of it ends at {end:g}. Add --columns unit=frames, unit=ms or unit=seconds; "
                "or, if the files are already cut, --columns start=,end="
            )
        )

"""A row of figures for each result: what `stats` prints and `--where` tests."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

from rayjobs.corpus.flags import FLAG_COLUMNS, VideoRow
from rayjobs.dataset.clips import Clip
from rayjobs.dataset.quality import Quality
from rayjobs.inputs.lists import is_comment
from rayjobs.inputs.tables.times import TO_THE_END

COLUMNS: dict[str, type] = {
    "id": str,
    "frames": int,
    "seconds": float,
    "people": int,
    "tracks": int,
    **dict.fromkeys(("person", "hands", "left_hand", "right_hand", "face", "confidence"), float),
    **dict.fromkeys(FLAG_COLUMNS.values(), int),
}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_NO_BREAK_SPACE = "\u00a0"

Stats = dict[str, Any]


def stats_of(sample_id: str, everybody: Quality, chosen: Quality | None = None) -> Stats:
    """With a `chosen` person's summary, the shares and the confidence are theirs."""
    return stats_of_row(VideoRow.of(sample_id, everybody), chosen)


def stats_of_row(row: VideoRow, chosen: Quality | None = None) -> Stats:
    everybody = row.quality
    own = chosen or everybody
    frames = sum(everybody.people)
    seen = {
        "person": frames - own.people[0],
        "hands": own.frames_with_a_hand,
        **dict(zip(("face", "left_hand", "right_hand"), own.frames_with_part, strict=True)),
    }
    reasons = row.reasons
    return {
        "id": row.video_id,
        "frames": frames,
        "seconds": everybody.duration_s,
        "people": everybody.most_people,
        "tracks": everybody.most_people + everybody.extra_tracks,
        **{name: round(count / max(frames, 1), 4) for name, count in seen.items()},
        "confidence": own.confidence,
        **{column: int(reason in reasons) for reason, column in FLAG_COLUMNS.items()},
    }


def write_csv(
    rows: Sequence[Stats], clips: Mapping[str, Clip], tracks: Mapping[str, int], file: TextIO
) -> None:
    """With any `clips` or `tracks`, by id, each row has its own, so that the table can be read back."""

    def cells_of(row: Stats) -> Stats:
        cells = row | {"id": id_cell(row["id"])}
        if clip := clips.get(row["id"]):
            cells |= {"video": id_cell(clip.video), "start": clip.start_s, "end": clip.end_s}
        elif clips:
            cells |= {"video": cells["id"], "start": 0, "end": TO_THE_END}
        return cells | {"clip_id": cells["id"], "track": tracks.get(row["id"])}

    places = ("video", "start", "end") if clips else ()
    people = ("clip_id", "track") if tracks else ()
    write_table([*COLUMNS, *places, *people], map(cells_of, rows), file)


def write_table(columns: Sequence[str], rows: Iterable[Stats], file: TextIO) -> None:
    """Write CSV that the table reader takes back. The first column holds texts."""
    plain = csv.writer(file, lineterminator="\n")
    quoting = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    plain.writerow(columns)
    for row in rows:
        # Without quotes, a row that begins with # would be skipped as a comment.
        writer = quoting if is_comment(row[columns[0]]) else plain
        writer.writerow([row[column] for column in columns])


def id_cell(name: str) -> str:
    """An id as a cell that no spreadsheet runs as a formula."""
    # The table reader takes a leading ' off only if the id has no other.
    return _guarded(name, _NO_BREAK_SPACE if "'" in name else "'")


def text_cell(text: str) -> str:
    """Likewise a caption. The table reader would keep a ' as a part of it, but strips blanks."""
    return _guarded(text, _NO_BREAK_SPACE)


def _guarded(text: str, guard: str) -> str:
    cell = text.encode(errors="backslashreplace").decode()
    return guard + cell if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell

"""A row of figures for each result: what `stats` prints and `--where` tests."""

import csv
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from rayjobs.corpus.flags import FLAG_COLUMNS, VideoRow
from rayjobs.dataset.clips import Clip
from rayjobs.dataset.quality import Quality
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

Stats = dict[str, Any]


def stats_of(sample_id: str, everybody: Quality, chosen: Quality | None = None) -> Stats:
    """With a `chosen` person's summary, the shares and the confidence are theirs."""
    own = chosen or everybody
    frames = sum(everybody.people)
    seen = {
        "person": frames - own.people[0],
        "hands": own.frames_with_a_hand,
        **dict(zip(("face", "left_hand", "right_hand"), own.frames_with_part, strict=True)),
    }
    reasons = VideoRow.of(sample_id, everybody).reasons
    return {
        "id": sample_id,
        "frames": frames,
        "seconds": everybody.duration_s,
        "people": everybody.most_people,
        "tracks": everybody.most_people + everybody.extra_tracks,
        **{name: round(count / max(frames, 1), 4) for name, count in seen.items()},
        "confidence": own.confidence,
        **{column: int(reason in reasons) for reason, column in FLAG_COLUMNS.items()},
    }


def write_csv(rows: Sequence[Stats], clips: Mapping[str, Clip], file: TextIO) -> None:
    """With any `clips`, by id, each row also says where it lies, so that the table can be a manifest."""
    writer = csv.DictWriter(
        file, [*COLUMNS, *(("video", "start", "end") if clips else ())], lineterminator="\n"
    )
    writer.writeheader()
    for row in rows:
        cells = row | {"id": _as_cell(row["id"])}
        if clip := clips.get(row["id"]):
            cells |= {"video": _as_cell(clip.video), "start": clip.start_s, "end": clip.end_s}
        elif clips:
            cells |= {"video": cells["id"], "start": 0, "end": TO_THE_END}
        writer.writerow(cells)


def _as_cell(text: str) -> str:
    name = text.encode(errors="backslashreplace").decode()
    return "'" * name.lstrip(" ").startswith(_FORMULA_STARTS) + name

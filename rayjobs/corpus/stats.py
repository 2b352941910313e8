"""A row of figures for each result: what `stats` prints and `--where` tests."""

import csv
from collections.abc import Iterable
from typing import Any, TextIO

from rayjobs.corpus.flags import FLAG_COLUMNS, VideoRow
from rayjobs.dataset.quality import Quality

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


def stats_of(sample_id: str, quality: Quality) -> Stats:
    frames, reasons = sum(quality.people), VideoRow.of(sample_id, quality).reasons
    seen = {
        "person": frames - quality.people[0],
        "hands": quality.frames_with_a_hand,
        **dict(zip(("face", "left_hand", "right_hand"), quality.frames_with_part, strict=True)),
    }
    return {
        "id": sample_id,
        "frames": frames,
        "seconds": quality.duration_s,
        "people": quality.most_people,
        "tracks": quality.most_people + quality.extra_tracks,
        **{name: round(count / max(frames, 1), 4) for name, count in seen.items()},
        "confidence": quality.confidence,
        **{column: int(reason in reasons) for reason, column in FLAG_COLUMNS.items()},
    }


def write_csv(rows: Iterable[Stats], file: TextIO) -> None:
    writer = csv.DictWriter(file, list(COLUMNS), lineterminator="\n")
    writer.writeheader()
    for row in rows:
        name = row["id"].encode(errors="backslashreplace").decode()
        writer.writerow(row | {"id": "'" * name.lstrip(" ").startswith(_FORMULA_STARTS) + name})

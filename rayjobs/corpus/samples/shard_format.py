"""The columns of a Parquet shard, and writing one. A row is a sample, as Hugging Face `datasets` reads it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import parquet

from rayjobs.corpus.samples.shard_index import FRAME_COLUMNS, INDEX_KEY, FrameIndex, Index, column_checksum
from rayjobs.corpus.samples.sources import Preparation, Sample, points_of
from rayjobs.corpus.stats import COLUMNS
from rayjobs.people import PARTS
from rayjobs.storage.writing import atomic_writer

SHARD_VERSION = 2
"""Version 1 lacks `cuts`, `pixel_ratio` and the index."""
TRACKS_KEY = b"rayjobs_tracks"
"""In the footer, by id: the track of each row whose person a table named."""
ABOUT = {
    "text": str,
    "video": str,
    "start": float,
    "end": float,
    "fps": float,
    "width": int,
    "height": int,
    "pixel_ratio": float,
}
_TYPES = {str: pa.string(), float: pa.float64(), int: pa.int32()}
_PLAIN = {"id": str, **ABOUT, **COLUMNS}
SCHEMA = pa.schema(
    {
        **{name: _TYPES[kind] for name, kind in _PLAIN.items()},
        "pose": pa.list_(pa.list_(pa.list_(pa.float32()))),
        "times": pa.list_(pa.float64()),
        "cuts": pa.list_(pa.int32()),
    }
)

# Other programs decode a row group at once. Smaller ones make a shard slower to open.
_GROUP_BYTES = 2**23
_GROUP_ROWS = 4096  # pyarrow begins a new page after 20,000.
_OPTIONS = {
    # With these three, a row group's poses are one page that ends with their plain floats. So are its times.
    "compression": "none",
    "use_dictionary": False,
    "data_page_size": 2**30,
    "write_statistics": False,
    "write_page_checksum": True,
}


def described(preparation: Preparation) -> dict[str, Any]:
    """Return the options as a shard records them."""
    person = preparation.with_a_person().person
    return {"person": str(person), "parts": list(preparation.parts or PARTS), **asdict(preparation.cleaning)}


def write_shard(path: Path, rows: Iterable[Sample], preparation: Preparation) -> None:
    """Each row is a sample with its stats."""
    schema = _schema(preparation)
    pose = FrameIndex([], [])
    times = FrameIndex([], [])
    tracks: dict[str, int] = {}
    others = [schema.empty_table().drop_columns(FRAME_COLUMNS)]
    with atomic_writer(path) as file, parquet.ParquetWriter(file, schema, **_OPTIONS) as writer:
        for group in _groups(rows):
            table = _table(group, schema)
            writer.write_table(table)
            # The last columns are pose, times and cuts.
            times_end = file.tell() - _stored_bytes(table, "cuts")
            pose_end = times_end - _stored_bytes(table, "times")
            times.add([row["times"] for row in group], times_end)
            pose.add([row["pose"] for row in group], pose_end)
            others.append(table.drop_columns(FRAME_COLUMNS))
            tracks |= {row["id"]: row["track"] for row in group if "track" in row}
        whole = pa.concat_tables(others)
        index = Index(pose, times, {name: column_checksum(whole[name]) for name in whole.column_names})
        writer.add_key_value_metadata({INDEX_KEY: msgspec.json.encode(index)})
        if tracks:
            writer.add_key_value_metadata({TRACKS_KEY: json.dumps(tracks)})


def _stored_bytes(table: Any, name: str) -> int:
    """Return the size of a column in the file.

    A writer tells it only once it is closed. A reader could ask the footer, but if that is damaged, the
    question makes pyarrow abort the process.
    """
    footers: list[Any] = []
    parquet.write_table(table.select([name]), pa.MockOutputStream(), metadata_collector=footers, **_OPTIONS)
    return int(footers[0].row_group(0).column(0).total_compressed_size)


def _groups(rows: Iterable[Sample]) -> Iterator[list[Sample]]:
    group: list[Sample] = []
    size_bytes = 0
    for row in rows:
        if group and (size_bytes + row["pose"].nbytes > _GROUP_BYTES or len(group) == _GROUP_ROWS):
            yield group
            group = []
            size_bytes = 0
        group.append(row)
        size_bytes += row["pose"].nbytes
    if group:
        yield group


def _schema(preparation: Preparation) -> Any:
    features = {field.name: _feature(field.type) for field in SCHEMA}
    shape = [None, len(points_of(preparation.parts)), 3]
    features["pose"] = {"_type": "Array3D", "shape": shape, "dtype": "float32"}
    ours = {"version": SHARD_VERSION, **described(preparation)}
    return SCHEMA.with_metadata(
        {"huggingface": json.dumps({"info": {"features": features}}), "rayjobs": json.dumps(ours)}
    )


def _feature(kind: Any) -> dict[str, Any]:
    if pa.types.is_list(kind):
        return {"_type": "Sequence", "feature": _feature(kind.value_type)}
    return {"_type": "Value", "dtype": dtype_name(kind)}


def dtype_name(kind: Any) -> str:
    """Return the name that `datasets` has for an Arrow type other than a list."""
    return f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind)


def _table(rows: Sequence[Sample], schema: Any) -> Any:
    def lists(values: Any, length: int) -> Any:
        return pa.ListArray.from_arrays(np.arange(0, len(values) + 1, length, dtype=np.int32), values)

    def text(value: Any) -> Any:  # A file's name need not be valid UTF-8.
        return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value

    offsets = np.cumsum([0, *(len(row["times"]) for row in rows)], dtype=np.int32)
    pose = np.concatenate([row["pose"] for row in rows])
    times = np.concatenate([row["times"] for row in rows])
    columns = {name: [text(row[name]) for row in rows] for name in _PLAIN}
    columns["pose"] = pa.ListArray.from_arrays(
        offsets, lists(lists(pa.array(pose.ravel()), 3), pose.shape[1])
    )
    columns["times"] = pa.ListArray.from_arrays(offsets, pa.array(times))
    columns["cuts"] = [row["cuts"] for row in rows]
    return pa.table(columns, schema=schema)

"""Samples in Parquet, a row each, as Hugging Face `datasets` reads them."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet

from rayjobs.corpus.samples.cleaning import Cleaning
from rayjobs.corpus.samples.sources import Item, Preparation, Sample, points_of
from rayjobs.corpus.stats import COLUMNS, Stats
from rayjobs.dataset.clips import Clip
from rayjobs.dataset.formats.archive import BadResult, Unreadable
from rayjobs.errors import UsageError
from rayjobs.people import BODY, PARTS
from rayjobs.storage.writing import atomic_writer

SHARD_VERSION = 2
"""Version 1 lacks `cuts`."""
_GROUP_BYTES = 2**19  # A shuffled read decodes a whole row group for each sample.
_ABOUT = {
    "text": str,
    "video": str,
    "start": float,
    "end": float,
    "fps": float,
    "width": int,
    "height": int,
    "pixel_ratio": float,
}
_PLAIN = {"id": str, **_ABOUT, **COLUMNS}
_TYPES = {str: "string", float: "float64", int: "int32"}


def described(preparation: Preparation) -> dict[str, Any]:
    """As a shard records how its poses were made."""
    person = preparation.with_a_person().person
    return {"person": str(person), "parts": list(preparation.parts or PARTS), **asdict(preparation.cleaning)}


def write_shard(path: Path, rows: Iterable[Sample], preparation: Preparation) -> None:
    """Each row is a sample with its stats."""
    schema = _schema(preparation)
    options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with (
        atomic_writer(path) as file,
        parquet.ParquetWriter(file, schema, compression="none", **options) as writer,
    ):
        group, size_bytes = [], 0
        for row in rows:
            group.append(row)
            if (size_bytes := size_bytes + row["pose"].nbytes) >= _GROUP_BYTES:
                writer.write_table(_table(group, schema))
                group, size_bytes = [], 0
        if group:
            writer.write_table(_table(group, schema))


def _schema(preparation: Preparation) -> Any:
    features: dict[str, Any] = {
        name: {"_type": "Value", "dtype": _TYPES[kind]} for name, kind in _PLAIN.items()
    }
    fields = [(name, pa.type_for_alias(_TYPES[kind])) for name, kind in _PLAIN.items()]
    shape = [None, len(points_of(preparation.parts)), 3]
    features["pose"] = {"_type": "Array3D", "shape": shape, "dtype": "float32"}
    features["times"] = {"_type": "Sequence", "feature": {"_type": "Value", "dtype": "float64"}}
    fields += [("pose", pa.list_(pa.list_(pa.list_(pa.float32())))), ("times", pa.list_(pa.float64()))]
    features["cuts"] = {"_type": "Sequence", "feature": {"_type": "Value", "dtype": "int32"}}
    fields += [("cuts", pa.list_(pa.int32()))]
    ours = {"version": SHARD_VERSION, **described(preparation)}
    return pa.schema(
        fields, {"huggingface": json.dumps({"info": {"features": features}}), "rayjobs": json.dumps(ours)}
    )


def _table(rows: Sequence[Sample], schema: Any) -> Any:
    def lists(values: Any, length: int) -> Any:
        return pa.ListArray.from_arrays(np.arange(0, len(values) + 1, length, dtype=np.int32), values)

    def text(value: Any) -> Any:  # A file's name need not be valid UTF-8.
        return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value

    offsets = np.cumsum([0, *(len(row["times"]) for row in rows)], dtype=np.int32)
    pose, times = (np.concatenate([row[name] for row in rows]) for name in ("pose", "times"))
    columns = {name: [text(row[name]) for row in rows] for name in _PLAIN}
    columns["pose"] = pa.ListArray.from_arrays(
        offsets, lists(lists(pa.array(pose.ravel()), 3), pose.shape[1])
    )
    columns["times"] = pa.ListArray.from_arrays(offsets, pa.array(times))
    columns["cuts"] = [row["cuts"] for row in rows]
    return pa.table(columns, schema=schema)


class _Place(NamedTuple):
    shard: Path
    group: int
    row: int


class Shards:
    """They hold one person, who may already be cleaned. Only what is left to do is done."""

    def __init__(self, path: Path, files: Sequence[Path], asked: Preparation) -> None:
        self.path, self._files = path, files
        self._places: dict[str, _Place] = {}
        stored = options_of(files[0])
        for file in files:
            if options_of(file) != stored:
                raise UsageError(f"{file} and {files[0]} were exported with other options; open one export")
            sizes = (_footer(file).row_group(n).num_rows for n in range(_footer(file).num_row_groups))
            places = (_Place(file, group, row) for group, size in enumerate(sizes) for row in range(size))
            self._places.update(zip(_read(file, ("id",))["id"].to_pylist(), places, strict=True))
        held, wanted = points_of(stored["parts"]), described(asked)
        self._cleaning = replace(
            asked.cleaning, **{key: value for key, value in _UNDONE.items() if stored[key]}
        )
        differing = [key for key in _UNDONE if stored[key] and wanted[key] and stored[key] != wanted[key]]
        differing += ["person"] * (asked.person is not None and wanted["person"] != stored["person"])
        lacks_shoulders = self._cleaning.normalize and held[BODY] != points_of(["body"])
        differing += ["parts"] * bool(lacks_shoulders or not set(asked.parts or ()) <= set(stored["parts"]))
        if differing:
            how = ", ".join(f"{key}={stored[key]!r}" for key in differing)
            raise UsageError(f"{path}: exported with {how}, which can't be undone; export the dataset again")
        self._points = [*map(held.index, points_of(asked.parts))] if asked.parts else slice(None)
        self._point_count = len(held)
        self._has_filled_points = bool(stored["fill_gaps"])

    def ids(self) -> list[str]:
        return list(self._places)

    def clip_of(self, result: str) -> Clip | None:
        shard, group, row = self._places[result]
        table = _read(shard, ("video", "start", "end"), group)
        clip = Clip(*(table[name][row].as_py() for name in ("video", "start", "end")))
        return None if clip.video == result and not clip.start_s else clip

    def origin_of(self, result: str) -> None:
        return None

    def source_fps(self, result: str) -> None:
        return None

    def times(self, result: str) -> tuple[NDArray[np.float64], float]:
        shard, group, row = self._places[result]
        table = _read(shard, ("times", "fps"), group)
        return table["times"][row].values.to_numpy(), table["fps"][row].as_py()

    def stats(self, items: Sequence[Item]) -> Iterator[Stats | str]:
        if any(item.frames for item in items):
            raise UsageError(
                f"{self.path}: shards have figures only for whole rows; of clips, test `frames` or `id`"
            )
        rows = {row["id"]: row for file in self._files for row in _read(file, tuple(COLUMNS)).to_pylist()}
        return (rows[item.result] | {"id": item.id} for item in items)

    def sample(self, item: Item) -> Sample:
        shard, group, row = self._places[item.result]
        table = _read(shard, ("pose", "times", "cuts", *_ABOUT), group)
        frames = slice(item.frames.start, item.frames.stop) if item.frames else slice(None)
        pose = table["pose"][row].values.flatten().flatten().to_numpy().reshape(-1, self._point_count, 3)
        stored = {name: table[name][row].as_py() for name in _ABOUT if name in table.column_names}
        about = stored | {"pixel_ratio": stored.get("pixel_ratio", 1.0)}  # The first shards lack that column.
        xy, scores = pose[frames, :, :2], pose[frames, :, 2]
        first = frames.start or 0
        stored_cuts = table["cuts"][row].as_py() if "cuts" in table.column_names else []
        cuts = [cut - first for cut in stored_cuts if 0 < cut - first < len(xy)]
        pose = self._cleaning.apply(xy, scores, about["pixel_ratio"], self._has_filled_points, cuts)
        if item.clip:
            about |= {"text": item.text, "start": item.clip.start_s, "end": item.clip.end_s}
        return {
            "id": item.id,
            "pose": np.ascontiguousarray(pose[:, self._points]),
            "times": table["times"][row].values.to_numpy()[frames].copy(),
            "cuts": cuts,
            **about,
            "text": item.text or about["text"],
        }


_UNDONE = asdict(Cleaning())


def options_of(file: Path) -> dict[str, Any]:
    stored: dict[str, Any] = json.loads((_footer(file).metadata or {}).get(b"rayjobs", "{}"))
    if not stored:
        raise BadResult(file, "not a shard that `rayjobs export` wrote")
    if stored["version"] > SHARD_VERSION:
        raise Unreadable(file, "written by a newer rayjobs; upgrade to use it")
    return stored


@lru_cache(maxsize=256)
def _footer(file: Path) -> Any:
    """A shard's name changes with its contents."""
    try:
        return parquet.read_metadata(file)
    except (pa.ArrowException, OSError) as error:
        raise BadResult(file, f"not a Parquet file, or a damaged one ({error})") from None


@lru_cache(maxsize=2)
def _read(file: Path, columns: tuple[str, ...], group: int | None = None) -> Any:
    """No file stays open and no thread is used, so that a loader may fork."""
    try:
        with parquet.ParquetFile(
            file, metadata=_footer(file), pre_buffer=False, page_checksum_verification=True
        ) as reader:
            groups = range(reader.num_row_groups) if group is None else [group]
            return reader.read_row_groups(groups, list(columns), use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise BadResult(file, f"it can't be read ({error})") from None

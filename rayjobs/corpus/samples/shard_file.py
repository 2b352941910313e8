"""Reading the rows of one Parquet shard. No file stays open and no thread is used, so a loader may fork."""

import json
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from io import FileIO
from itertools import accumulate
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet

from rayjobs.corpus.samples.shard_format import ABOUT, SCHEMA, SHARD_VERSION, TRACKS_KEY
from rayjobs.corpus.samples.shard_index import (
    BLOCK_FRAMES,
    FRAME_COLUMNS,
    INDEX_KEY,
    Index,
    block_checksums,
    column_checksum,
)
from rayjobs.corpus.samples.sources import points_of
from rayjobs.corpus.stats import COLUMNS, Stats
from rayjobs.dataset.formats.archive import BadResult, Unreadable


def open_shard(path: Path) -> "Shard":
    index = (_footer(path).metadata or {}).get(INDEX_KEY)
    # If the Arrow schema has it too, it came along with a table that was read from another file.
    if not index or INDEX_KEY in (_schema(path).metadata or {}):
        return Shard(path)
    return IndexedShard(path, index)


class Shard:
    """Any shard, such as one of version 1 or one that pyarrow wrote anew. A row costs its whole row group."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.options = options_of(path)
        point_count = len(points_of(self.options["parts"]))
        self._frame_types = {"pose": np.dtype((np.float32, (point_count, 3))), "times": np.dtype(np.float64)}
        lacks_ratio = self.options["version"] == 1 and "pixel_ratio" not in _schema(path).names
        self._about_columns = tuple(name for name in ABOUT if not (lacks_ratio and name == "pixel_ratio"))
        footer = _footer(path)
        sizes = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
        self._first_rows = [0, *accumulate(sizes)]

    def ids(self) -> list[str]:
        return list(self._columns(("id",))["id"].to_pylist())

    def stats(self) -> list[Stats]:
        return list(self._columns(tuple(COLUMNS)).to_pylist())

    def about(self, row: int) -> dict[str, Any]:
        """Return the row's values in the columns of ABOUT."""
        about = {name: cell.as_py() for name, cell in self._cells(row, self._about_columns).items()}
        about.setdefault("pixel_ratio", 1.0)
        return about

    def cuts(self, row: int) -> NDArray[np.int32]:
        if self.options["version"] == 1:
            return np.empty(0, np.int32)
        return np.asarray(self._cells(row, ("cuts",))["cuts"].values.to_numpy())

    def length(self, row: int) -> int:
        """Whoever wrote the shard anew may have cut its frames, and left the figure as it was."""
        return len(self._cells(row, ("times",))["times"])

    def frames(self, row: int, names: tuple[str, ...], part: range | None = None) -> list[NDArray[Any]]:
        """Return a new array for each of these FRAME_COLUMNS, with that part of the row's frames or all."""
        arrays = []
        for name, cell in self._cells(row, names).items():
            with _reading(self.path):
                values = cell.values.flatten().flatten() if name == "pose" else cell.values
                array = values.to_numpy().reshape(len(cell), *self._frame_types[name].shape)
            arrays.append((array[part.start : part.stop] if part else array).copy())
        return arrays

    def _columns(self, names: tuple[str, ...]) -> Any:
        """Return a table of all rows."""
        return _read(self.path, names)

    def _cells(self, row: int, names: tuple[str, ...]) -> dict[str, Any]:
        """Return the row's Arrow values in these columns."""
        group = bisect_right(self._first_rows, row) - 1
        table = _read(self.path, names, group)
        return {name: table[name][row - self._first_rows[group]] for name in names}


class IndexedShard(Shard):
    """A shard as an export wrote it. Only the blocks of frames that are asked for are read.

    pyarrow can't read a part of a row, and decodes nested lists twenty times more slowly than they are
    copied. So the floats are copied from where the index says that they lie, and tested by its checksums.
    """

    def __init__(self, path: Path, encoded_index: bytes) -> None:
        super().__init__(path)
        with _reading(path):
            index = msgspec.json.decode(encoded_index, type=Index)
        row_counts = {len(index.pose.offsets), len(index.times.offsets), self._first_rows[-1]}
        if len(row_counts) > 1 or not _schema(path).equals(SCHEMA):
            raise BadResult(path, "its footer is damaged")
        by_name = {"pose": index.pose, "times": index.times}
        self._offsets = {name: np.array(one.offsets) for name, one in by_name.items()}
        self._block_checksums = {name: np.array(one.checksums) for name, one in by_name.items()}
        self._column_checksums = index.checksums
        # Reading these for each sample would take longer than its frames do.
        table = self._columns((*ABOUT, "cuts", "frames"))
        self._held = {name: table[name].combine_chunks() for name in table.column_names}
        self._lengths = table["frames"].to_numpy().astype(np.int64)
        block_counts = (self._lengths + BLOCK_FRAMES - 1) // BLOCK_FRAMES
        self._first_blocks = block_counts.cumsum() - block_counts

    def length(self, row: int) -> int:
        return int(self._lengths[row])

    def frames(self, row: int, names: tuple[str, ...], part: range | None = None) -> list[NDArray[Any]]:
        length = self.length(row)
        part = part or range(length)
        start = part.start - part.start % BLOCK_FRAMES
        blocks = range(start, min(math.ceil(part.stop / BLOCK_FRAMES) * BLOCK_FRAMES, length))
        with _reading(self.path), FileIO(self.path) as file:
            arrays = [self._copy(file, row, name, blocks) for name in names]
        if not self._are_sound(row, names, blocks, arrays):
            # A row of over 1 GiB may lie in several pages, with their headers in between.
            arrays = super().frames(row, names, blocks)
            if not self._are_sound(row, names, blocks, arrays):
                raise BadResult(self.path, f"row {row + 1} is damaged: it fails its checksums")
        if part == blocks:
            return arrays
        # A view would keep the whole blocks in memory.
        return [array[part.start - start : part.stop - start].copy() for array in arrays]

    def _copy(self, file: FileIO, row: int, name: str, frames: range) -> NDArray[Any]:
        """The array is empty if the file ends too soon."""
        frame_type = self._frame_types[name]
        array = np.empty(len(frames), frame_type)
        file.seek(int(self._offsets[name][row]) + frames.start * frame_type.itemsize)
        return array if file.readinto(array.data) == array.nbytes else array[:0]

    def _are_sound(
        self, row: int, names: tuple[str, ...], frames: range, arrays: Sequence[NDArray[Any]]
    ) -> bool:
        first = int(self._first_blocks[row]) + frames.start // BLOCK_FRAMES
        stop = first + math.ceil(len(frames) / BLOCK_FRAMES)
        return all(
            len(array) == len(frames)
            and block_checksums(array) == self._block_checksums[name][first:stop].tolist()
            for name, array in zip(names, arrays, strict=True)
        )

    def _columns(self, names: tuple[str, ...]) -> Any:
        table = super()._columns(names)
        for name in names:
            with _reading(self.path):
                checksum = column_checksum(table[name])
            if checksum != self._column_checksums.get(name):
                raise BadResult(self.path, f"its column '{name}' is damaged: it fails its checksum")
        return table

    def _cells(self, row: int, names: tuple[str, ...]) -> dict[str, Any]:
        if names[0] in FRAME_COLUMNS:
            return super()._cells(row, names)
        return {name: self._held[name][row] for name in names}


def options_of(file: Path) -> dict[str, Any]:
    """Return the shard's version, and how its poses were made."""
    footer = _footer(file)
    text = (footer.metadata or {}).get(b"rayjobs")
    if not text:
        raise BadResult(file, "not a shard that `rayjobs export` wrote")
    # A footer has no checksum, but pyarrow keeps a second copy of this text with the schema.
    if text != (_schema(file).metadata or {}).get(b"rayjobs"):
        raise BadResult(file, "its metadata is damaged")
    stored: dict[str, Any] = json.loads(text)
    if stored["version"] > SHARD_VERSION:
        raise Unreadable(file, "written by a newer rayjobs; upgrade to use it")
    return stored


def tracks_of(file: Path) -> dict[str, int]:
    """Return by id the track of each row whose person a table named, whatever the options say."""
    with _reading(file):
        return dict(json.loads((_footer(file).metadata or {}).get(TRACKS_KEY, "{}")))


def _schema(file: Path) -> Any:
    with _reading(file):
        return _footer(file).schema.to_arrow_schema()


@lru_cache(maxsize=256)
def _footer(file: Path) -> Any:
    """A shard's name changes with its contents."""
    try:
        return parquet.read_metadata(file)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise BadResult(file, f"not a Parquet file, or a damaged one ({error})") from None


@lru_cache(maxsize=3)  # A sample of a plain `Shard` takes three reads, and the next tends to share them.
def _read(file: Path, columns: tuple[str, ...], group: int | None = None) -> Any:
    """Decode these columns of one row group, or of all."""
    footer = _footer(file)
    options = {"pre_buffer": False, "page_checksum_verification": True}
    with _reading(file), parquet.ParquetFile(file, metadata=footer, **options) as reader:
        groups = range(reader.num_row_groups) if group is None else [group]
        table = reader.read_row_groups(groups, list(columns), use_threads=False)
    # pyarrow passes over a column that is not there.
    if lacking := [name for name in columns if name not in table.column_names]:
        raise BadResult(file, f"it has no column '{lacking[0]}'")
    if len(table) != (footer.num_rows if group is None else footer.row_group(group).num_rows):
        raise BadResult(file, "it does not have as many rows as it says")
    return table


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, msgspec.DecodeError) as error:
        raise BadResult(file, f"it can't be read ({error})") from None

"""The index that an export leaves in a shard's footer: where each row's frames lie, and checksums.

Parquet's own checksums cover whole pages, so they can't test a few frames of a long row. Nor do they cover
the pages' headers or the footer, where one changed byte can make other numbers of a sound page.
"""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

INDEX_KEY = b"rayjobs_index"
BLOCK_FRAMES = 64
FRAME_COLUMNS = ("pose", "times")


class FrameIndex(msgspec.Struct):
    offsets: list[int]
    """Where in the file each row's floats begin."""
    checksums: list[int]
    """Of the first row's blocks, then the second's, and so on."""

    def add(self, rows: list[NDArray[Any]], end: int) -> None:
        """Add a row group, whose floats lie one after the other and end at this offset."""
        offset = end - sum(frames.nbytes for frames in rows)
        for frames in rows:
            self.offsets.append(offset)
            self.checksums += block_checksums(frames)
            offset += frames.nbytes


class Index(msgspec.Struct):
    pose: FrameIndex
    times: FrameIndex
    checksums: dict[str, int]
    """Of each other column."""


def block_checksums(frames: NDArray[Any]) -> list[int]:
    frames = np.ascontiguousarray(frames)
    return [crc32(frames[start : start + BLOCK_FRAMES].data) for start in range(0, len(frames), BLOCK_FRAMES)]


def column_checksum(column: Any) -> int:
    """Return the CRC-32 of an Arrow column's values, which does not depend on how Arrow holds them."""
    if pa.types.is_string(column.type) or pa.types.is_list(column.type):
        return crc32(msgspec.msgpack.encode(column.to_pylist()))
    return crc32(column.to_numpy().tobytes())

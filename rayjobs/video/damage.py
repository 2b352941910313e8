"""Signs of damage in a file's layout.

FFmpeg takes a cut for the end and steps over a broken Matroska cluster, with only a log line to show for
it. Its log is one for the whole process, so the layouts are read here instead.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from rayjobs.files import CUT_SHORT

DAMAGED = "the video data is damaged"

_EBML_HEADER, _SEGMENT, _TRACKS, _CLUSTER = 0x1A45DFA3, 0x18538067, 0x1654AE6B, 0x1F43B675
_TRACK, _TRACK_NUMBER, _BLOCK_GROUP, _BLOCK, _SIMPLE_BLOCK, _CRC = 0xAE, 0xD7, 0xA0, 0xA1, 0xA3, 0xBF
_MATROSKA_PARTS = {
    *(_EBML_HEADER, _SEGMENT, _TRACKS, _CLUSTER, _BLOCK_GROUP, _SIMPLE_BLOCK, _CRC),
    *(0x114D9B74, 0x1549A966, 0x1C53BB6B),  # seek head, info, cues
    *(0x1941A469, 0x1043A770, 0x1254C367),  # attachments, chapters, tags
    *(0xE7, 0x5854, 0xA7, 0xAB, 0xEC),  # a cluster's time, silent tracks, position, previous size; padding
}
_MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_CHUNK_BYTES = 2**20
_MAX_FILE_BYTES = 2**43


def stated_bytes(file: BinaryIO) -> int | None:
    """How long an MP4, Matroska or AVI file says that it is. One that was written live does not say."""
    head = _read_at(file, 0, 12)
    if head[4:8] in _MP4_FIRST_BOXES:
        return _mp4_bytes(file)
    if head[:4] == b"RIFF" and head[8:] == b"AVI ":
        size = int.from_bytes(head[4:8], "little")
        return size + 8 if 0 < size < 2**32 - 1 else None
    if head[:4] == _EBML_HEADER.to_bytes(4):
        header_end = _element_at(file, 0)[2]
        name, _, end = _element_at(file, header_end or 0)
        return end if name == _SEGMENT else None
    return None


def ends_in_fragment_index(file: BinaryIO) -> bool:
    """A fragmented MP4 states no length, but its writer may add this index last of all."""
    size = file.seek(0, os.SEEK_END)
    tail = _read_at(file, max(0, size - 16), 16)
    start = size - int.from_bytes(tail[12:])
    return tail[4:8] == b"mfro" and start >= 0 and _read_at(file, start + 4, 4) == b"mfra"


def matroska_fault(file: BinaryIO) -> str | None:
    """Walk every block, or check its cluster's checksum where there is one. This reads the whole file."""
    file_end = file.seek(0, os.SEEK_END)
    position, stop = 0, min(stated_bytes(file) or file_end, file_end)
    tracks: set[int] = set()
    while position < stop:
        name, body, end = _element_at(file, position)
        if body > file_end:
            return CUT_SHORT
        if name not in _MATROSKA_PARTS or (end is None and name not in (_SEGMENT, _CLUSTER)):
            return DAMAGED
        position = body if end is None or name in (_SEGMENT, _CLUSTER) else end
        if end is None:
            continue
        if end > stop:
            return CUT_SHORT if end > file_end else DAMAGED
        if name == _TRACKS:
            tracks.update(_track_numbers(file, body, end))
        elif name == _CLUSTER and _read_at(file, body, 2) == bytes([_CRC, 0x84]):
            if int.from_bytes(file.read(4), "little") != _checksum(file, end - body - 6):
                return DAMAGED
            position = end
        elif name in (_SIMPLE_BLOCK, _BLOCK_GROUP):
            block = (body, end) if name == _SIMPLE_BLOCK else next(_parts(file, _BLOCK, body, end), None)
            if block is None or _number(_read_at(file, block[0], 9))[0] not in tracks:
                return DAMAGED
    return None


def _track_numbers(file: BinaryIO, start: int, stop: int) -> Iterator[int]:
    for track in _parts(file, _TRACK, start, stop):
        for body, end in _parts(file, _TRACK_NUMBER, *track):
            yield int.from_bytes(_read_at(file, body, min(end - body, 8)))


def _parts(file: BinaryIO, wanted: int, position: int, stop: int) -> Iterator[tuple[int, int]]:
    """Where the bodies of the elements of one kind start and end."""
    while position < stop:
        name, body, end = _element_at(file, position)
        position = stop if end is None else end
        if name == wanted:
            yield body, position


def _mp4_bytes(file: BinaryIO) -> int | None:
    """Where the index or the media ends, whichever is later. Phones put trailers of their own after that."""
    position, end, seen = 0, 0, set[bytes]()
    while len(head := _read_at(file, position, 16)) >= 8 and not {b"moov", b"mdat"} <= seen:
        size, name = struct.unpack_from(">I4s", head)
        if size == 1:
            size = int.from_bytes(head[8:])
        if size < 8 or name == b"moof":
            return None
        position += size
        seen.add(name)
        if name in (b"moov", b"mdat"):
            end = position
    return None if head[4:8] == b"moof" else end or None


def _element_at(file: BinaryIO, position: int) -> tuple[int, int, int | None]:
    """A Matroska element's id, where its body starts, and where it ends if it says."""
    head = _read_at(file, position, 18).ljust(18, b"\xff")
    id_length = _number(head)[1]
    size, size_length = _number(head[id_length:])
    body = position + id_length + size_length
    return int.from_bytes(head[:id_length]), body, None if size is None else body + size


def _number(data: bytes) -> tuple[int | None, int]:
    """A Matroska number's value and length. Leading zeros give the length, and all ones mean unknown."""
    length = 9 - int.from_bytes(data[:1]).bit_length()
    unknown = (1 << 7 * length) - 1
    value = int.from_bytes(data[:length]) & unknown
    return None if value == unknown else value, length


def _checksum(file: BinaryIO, length: int) -> int:
    checksum = 0
    for done in range(0, length, _CHUNK_BYTES):
        checksum = zlib.crc32(file.read(min(_CHUNK_BYTES, length - done)), checksum)
    return checksum


def _read_at(file: BinaryIO, position: int, length: int) -> bytes:
    if position > _MAX_FILE_BYTES:  # A broken size can point further than a file system lets one seek.
        return b""
    file.seek(position)
    return file.read(length)

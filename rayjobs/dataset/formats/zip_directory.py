"""Where a plain zip's members lie. With zipfile, a seventh fewer short samples are read a second."""

import struct
from typing import NamedTuple

from rayjobs.storage.reading import CheckedFile

_TAIL_BYTES = 2**13
_END = b"PK\x05\x06"
_END_FIELDS = struct.Struct("<12xLLH")  # the directory's size and offset, and the comment's length
LONGEST_TAIL_BYTES = _END_FIELDS.size + 2**16
_ENTRY = b"PK\x01\x02"
# Signature, flags, method, checksum, size, the lengths of name, extra and comment, and offset.
_ENTRY_FIELDS = struct.Struct("<4s4xHH4xL4xLHHH8xL")
_ELSEWHERE = 2**32 - 1  # The value is in a zip64 field.

Member = tuple[int, int, int]
"""Its header's offset, its size and its checksum."""


class Tail(NamedTuple):
    data: bytes
    end_at: int  # of the end record, in `data`; -1 without one

    @staticmethod
    def of(file: CheckedFile, length: int = _TAIL_BYTES) -> "Tail":
        data = file.read_at(max(0, file.size - length), length, read_ahead=False)
        return Tail(data, data.rfind(_END))

    @property
    def comment(self) -> bytes:
        return self.data[self.end_at + _END_FIELDS.size :] if self.end_at >= 0 else b""


def plain_members(file: CheckedFile) -> dict[str, Member] | None:
    """None for anything compressed, huge or damaged, which is zipfile's to read or refuse."""
    tail, end_at = Tail.of(file)
    if not 0 <= end_at <= len(tail) - _END_FIELDS.size:
        return None
    size, offset, _ = _END_FIELDS.unpack_from(tail, end_at)
    if size > end_at or offset + size != file.size - len(tail) + end_at:
        return None
    members, at = {}, end_at - size
    while at + _ENTRY_FIELDS.size <= end_at:
        mark, flags, method, crc, size, name, extra, comment, offset = _ENTRY_FIELDS.unpack_from(tail, at)
        if mark != _ENTRY or flags or method or _ELSEWHERE in (size, offset):
            return None
        at += _ENTRY_FIELDS.size
        members[tail[at : at + name].decode("latin-1")] = offset, size, crc
        at += name + extra + comment
    return members if at == end_at else None

"""The headers of the PES packets into which MPEG's program and transport streams cut a video."""

import re
from typing import NamedTuple

from rayjobs.storage.reading import CheckedFile

CLOCK_WRAP = 2**33

# A video's start code and the packet's length, then the rest of its header up to the times.
_HEADER = re.compile(
    rb"\x00\x00\x01[\xe0-\xef].."
    rb"(?:[\x80-\xbf](?P<flags>.)(?P<length>.)"  # MPEG-2
    rb"|\xff*(?:[\x40-\x7f].)?(?=[\x0f\x20-\x3f]))",  # MPEG-1
    re.DOTALL,
)
_TIME_BYTES = 5
_HEADER_WITHIN_BYTES = 512  # A transport stream has a header of its own before it.
_LOOK_BACK_BYTES = 2**14  # Packets are mostly of 2 KiB, and some of sound may lie between two.


class Header(NamedTuple):
    """Its times are as stored, and are those of the first picture that begins in the packet."""

    pts: int | None
    dts: int | None  # left out where it equals the pts
    following: bytes  # the first bytes of video


def header_at(file: CheckedFile, position: int) -> Header | None:
    match = _HEADER.search(file.read_at(position, _HEADER_WITHIN_BYTES, read_ahead=False))
    return _parse(match) if match else None


def header_between(file: CheckedFile, after: int, before: int) -> Header | None:
    """The last one between the packets at two positions."""
    start = max(after, before - _LOOK_BACK_BYTES)
    matches = list(_HEADER.finditer(file.read_at(start, before - start, read_ahead=False)))
    if start == after:
        del matches[:1]
    return _parse(matches[-1]) if matches else None


def _parse(match: re.Match[bytes]) -> Header:
    rest = match.string[match.end() :]
    # Both kinds say it in two bits: 2 for a pts, and 3 for a dts too.
    stated = match["flags"][0] >> 6 if match["flags"] else rest[0] >> 4
    pts = _time(rest) if stated >= 2 else None
    dts = _time(rest[_TIME_BYTES:]) if stated == 3 else None
    length = match["length"][0] if match["length"] else max(1, (stated - 1) * _TIME_BYTES)
    return Header(pts, dts, rest[length:])


def _time(field: bytes) -> int:
    """33 bits, in parts of 3, 15 and 15 with a marker bit after each."""
    bits = int.from_bytes(field[:_TIME_BYTES])
    return (bits >> 33 & 0x7) << 30 | (bits >> 17 & 0x7FFF) << 15 | (bits >> 1 & 0x7FFF)

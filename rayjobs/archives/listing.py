"""Reading through an archive once, to find where its videos lie and which texts go with them."""

import json
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rayjobs.errors import VideoError
from rayjobs.files import CUT_SHORT, decode_text, is_source_name, is_video_name, split_suffix
from rayjobs.storage.reading import CheckedFile, open_checked

MAX_INFLATED_BYTES = 4 * 2**30
COMPRESSED_TAR = (
    "a compressed tar can't be read in place, since each member would need all that comes before it. "
    "Decompress it to a .tar, as with gunzip; videos hardly grow by that"
)
ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, struct.error)

_MAX_TEXT_BYTES = 2**20
_TEXT_SUFFIXES = (".txt", ".json")
_COMPRESSION_MARKS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
# Signature, flags, method, checksum, stored size, size, and the lengths of the name and the extra field.
_ZIP_HEADER = struct.Struct("<4s2xHH4xLLLHH")
_ZIP_MEMBER = b"PK\x03\x04"
_ENCRYPTED, _SIZES_FOLLOW, _UTF_8 = 0x1, 0x8, 0x800
_BLOCK_BYTES = 2**16


class Member(NamedTuple):
    offset: int  # of its bytes
    size: int
    method: int = zipfile.ZIP_STORED
    stored_size: int = 0  # of a compressed one, as is the checksum
    checksum: int = 0
    fault: str = ""


class Sidecar(NamedTuple):
    """What the .txt and the .json beside a video say."""

    text: str = ""
    row: dict[str, Any] | None = None
    fault: str = ""


class Listing(NamedTuple):
    members: dict[str, Member]  # videos and images, by name
    sidecars: dict[str, Sidecar]  # by their video's name
    fault: str = ""  # why members may be missing


def list_archive(path: Path) -> Listing:
    members: dict[str, Member] = {}
    fault = ""
    with open_checked(path) as file:
        try:
            for name, member in _zip_members(file) if path.suffix.lower() == ".zip" else _tar_members(file):
                is_whole = member.offset + (member.stored_size or member.size) <= file.size
                members[safe_name(name)] = member if is_whole else member._replace(fault=CUT_SHORT)
        except VideoError as error:
            fault = error.cause
        # Hidden files, such as the `._` twins that macOS adds, don't count.
        members = {name: one for name, one in members.items() if "/." not in f"/{name}"}
        videos = {split_suffix(name)[0] for name in members if is_video_name(name)}
        sidecars = {name: _sidecar(file, members, name, videos) for name in members if is_video_name(name)}
    sources = {name: member for name, member in members.items() if is_source_name(name)}
    return Listing(sources, {name: one for name, one in sidecars.items() if one != Sidecar()}, fault)


def safe_name(name: str) -> str:
    """Without anything that could lead out of a folder."""
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", ".", ".."))


def blocks_of(file: CheckedFile, member: Member) -> Iterator[bytes]:
    """A compressed member's bytes. There are never more than its stated size."""
    info = zipfile.ZipInfo()
    info.compress_type = member.method
    info.compress_size = member.stored_size
    info.file_size = member.size
    info.CRC = member.checksum
    stored = file.view()
    stored.seek(member.offset)
    with zipfile.ZipExtFile(stored, "r", info) as inflated:
        while block := inflated.read(_BLOCK_BYTES):
            yield block


def _tar_members(file: CheckedFile) -> Iterator[tuple[str, Member]]:
    found: dict[str, Member] = {}
    end = 0
    last = None
    try:
        with tarfile.open(fileobj=file.view(), mode="r:", encoding="utf-8") as archive:
            for info in archive:
                last = info.name
                end = archive.offset
                if not info.isdir():
                    found[safe_name(info.name)] = member = _tar_member(info, found)
                    yield info.name, member
    except tarfile.TarError:
        if last is None and file.read_at(0, 8).startswith(_COMPRESSION_MARKS):
            raise VideoError(file.path, COMPRESSED_TAR) from None
    # tarfile takes a cut or a damaged header for the end, which is really a block of zeros.
    if file.read_at(end, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise _cut_after(file, last, "tar")


def _tar_member(info: tarfile.TarInfo, earlier: dict[str, Member]) -> Member:
    if info.islnk() and safe_name(info.linkname) in earlier:
        return earlier[safe_name(info.linkname)]
    if not info.isreg() or info.issparse():
        return Member(0, 0, fault="the archive holds only a link or a sparse file under this name")
    return Member(info.offset_data, info.size)


def _zip_members(file: CheckedFile) -> Iterator[tuple[str, Member]]:
    try:
        with zipfile.ZipFile(file.view()) as archive:
            infos = archive.infolist()
    except (*ZIP_DAMAGE, OSError):
        yield from _salvaged_members(file)
        return
    if any(info.volume for info in infos):
        raise VideoError(file.path, "the archive is split into parts; join them with `zip -s 0 IN --out OUT`")
    for info in (one for one in infos if not one.is_dir()):
        header = file.read_at(info.header_offset, _ZIP_HEADER.size, read_ahead=False)
        if len(header) < _ZIP_HEADER.size or not header.startswith(_ZIP_MEMBER):
            yield info.filename, Member(0, 0, fault="its place in the archive is damaged")
        else:
            offset = info.header_offset + _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(header)[-2:])
            yield info.filename, _zip_member(info, offset)


def _zip_member(info: zipfile.ZipInfo, offset: int) -> Member:
    fault = ""
    if info.flag_bits & _ENCRYPTED:
        fault = "it is encrypted"
    elif stat.S_ISLNK(info.external_attr >> 16):
        fault = "the archive holds only a link under this name"
    elif info.compress_type != zipfile.ZIP_STORED and info.file_size > MAX_INFLATED_BYTES:
        fault = f"it would inflate to over {MAX_INFLATED_BYTES // 2**30} GiB; unpack it, or zip it with -0"
    return Member(offset, info.file_size, info.compress_type, info.compress_size, info.CRC, fault)


def _salvaged_members(file: CheckedFile) -> Iterator[tuple[str, Member]]:
    """A cut zip has lost its directory, but each member has a header of its own."""
    position = 0
    name = None
    while (header := file.read_at(position, _ZIP_HEADER.size)).startswith(_ZIP_MEMBER):
        if len(header) < _ZIP_HEADER.size:
            break
        info = zipfile.ZipInfo()
        fields = _ZIP_HEADER.unpack(header)
        info.flag_bits, info.compress_type, info.CRC, info.compress_size, info.file_size = fields[1:6]
        raw_name = file.read_at(position + _ZIP_HEADER.size, fields[6])
        name = raw_name.decode("utf-8" if info.flag_bits & _UTF_8 else "cp437", "replace")
        offset = position + _ZIP_HEADER.size + fields[6] + fields[7]
        position = offset + info.compress_size
        if info.flag_bits & _SIZES_FOLLOW or info.compress_size == 2**32 - 1:
            position = _measure(file, info, offset)
        yield name, _zip_member(info, offset)
    raise _cut_after(file, name, "zip")


def _measure(file: CheckedFile, info: zipfile.ZipInfo, offset: int) -> int:
    """Find the sizes of a member whose header lacks them, and return where the next one begins."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    position = offset
    info.file_size = info.CRC = 0
    try:
        while info.compress_type == zipfile.ZIP_DEFLATED and info.file_size <= MAX_INFLATED_BYTES:
            block = file.read_at(position, _BLOCK_BYTES)
            data = inflater.decompress(block)
            position += len(block) - len(inflater.unused_data)
            info.file_size += len(data)
            info.CRC = zlib.crc32(data, info.CRC)
            if inflater.eof or not block:
                break
    except zlib.error:
        pass
    if not inflater.eof:
        info.compress_size = file.size  # so that it counts as cut
        return file.size
    info.compress_size = position - offset
    return position + max(0, file.read_at(position, 28).find(_ZIP_MEMBER))  # past the sizes that follow it


def _cut_after(file: CheckedFile, last: str | None, kind: str) -> VideoError:
    if last is None:
        return VideoError(file.path, f"not a {kind} file, or its start is damaged")
    return VideoError(file.path, f"the archive is cut short or damaged: any members after {last} are lost")


def _sidecar(file: CheckedFile, members: dict[str, Member], video: str, stems: set[str]) -> Sidecar:
    stem = split_suffix(video)[0]
    # To WebDataset, a.left.mp4 is the field "left.mp4" of the sample "a". But "lesson 1.2" is one name.
    key, field = split_suffix(stem)
    keys = [stem, key] if field[1:2].isalpha() and "/" not in field and key not in stems else [stem]
    texts = {}
    try:
        for suffix in _TEXT_SUFFIXES:
            name = next((key + suffix for key in keys if key + suffix in members), None)
            if name:
                texts[suffix] = _text_of(file, members[name])
        row = json.loads(texts.get(".json") or "null")
    except (*ZIP_DAMAGE, RecursionError) as error:
        cause = "not JSON" if isinstance(error, json.JSONDecodeError | RecursionError) else error
        return Sidecar(fault=f"its .txt or .json can't be read: {cause}")
    if not isinstance(row, dict | None):
        row = {"json": row}
    return Sidecar(texts.get(".txt", "").strip(), row)


def _text_of(file: CheckedFile, member: Member) -> str:
    if member.fault or member.size > _MAX_TEXT_BYTES:
        raise ValueError(member.fault or f"it is larger than {_MAX_TEXT_BYTES // 2**20} MiB")
    is_stored = member.method == zipfile.ZIP_STORED
    text = decode_text(
        file.read_at(member.offset, member.size) if is_stored else b"".join(blocks_of(file, member))
    )
    if text is None:
        raise ValueError("it is not UTF-8 text")
    return text

"""Which file a result was made from, in a form that still fits once that file is moved or copied."""

import hashlib
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rayjobs.archives.members import open_file
from rayjobs.files import images_in
from rayjobs.storage.reading import is_folder
from rayjobs.storage.records import convert
from rayjobs.storage.retries import retried

ORIGIN_KEY = "origin_1"
"""Names it in a result's note. Change it whenever the digest changes."""
_BLOCKS, _BLOCK_BYTES = 8, 2**17


@dataclass(frozen=True)
class Origin:
    path: str
    size_bytes: int
    modified_ns: int
    digest: str
    span: str = ""  # of a clip
    row: str | None = None  # a digest of the table's row, if a stage could read that

    @staticmethod
    @retried
    def of(path: str) -> "Origin":
        """A small file is read whole, and a large one in blocks from its first byte to its last."""
        with open_file(Path(path)) as file:
            size = file.size
            digest = hashlib.sha256()
            if stat.S_ISDIR(file.status.st_mode):  # Of frames: their names, and the first and the last.
                names = images_in(path)
                ends = [Origin.of(f"{path}/{name}").digest for name in names[:1] + names[-1:]]
                digest.update(ascii([names, ends]).encode())
            elif size <= _BLOCKS * _BLOCK_BYTES:
                digest.update(file.read_at(0, size))
            else:
                for number in range(_BLOCKS):
                    digest.update(file.read_at((size - _BLOCK_BYTES) * number // (_BLOCKS - 1), _BLOCK_BYTES))
        return Origin(path, size, file.status.st_mtime_ns, digest.hexdigest()[:32])

    @staticmethod
    def parse(fields: Any) -> "Origin | None":
        return convert(fields, Origin)

    def is_file(self, path: str, size_bytes: int, modified_ns: int) -> bool:
        if (path, size_bytes, modified_ns) == (self.path, self.size_bytes, self.modified_ns):
            return True
        return (size_bytes == self.size_bytes or is_folder(path)) and Origin.of(path).digest == self.digest

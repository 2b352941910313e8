"""Which file a result was made from, in a form that still fits once that file is moved or copied."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rayjobs.storage.reading import open_checked
from rayjobs.storage.records import fits
from rayjobs.storage.retries import retried

ORIGIN_KEY = "origin_1"
"""Names it in a result's note. Change it whenever the digest changes."""
SHAPE = {"path": str, "size_bytes": int, "modified_ns": int, "digest": str}
_BLOCKS, _BLOCK_BYTES = 8, 2**17


@dataclass(frozen=True)
class Origin:
    path: str
    size_bytes: int
    modified_ns: int
    digest: str

    @staticmethod
    @retried
    def of(path: str) -> "Origin":
        """A small file is read whole, and a large one in blocks from its first byte to its last."""
        with open_checked(Path(path)) as file:
            size, digest = file.status.st_size, hashlib.sha256()
            if size <= _BLOCKS * _BLOCK_BYTES:
                digest.update(file.read_at(0, size))
            else:
                for number in range(_BLOCKS):
                    digest.update(file.read_at((size - _BLOCK_BYTES) * number // (_BLOCKS - 1), _BLOCK_BYTES))
        return Origin(path, size, file.status.st_mtime_ns, digest.hexdigest()[:32])

    @staticmethod
    def parse(fields: Any) -> "Origin | None":
        return Origin(*(fields[name] for name in SHAPE)) if fits(fields, SHAPE) else None

    def is_file(self, path: str, size_bytes: int, modified_ns: int) -> bool:
        if (path, size_bytes, modified_ns) == (self.path, self.size_bytes, self.modified_ns):
            return True
        return size_bytes == self.size_bytes and Origin.of(path).digest == self.digest

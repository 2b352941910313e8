"""What a format must provide, for an export in shards."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from rayjobs.corpus.samples.sources import Item, Preparation
from rayjobs.dataset import layout
from rayjobs.storage.writing import remove, rename


@dataclass(frozen=True)
class ShardFormat(ABC):
    name: ClassVar[str]
    suffix: ClassVar[str]
    keeps_videos_together: ClassVar[bool] = False
    work: ClassVar[int] = 1
    """How many times as long as reading a sample it takes to write it."""

    preparation: Preparation

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """All that shapes a shard, as JSON's values. A shard with other settings is made again."""

    @abstractmethod
    def frame_bytes(self) -> int:
        """About what a frame takes in a shard."""

    @abstractmethod
    def write(self, dataset: Path, items: Sequence[Item], path: Path) -> dict[str, str]:
        """Write a shard, whole or not at all. Returns the problem of each sample that it had to leave out."""

    def size_bytes(self, dataset: Path, item: Item) -> int:
        return self.frame_bytes() * (len(item.frames) if item.frames else _frames(dataset, item.result))

    def shard_bytes(self, dataset: Path, items: Sequence[Item], asked: int) -> int:
        """The size at which a shard of these samples is full."""
        return asked

    def check(self, out: Path, was_begun: bool) -> None:  # noqa: B027 (optional)
        """Before anything is changed: raise UsageError if the format can't be written here."""

    def finish(self, out: Path, split: str) -> None:  # noqa: B027 (optional)
        """Once a split's shards are in place."""

    def publish(self, finished: Path, place: Path) -> None:
        rename(finished, place)

    def remove(self, place: Path) -> None:
        remove(place)


def _frames(dataset: Path, result: str) -> int:
    """About, and without a fault if the result is bad."""
    try:
        frames = (layout.read_marker(dataset, result) or {}).get("frames", "")
    except OSError:
        return 0
    return int(frames) if frames.isdecimal() else 0

"""`--to webdataset` and `--to folder`: each sample's poses with its pixels, in tar files or as files."""

import shutil
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rayjobs.corpus.samples.shard_format import described
from rayjobs.corpus.samples.sources import Item
from rayjobs.export.formats import FOLDER, WEBDATASET
from rayjobs.export.pixels.contents import MEMBERS, SAMPLE_VERSION, Contents
from rayjobs.export.pixels.sources import SampleMaker
from rayjobs.export.shard_formats.base import ShardFormat
from rayjobs.storage.reading import exists_now, names_in
from rayjobs.storage.writing import (
    atomic_writer,
    discard,
    make_folder,
    new_file,
    publish,
    remove,
    remove_if_empty,
    rename,
    sync,
    temporary_name,
)

_BYTES_PER_PIXEL = 0.02  # of H.264 at our quality, on the benchmark's footage
_POSE_BYTES = 12 * 133
# A shard is one actor's work, and a loader's worker reads whole shards. So a small export gets small ones.
_WANTED_SHARDS = 64
_LEAST_SHARD_BYTES = 16 * 10**6


@dataclass(frozen=True)
class _WithPixels(ShardFormat):
    keeps_videos_together = True  # so that each is decoded once
    work = 1000

    contents: Contents
    video_folder: Path | None = None  # where the sources lie, if they have moved

    def settings(self) -> dict[str, Any]:
        return described(self.preparation) | asdict(self.contents) | {"version": SAMPLE_VERSION}

    def frame_bytes(self) -> int:
        pixels = sum(width * height for width, height in self.contents.crops.values())
        return round(_POSE_BYTES + _BYTES_PER_PIXEL * pixels)

    def shard_bytes(self, dataset: Path, items: Sequence[Item], asked: int) -> int:
        total = sum(self.size_bytes(dataset, item) for item in items)
        return min(asked, max(total // _WANTED_SHARDS, _LEAST_SHARD_BYTES))

    def _files(
        self, dataset: Path, items: Sequence[Item], problems: dict[str, str]
    ) -> Iterator[tuple[str, Path]]:
        """Each member's name, and a file that lasts until the next is asked for."""
        maker = SampleMaker(dataset, self.preparation, self.contents, self.video_folder)
        for item, folder in maker.samples(items, problems):
            for member in sorted(names_in(folder)):
                yield f"{key_of(item.id)}.{member}", folder / member


class WebDataset(_WithPixels):
    name = WEBDATASET
    suffix = ".tar"

    def write(self, dataset: Path, items: Sequence[Item], path: Path) -> dict[str, str]:
        problems: dict[str, str] = {}
        with atomic_writer(path) as file, tarfile.open(fileobj=file, mode="w") as shard:
            for name, source in self._files(dataset, items, problems):
                header = tarfile.TarInfo(name)  # without a time or an owner, which would differ between runs
                header.size = source.stat().st_size
                with source.open("rb") as data:
                    shard.addfile(header, data)
        return problems


class Folder(_WithPixels):
    name = FOLDER
    suffix = ""

    def write(self, dataset: Path, items: Sequence[Item], path: Path) -> dict[str, str]:
        problems: dict[str, str] = {}
        folder = temporary_name(path)
        try:
            make_folder(folder)
            for name, source in self._files(dataset, items, problems):
                with source.open("rb") as data, new_file(folder / name) as copy:
                    shutil.copyfileobj(data, copy)
            sync(folder)
            remove(path)  # An earlier attempt may have got this far.
            publish(folder, path)
        finally:
            discard(folder)
        return problems

    def publish(self, finished: Path, place: Path) -> None:
        if exists_now(place):  # It holds files of the user's.
            for name in names_in(finished):
                rename(finished / name, place / name)
            sync(place)
            remove(finished)
        else:
            rename(finished, place)

    def remove(self, place: Path) -> None:
        """The user's files beside ours stay."""
        for name in names_in(place):
            if name.partition(".")[2] in MEMBERS:
                remove(place / name)
        remove_if_empty(place)


def key_of(sample_id: str) -> str:
    """WebDataset ends a key at its first dot, so dots are escaped as in a URL."""
    return sample_id.replace("%", "%25").replace(".", "%2E")

"""`--to parquet`: poses alone, with a card for Hugging Face `datasets`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rayjobs.corpus.samples.shard_format import SHARD_VERSION, described, write_shard
from rayjobs.corpus.samples.sources import Item, Results, Sample, points_of
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.loading import describe, read_checked
from rayjobs.errors import UsageError
from rayjobs.export.card import CARD, write_card
from rayjobs.export.formats import PARQUET
from rayjobs.export.shard_formats.base import ShardFormat
from rayjobs.storage.reading import exists


class Parquet(ShardFormat):
    name = PARQUET
    suffix = ".parquet"

    def settings(self) -> dict[str, Any]:
        return described(self.preparation) | {"version": SHARD_VERSION}

    def frame_bytes(self) -> int:
        return 12 * len(points_of(self.preparation.parts))

    def write(self, dataset: Path, items: Sequence[Item], path: Path) -> dict[str, str]:
        source = Results(dataset, self.preparation.with_a_person())
        problems: dict[str, str] = {}

        def rows() -> Iterator[Sample]:
            for item in items:
                try:
                    poses = source.poses(item) if item.frames else read_checked(dataset, item.result)
                    yield source.sample(item, poses) | source.stats_of(item, poses)
                except BadResult as error:
                    problems[item.id] = describe(error)

        write_shard(path, rows(), self.preparation)
        return problems

    def check(self, out: Path, was_begun: bool) -> None:
        if exists(out / CARD) and not was_begun:
            raise UsageError(f"{out}: holds a {CARD} of its own; give --out a new folder")

    def finish(self, out: Path, split: str) -> None:
        write_card(out, split)

"""Exporting samples as a few large Parquet shards, of which a rerun writes only the outdated ones."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import NamedTuple

from rayjobs.corpus.export_log import ExportLog
from rayjobs.corpus.samples.shards import described, write_shard
from rayjobs.corpus.samples.sources import Item, Preparation, Results, Sample, points_of
from rayjobs.corpus.spread import each_video, marker_stamp
from rayjobs.corpus.stats import stats_of
from rayjobs.dataset import layout
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.loading import describe, read_checked
from rayjobs.dataset.quality import measure
from rayjobs.errors import UsageError
from rayjobs.storage.reading import exists, exists_now, names_in
from rayjobs.storage.retries import retried
from rayjobs.storage.writing import discard_temporaries, make_folder, remove, write_text_atomically

_DONE = {"shard": str, "samples": [str]}
_SHARD_NAME = re.compile(r"train-([0-9]{5,})-[0-9a-f]{12}\.parquet")
_CARD = "README.md"
_CARD_MARK = "exported by rayjobs"


class Shard(NamedTuple):
    name: str
    items: list[Item]
    stamps: list[str]


@dataclass(frozen=True)
class ShardExport:
    dataset: Path  # both resolved
    out: Path
    preparation: Preparation
    shard_bytes: int

    @property
    def log(self) -> ExportLog:
        return ExportLog(self.dataset, self.out, layout.Target.PARQUET, {"main_person": False}, _DONE)

    def check(self) -> None:
        self.log.check()
        if exists(self.out / _CARD) and not self.log.was_begun():
            raise UsageError(f"{self.out}: holds a {_CARD} of its own; give --out a new folder")

    def plan(self, items: Sequence[Item]) -> tuple[list[str], list[Shard]]:
        """The shards that stay, and those to write. One goes if any of its samples is changed or unwanted."""
        options = json.dumps(described(self.preparation))
        changed = cache(partial(marker_stamp, self.dataset))
        due = {_digest(options, item, changed(item.result)): item for item in items}
        kept = []
        for line in self.log.done():
            if exists_now(self._folder / line["shard"]) and all(stamp in due for stamp in line["samples"]):
                kept.append(line["shard"])
                for stamp in line["samples"]:
                    del due[stamp]
        frame_bytes, groups, room = 12 * len(points_of(self.preparation.parts)), list[list[str]](), 0
        for stamp, item in due.items():
            if room <= 0:
                groups.append([])
                room = self.shard_bytes
            groups[-1].append(stamp)
            room -= frame_bytes * (len(item.frames) if item.frames else _frames(self.dataset, item.result))
        taken = {int(match[1]) for match in map(_SHARD_NAME.fullmatch, kept) if match}
        numbers = (number for number in count() if number not in taken)
        names = (f"train-{next(numbers):05d}-{_digest(*group)[:12]}.parquet" for group in groups)
        return kept, [
            Shard(name, [due[one] for one in group], group) for name, group in zip(names, groups, strict=True)
        ]

    def run(self, kept: Sequence[str], due: Sequence[Shard], *, on_ray: bool) -> Iterator[tuple[str, str]]:
        """Yields the id and the problem of each sample that is left out."""
        with closing(self.log.begin()) as log:
            make_folder(self._folder)
            discard_temporaries(self._folder)
            for name in set(filter(_SHARD_NAME.fullmatch, names_in(self._folder))).difference(kept):
                remove(self._folder / name)
            if not exists(card := self.out / _CARD) or _CARD_MARK in card.read_text(errors="replace"):
                write_text_atomically(card, self._card())
            folders = [self.dataset, self._folder]
            written = each_video(
                self._write, due, on_ray=on_ray, folders=folders, verb="wrote", noun="shards"
            )
            for shard, problems in written:
                yield from problems.items()
                pairs = zip(shard.items, shard.stamps, strict=True)
                if stamps := [stamp for item, stamp in pairs if item.id not in problems]:
                    log.append([{"shard": shard.name, "samples": stamps}])

    @property
    def _folder(self) -> Path:
        return self.out / layout.SHARD_FOLDER

    @retried
    def _write(self, shard: Shard) -> dict[str, str]:
        source, problems = Results(self.dataset, self.preparation), dict[str, str]()

        def rows() -> Iterator[Sample]:
            for item in shard.items:
                try:
                    poses = source.poses(item) if item.frames else read_checked(self.dataset, item.result)
                    yield source.sample(item, poses) | stats_of(item.id, measure(poses))
                except BadResult as error:
                    problems[item.id] = describe(error)

        write_shard(self._folder / shard.name, rows(), self.preparation)
        if len(problems) == len(shard.items):
            remove(self._folder / shard.name)
        return problems

    def _card(self) -> str:
        options = "\n".join(
            f"| {name} | `{json.dumps(value)}` |" for name, value in described(self.preparation).items()
        )
        unit = (
            "shoulder widths from the shoulders' midpoint"
            if self.preparation.cleaning.normalize
            else "pixels"
        )
        template = files(__package__).joinpath("page/card.md").read_text()
        return template.format(options=options, points=len(points_of(self.preparation.parts)), unit=unit)


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]


def _frames(dataset: Path, result: str) -> int:
    """About, and without a fault if the result is bad."""
    try:
        frames = (layout.read_marker(dataset, result) or {}).get("frames", "")
    except OSError:
        return 0
    return int(frames) if frames.isdecimal() else 0

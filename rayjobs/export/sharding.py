"""Exporting samples as a few large shards, of which a rerun writes only the outdated ones.

New shards wait in a hidden folder until all are whole, and only then take the place of the old.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from rayjobs.corpus.datasets import marker_stamp
from rayjobs.corpus.samples.sources import Item
from rayjobs.dataset import layout, splits
from rayjobs.dataset.origin import Origin
from rayjobs.dataset.provenance import Consent, MadeFrom
from rayjobs.engine.calls import CallFailed, call_for_each
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.export.log import ExportLog, Group, Written
from rayjobs.export.shard_formats.base import ShardFormat
from rayjobs.export.videos import ExportSummary
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import exists, exists_now, is_folder, names_in, real_path
from rayjobs.storage.retries import retried
from rayjobs.storage.writing import make_folder, remove, sync, write_text_atomically

_NO_TABLE = "the whole dataset"


class Shard(NamedTuple):
    name: str
    items: list[Item]
    stamps: list[str]  # a digest of each item, and of the state of its result


class Plan(NamedTuple):
    kept: list[str]
    due: list[Shard]
    settings: dict[str, str]


@dataclass(frozen=True)
class ShardExport:
    dataset: Path  # both resolved
    out: Path
    format: ShardFormat
    shard_bytes: int
    split: str = splits.DEFAULT
    table: Path | None = None  # of clips, or the captions
    consent: Consent = field(default_factory=Consent)

    def check(self) -> None:
        splits.check_name(self.split)
        log = self._read_log()
        log.check()
        self.format.check(self.out, was_begun=any(name.startswith(self.format.name) for name in log.groups))
        self._facts(log)

    def plan(self, items: Sequence[Item]) -> Plan:
        """A shard is written again if any of its samples is changed or unwanted."""
        return self._plan(self._read_log(), items)

    def run(
        self, items: Sequence[Item], summary: ExportSummary, *, on_ray: bool
    ) -> Iterator[tuple[str, str]]:
        """Make the split hold just these samples. Yields the id and the problem of each that is left out."""
        log = self._read_log()
        with log.writing():
            plan = self._plan(log, items)
            summary.kept = len(items) - sum(len(shard.items) for shard in plan.due)
            facts = self._facts(log)
            # The table is recorded last, since until then the folder holds the old one's samples.
            old_table = {key: log.group.facts.get(key) for key in ("table", "table_digest")}
            log.save(Group(log.group.files, facts | old_table))
            make_folder(self._waiting)
            shards = list(plan.kept)
            due = {shard.name: shard for shard in plan.due}
            written = call_for_each(
                self._write, due, self._waiting, on_ray=on_ray, verb="wrote", noun="shards"
            )
            for name, problems in written:
                if isinstance(problems, CallFailed):  # The old shards stay.
                    raise RayjobsError(f"{self.out}: the shard {name} was not written: {problems.cause}")
                shard = due[name]
                summary.problems |= problems
                yield from problems.items()
                pairs = zip(shard.items, shard.stamps, strict=True)
                if stamps := tuple(stamp for item, stamp in pairs if item.id not in problems):
                    summary.written += len(stamps)
                    log.add(shard.name, Written(MadeFrom(_digest(*stamps), None, plan.settings), stamps))
                    shards.append(shard.name)
            if shards:  # If every sample has failed, the old ones are better than none.
                log.save(Group(log.group.files, facts))
                self._replace_shards(shards)
                log.save(Group({name: log.group.files[name] for name in shards}, facts))
            remove(self._waiting)

    @property
    def _folder(self) -> Path:
        return self.out / layout.SHARD_FOLDER

    @property
    def _waiting(self) -> Path:
        return self.out / f"{layout.EXPORT_LOG}-shards-{self.split}"

    def _read_log(self) -> ExportLog:
        return ExportLog(self.dataset, self.out, f"{self.format.name}/{self.split}")

    def _facts(self, log: ExportLog) -> dict[str, str | None]:
        """Refuses to replace another table's samples. One that was edited, or moved, is the same table."""
        table = str(real_path(self.table)) if self.table else _NO_TABLE
        is_file = self.table and exists(self.table) and not is_folder(self.table)
        digest = Origin.of(table).digest if is_file else None
        known = log.group.facts
        is_same = known.get("table") in (None, table) or (digest and digest == known.get("table_digest"))
        if not (is_same or self.consent.force):
            raise UsageError(
                f"{self.out}: its split '{self.split}' was made from {known['table']}, not from {table}.\n"
                "Add --split NAME to keep both, or --force to replace it."
            )
        return {
            **log.person_facts(self.format.preparation.person, self.consent),
            "table": table,
            "table_digest": digest,
        }

    def _plan(self, log: ExportLog, items: Sequence[Item]) -> Plan:
        settings = {name: json.dumps(value) for name, value in self.format.settings().items()}
        settings["edition"] = self._facts(log)["edition"] or ""
        changed = cache(partial(marker_stamp, self.dataset))
        due = {_digest(item, changed(item.result)): item for item in items}
        shard_bytes = self.format.shard_bytes(self.dataset, items, self.shard_bytes)
        kept = []
        for name, written in log.group.files.items():
            still_wanted = [stamp for stamp in written.samples if stamp in due]
            is_there = exists_now(self._folder / name) or exists_now(self._waiting / name)
            if is_there and written.is_done(MadeFrom(_digest(*still_wanted), None, settings)):
                kept.append(name)
                for stamp in still_wanted:
                    del due[stamp]
        taken = set(map(splits.number_of, kept))
        numbers = (number for number in count() if number not in taken)
        shards = []
        for stamps in self._fill_shards(due, shard_bytes):
            name = splits.shard_name(
                self.split, next(numbers), _digest(settings, *stamps), self.format.suffix
            )
            shards.append(Shard(name, [due[stamp] for stamp in stamps], stamps))
        return Plan(kept, shards, settings)

    def _fill_shards(self, items: dict[str, Item], shard_bytes: int) -> list[list[str]]:
        together: dict[str, list[str]] = {}
        for stamp, item in items.items():
            together.setdefault(item.result if self.format.keeps_videos_together else stamp, []).append(stamp)
        groups: list[list[str]] = []
        room = 0
        for stamps in together.values():
            if room <= 0:
                groups.append([])
                room = shard_bytes
            groups[-1] += stamps
            room -= sum(self.format.size_bytes(self.dataset, items[stamp]) for stamp in stamps)
        return groups

    @retried
    def _write(self, shard: Shard) -> dict[str, str]:
        refresh_from_root(self.dataset)
        return self.format.write(self.dataset, shard.items, self._waiting / shard.name)

    def _replace_shards(self, shards: list[str]) -> None:
        """Meanwhile a file that is no shard lies among them, so that no program reads old and new mixed."""
        make_folder(self._folder)
        new = [name for name in shards if exists_now(self._waiting / name)]
        old = [
            name
            for name in names_in(self._folder)
            if splits.is_ours(name, self.split, self.format.suffix) and name not in shards
        ]
        flag = self._folder / splits.unfinished_name(self.split, self.format.suffix)
        if new or old:
            write_text_atomically(flag, "An export was interrupted. Run it again.\n")
        for name in new:
            self.format.publish(self._waiting / name, self._folder / name)
        for name in old:
            self.format.remove(self._folder / name)
        sync(self._folder)
        self.format.finish(self.out, self.split)
        remove(flag)


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]

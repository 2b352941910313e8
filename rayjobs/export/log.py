"""What an export's folder holds: each file that we wrote there, and what that was made from."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from rayjobs import fingerprints
from rayjobs.console import say
from rayjobs.dataset import layout, settings, splits
from rayjobs.dataset.provenance import Consent, MadeFrom, differences
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.export.formats import PARQUET
from rayjobs.storage.leases import Leases
from rayjobs.storage.records import LineWriter, Record, convert, read_lines
from rayjobs.storage.retries import retry
from rayjobs.storage.writing import discard_temporaries, write_text_atomically

_VERSION = 2
_CLAIM = "export"


class _Head(msgspec.Struct):
    version: Literal[2]
    dataset: str
    groups: dict[str, dict[str, str | None]]


class _File(msgspec.Struct):
    group: str
    name: str
    settings: dict[str, str]
    source: str | None = None
    samples: tuple[str, ...] = ()


class _Version1Head(msgspec.Struct):
    dataset: str
    to: str
    main_person: bool
    person: object = None
    look: object = None


class _Version1Video(msgspec.Struct):
    video: str
    stamp: int | None = None


class _Version1Shard(msgspec.Struct):
    shard: str


_LINES = (_File, _Head, _Version1Head, _Version1Video, _Version1Shard)


class Written(NamedTuple):
    """One file or folder."""

    made_from: MadeFrom | None  # None while it is being replaced, when it may be the old or the new
    samples: tuple[str, ...] = ()  # in a shard, as digests

    def is_done(self, asked: MadeFrom) -> bool:
        return self.made_from is not None and not differences(self.made_from, asked)


@dataclass
class Group:
    """The files that one export replaces: those of a format, or of a split."""

    files: dict[str, Written] = field(default_factory=dict)
    facts: dict[str, str | None] = field(default_factory=dict)  # of the whole, such as its table
    is_from_version_1: bool = False  # which forgot files when the options changed


class ExportLog:
    """`.rayjobs-export` has a JSON line for the folder, then one for each file. Of two, the later counts."""

    def __init__(self, dataset: Path, out: Path, group: str) -> None:
        self._dataset = dataset
        self._out = out
        self._path = out / layout.EXPORT_LOG
        self._group_name = group
        self._leases: Leases | None = None
        self._lines: LineWriter | None = None
        self._read()

    @property
    def group(self) -> Group:
        return self.groups.get(self._group_name) or Group()

    @property
    def was_begun(self) -> bool:
        return bool(self.groups)

    def check(self) -> None:
        """Refuse a folder in which the export could overwrite other results."""
        if self._out == self._dataset:
            raise UsageError(f"{self._out}: --out must be a new folder, not the dataset itself")
        layout.check_output_folder(self._out)
        if self._logged_dataset not in (None, str(self._dataset)):
            raise UsageError(
                f"{self._out}: holds an export of {self._logged_dataset}; give --out a new folder"
            )
        if self._group_name not in self.groups:
            has_settings = layout.is_mapped(self._out) or settings.recorded(self._out)
            if has_settings or any(layout.completed_ids(self._out)):
                raise UsageError(f"{self._out}: already holds other results; give --out a new folder")

    def person_facts(self, person: object, consent: Consent) -> dict[str, str | None]:
        """What to record of `--person FILE.py:FUNCTION`. A new "edition" makes its results outdated."""
        code = fingerprints.of_code(person) if isinstance(person, str) and ":" in person else None
        known = self.group.facts
        edition = known.get("edition") or ""
        recorded = MadeFrom(settings={"code": known.get("code")})
        if known.get("person") == str(person) and differences(recorded, MadeFrom(settings={"code": code})):
            if not (consent.force or consent.keep_results):
                raise UsageError(
                    f"{self._out} was made with --person {person}, whose code has changed since.\n"
                    "Add --force to redo it, or --keep-results if the change makes no difference to it."
                )
            edition = edition if consent.keep_results else str(code)
        return {"person": str(person), "code": code, "edition": edition}

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Wait until no other export is at work in the folder, and read what that one left."""
        retry(lambda: self._out.mkdir(parents=True, exist_ok=True))
        waiting = partial(say, f"Waiting for another export or render in {self._out}")
        with Leases(self._out / layout.EXPORT_CLAIMS) as leases, leases.holding(_CLAIM, waiting):
            self._leases = leases
            self._read()
            self.check()
            discard_temporaries(self._out)
            with closing(LineWriter(self._path)) as self._lines:
                yield
            leases.sweep()

    def require_claim(self) -> None:
        """Before anything is removed or replaced for good."""
        if not (self._leases and self._leases.holds(_CLAIM)):
            raise RayjobsError(f"{self._out}: another export took the folder over; run this one again")

    def save(self, group: Group) -> None:
        """Write the whole log anew, with this as our group."""
        assert self._lines
        self.require_claim()
        self._lines.close()
        self.groups[self._group_name] = group
        facts = {name: one.facts for name, one in self.groups.items()}
        lines = [{"version": _VERSION, "dataset": str(self._dataset), "groups": facts}]
        for group_name, one in self.groups.items():
            lines += [_entry(group_name, name, written) for name, written in one.files.items()]
        write_text_atomically(self._path, "".join(f"{json.dumps(line)}\n" for line in lines))

    def add(self, name: str, written: Written) -> None:
        assert self._lines
        self.group.files[name] = written
        self._lines.append([_entry(self._group_name, name, written)])

    def _read(self) -> None:
        head, *lines = list(read_lines(self._path, _parse_line, newest=_VERSION)) or [None]
        self._logged_dataset = head.dataset if isinstance(head, _Head | _Version1Head) else None
        self.groups: dict[str, Group] = {}
        if isinstance(head, _Version1Head):
            self.groups = _from_version_1(head, [one for one in lines if isinstance(one, _Version1Video)])
        elif isinstance(head, _Head):
            self.groups = {name: Group(facts=facts) for name, facts in head.groups.items()}
            for line in lines:
                if isinstance(line, _File) and line.group in self.groups:
                    made_from = MadeFrom(line.source, None, line.settings) if line.source else None
                    self.groups[line.group].files[line.name] = Written(made_from, line.samples)


def _parse_line(fields: object) -> object:
    return next(filter(None, (convert(fields, kind) for kind in _LINES)), None)


def _entry(group: str, name: str, written: Written) -> Record:
    made_from = written.made_from or MadeFrom()
    entry = {"group": group, "name": name, "source": made_from.source, "settings": dict(made_from.settings)}
    return {**entry, "samples": written.samples} if written.samples else entry


def _from_version_1(head: _Version1Head, videos: list[_Version1Video]) -> dict[str, Group]:
    """Its files of single videos are adopted. Its shards, and what --main-person chose, are made again."""
    if head.to == PARQUET:
        return {f"{PARQUET}/{splits.DEFAULT}": Group()}
    given = {"person": head.person, "look": head.look}
    options = {name: str(value) for name, value in given.items() if value is not None}
    files = {
        one.video: Written(None if head.main_person else MadeFrom(str(one.stamp), None, options))
        for one in videos
    }
    return {head.to: Group(files, is_from_version_1=True)}

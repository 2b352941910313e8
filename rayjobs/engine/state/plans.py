"""What runs were asked for: each manifest's ids, which of them were missing, and an unfinished --force."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rayjobs.dataset.layout import state_folder
from rayjobs.storage.reading import exists_now, modified_ns, names_in
from rayjobs.storage.records import VERSION, Count, read_record, write_record
from rayjobs.storage.writing import remove


@dataclass
class _Videos:
    videos: list[str]


@dataclass
class _Forced:
    version: int
    results: dict[str, int] | None = None  # The first release kept neither, only the file's time.
    failures: dict[str, int] | None = None


class Outdated(NamedTuple):
    """The file times, by id, of what is to be done again. A file with any other time has been."""

    results: dict[str, int]
    failures: dict[str, int]


@dataclass
class Missing:
    order: Count  # as in the journals
    causes: dict[str, list[str]]


class Plan:
    """A list of ids, stored under its hash: running a manifest again adds nothing."""

    def __init__(self, dataset: Path, video_ids: Sequence[str]) -> None:
        text = json.dumps({"version": VERSION, "videos": video_ids})
        self.name = hashlib.sha256(text.encode()).hexdigest()[:24]
        path = _folder(dataset) / f"{self.name}.json"
        self._forced, self._missing = path.with_suffix(".forced"), path.with_suffix(".missing")
        stored = read_record(path, _Videos, "it is written anew")
        if stored is None or stored.videos != video_ids:
            write_record(path, {"videos": video_ids})

    def record_missing(self, order: int, causes: Mapping[str, list[str]]) -> None:
        """In place of the last run's, so that a manifest whose videos are yet to come costs room once."""
        write_record(self._missing, {"order": order, "causes": causes}) if causes else remove(self._missing)

    def is_being_forced(self) -> bool:
        return exists_now(self._forced)

    def begin_forcing(self, present: Callable[[], Outdated]) -> Outdated:
        """It stands until `end_forcing`, so that an interrupted --force resumes instead of starting over."""
        stored = read_record(self._forced, _Forced, "--force starts over")
        if stored and stored.results is not None:
            return Outdated(stored.results, stored.failures or {})
        outdated = present()
        if stored and (began_ns := modified_ns(self._forced)):
            outdated = Outdated(*({key: ns for key, ns in one.items() if ns <= began_ns} for one in outdated))
        write_record(self._forced, outdated._asdict())
        return outdated

    def end_forcing(self) -> None:
        remove(self._forced)


def read_plans(dataset: Path) -> tuple[dict[str, set[str]], list[Missing]]:
    """Each plan's ids by its name, and what the last run of each did not find."""
    plans = {}
    missing = []
    instead = "it is left out until its manifest is run again"
    for path in (_folder(dataset) / name for name in names_in(_folder(dataset))):
        if path.suffix == ".json" and (plan := read_record(path, _Videos, instead)):
            plans[path.stem] = set(plan.videos)
        elif path.suffix == ".missing" and (record := read_record(path, Missing, instead)):
            missing.append(record)
    return plans, missing


def _folder(dataset: Path) -> Path:
    return state_folder(dataset) / "plans"

"""`.rayjobs/map.json`: the classes and settings that made a map's results. Each result names one of them."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import msgspec

from rayjobs.dataset.layout import MAP_RECORD, state_folder
from rayjobs.dataset.origin import Origin
from rayjobs.dataset.provenance import MadeFrom, differences
from rayjobs.redaction import digest_of
from rayjobs.storage.reading import exists
from rayjobs.storage.records import read_record, write_record

_VERSION = 2
_VERSION_1_ID = ""
"""That version had one recipe, which its results do not name."""


class _StoredRecipe(msgspec.Struct, rename={"class_name": "class"}):
    class_name: str
    settings: dict[str, str]
    code: str | None = None


class _Version1(_StoredRecipe, tag_field="version", tag=1):
    """Its settings are the values themselves."""


class _Version2(msgspec.Struct, tag_field="version", tag=2):
    current: str
    recipes: dict[str, _StoredRecipe]


@dataclass(frozen=True)
class SourceRecord(Origin):
    """What one result of a map was made from."""

    recipe: str = _VERSION_1_ID


@dataclass(frozen=True)
class Recipe:
    class_name: str
    code: str | None  # a digest, if it is known
    settings: Mapping[str, str]  # a digest of each value, since everyone can read the file
    version_1_settings: Mapping[str, str] | None = None
    """Of a run: its digests as version 1 would give them, to which an object was only its type."""

    @property
    def new_id(self) -> str:
        return hashlib.sha256(json.dumps(self.stored(), sort_keys=True).encode()).hexdigest()[:16]

    def stored(self) -> dict[str, object]:
        return {"class": self.class_name, "code": self.code, "settings": dict(self.settings)}

    def differences(self, asked: "Recipe") -> list[str]:
        """In words that give no value away."""
        if self.code is None and self.settings == asked.version_1_settings:
            asked = replace(asked, settings=self.settings)
        found = {one.name: one for one in differences(self._made_from(), asked._made_from())}
        if "class" in found:
            return [f"the class was {self.class_name}, not {asked.class_name}"]
        return [
            f"the code of {self.class_name} has changed" if name == "code" else f"{name} differs"
            for name in found
        ]

    def _made_from(self) -> MadeFrom:
        settings = {f"--set {name}": digest for name, digest in self.settings.items()}
        return MadeFrom(settings={"class": self.class_name, "code": self.code, **settings})


@dataclass
class Recipes:
    """There are several only from a --force with changes until all results are redone."""

    by_id: dict[str, Recipe] = field(default_factory=dict)
    current_id: str | None = None
    has_plain_values: bool = False  # as version 1 stored them

    @staticmethod
    def read(folder: Path) -> "Recipes | None":
        """None for a folder that is no map's."""
        path = state_folder(folder) / MAP_RECORD
        instead = "this run's class and settings take its place"
        record: _Version1 | _Version2 | None = read_record(path, _Version1 | _Version2, instead, _VERSION)  # type: ignore[arg-type]
        if record is None:
            return Recipes() if exists(path) else None
        if isinstance(record, _Version1):
            digests = {name: digest_of(name, text) for name, text in record.settings.items()}
            return Recipes({_VERSION_1_ID: Recipe(record.class_name, None, digests)}, _VERSION_1_ID, True)
        by_id = {key: Recipe(one.class_name, one.code, one.settings) for key, one in record.recipes.items()}
        return Recipes(by_id, record.current)

    def write(self, folder: Path) -> None:
        recipes = {key: recipe.stored() for key, recipe in self.by_id.items()}
        record = {"version": _VERSION, "current": self.current_id, "recipes": recipes}
        write_record(state_folder(folder) / MAP_RECORD, record, indent=1)

    @property
    def current(self) -> Recipe | None:
        """That of the last run to begin work."""
        return self.by_id.get(self.current_id) if self.current_id is not None else None

    def id_of(self, asked: Recipe) -> str:
        """An id outlasts --keep-results, so it need not be the recipe's own digest."""
        known = next((key for key, recipe in self.by_id.items() if not recipe.differences(asked)), None)
        if known is not None:
            return known
        new_id = asked.new_id
        while new_id in self.by_id:
            new_id += "+"
        return new_id

    def use(self, asked: Recipe, recipe_id: str, for_all: bool) -> None:
        """Make it the current one. With `for_all`, every result counts as made with it."""
        self.by_id = dict.fromkeys(self.by_id, asked) if for_all else self.by_id
        self.by_id[recipe_id] = asked
        self.current_id = recipe_id

    def forget_others(self) -> None:
        assert self.current
        current = self.current
        self.by_id = {key: one for key, one in self.by_id.items() if not one.differences(current)}

    def results_of_others(
        self, asked: Recipe, folder: Path, video_ids: Iterable[str]
    ) -> list[tuple[str, str]]:
        """The results that were made in another way, each with its recipe's id."""
        others = {key for key, recipe in self.by_id.items() if recipe.differences(asked)}
        if not others:
            return []
        if len(others) == len(self.by_id):
            return [(video_id, str(self.current_id)) for video_id in sorted(video_ids)]
        same = self.by_id.keys() - others
        made_with = ((video_id, recipe_of_result(folder, video_id)) for video_id in sorted(video_ids))
        return [(video_id, recipe_id) for video_id, recipe_id in made_with if recipe_id not in same]


def read_source_record(folder: Path, video_id: str) -> SourceRecord | None:
    return read_record(_source_path(folder, video_id), SourceRecord, "its source and settings are not known")


def write_source_record(folder: Path, video_id: str, record: SourceRecord) -> None:
    write_record(_source_path(folder, video_id), asdict(record))


def _source_path(folder: Path, video_id: str) -> Path:
    return state_folder(folder) / "sources" / video_id


def recipe_of_result(folder: Path, video_id: str) -> str:
    record = read_source_record(folder, video_id)
    return record.recipe if record else _VERSION_1_ID


def finished_results(folder: Path, video_ids: list[str]) -> set[str]:
    """Without those that a --force with changes has yet to redo."""
    recipes = Recipes.read(folder)
    outdated = (
        recipes.results_of_others(recipes.current, folder, video_ids) if recipes and recipes.current else []
    )
    return set(video_ids).difference(video_id for video_id, _ in outdated)

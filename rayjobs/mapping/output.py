"""The folder that a map fills: a subfolder for each video, and a record of what made each."""

import stat
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from rayjobs.console import counted
from rayjobs.dataset.layout import SETTINGS_RECORD, state_folder, video_ids
from rayjobs.dataset.origin import Origin
from rayjobs.dataset.provenance import Consent
from rayjobs.engine.messages import Finalize, Stale
from rayjobs.engine.output import Output
from rayjobs.engine.state.recipes import (
    Recipe,
    Recipes,
    SourceRecord,
    read_source_record,
    recipe_of_result,
    write_source_record,
)
from rayjobs.errors import UsageError
from rayjobs.inputs.entries import Entry
from rayjobs.storage.caches import refresh
from rayjobs.storage.leases import Leases
from rayjobs.storage.reading import exists, exists_now, status_of
from rayjobs.storage.writing import discard, publish, rename, temporary_name


class MapOutput(Output):
    def __init__(self, folder: Path, recipe: Recipe, consent: Consent) -> None:
        """`consent` allows another class or other settings than the folder's results have.

        With `force` the old results are to be replaced, and with `keep_results` they count as this run's.
        """
        self.folder = folder
        self._consent = consent
        self._recipe = recipe
        self._recipe_id = self._recipe.new_id

    def open(self, leases: Leases) -> str:
        recipes = self.check(leases.has_company)
        self._recipe_id = recipes.id_of(self._recipe)
        if self._consent.keep_results or recipes.has_plain_values:  # Also if no video is left to do.
            self.record_settings(leases)
        return self._recipe_id

    def check(self, is_shared: Callable[[], bool] = lambda: False) -> Recipes:
        """Refuse a folder that is not a map's, or that this run would leave mixed."""
        # Listed first, because another run writes the record before its first result.
        results = [name for name in video_ids(self.folder) if name != "lost+found"]
        recipes = Recipes.read(self.folder)
        if recipes is None and (results or exists(state_folder(self.folder) / SETTINGS_RECORD)):
            # A subfolder would count as a result, and --force would replace it.
            found = f"the subfolder '{results[0]}'" if results else "an extraction"
            raise UsageError(
                f"{self.folder}: holds {found}, which no `rayjobs map` made; choose another --out"
            )
        recipes = recipes or Recipes()
        if not (self._consent.force or self._consent.keep_results):
            if others := recipes.results_of_others(self._recipe, self.folder, results):
                raise self._refusal(recipes.by_id.get(others[0][1]), [name for name, _ in others])
            if recipes.current and recipes.current.differences(self._recipe) and is_shared():
                raise self._refusal(recipes.current, [])
        return recipes

    def _refusal(self, other: Recipe | None, results: list[str]) -> UsageError:
        what = f"has {counted(len(results), 'result')}, such as '{results[0]}'," if results else "is being"
        reasons = other.differences(self._recipe) if other else ["its settings were not recorded"]
        return UsageError(
            f"{self.folder} {what} made in another way: {'; '.join(reasons)}.\n"
            "Add --force to redo them, or --keep-results if the change makes no difference to them; "
            "or choose another --out."
        )

    def record_settings(self, leases: Leases) -> None:
        with leases.alone():
            recipes = self.check(leases.has_company)
            recipes.use(self._recipe, self._recipe_id, for_all=self._consent.keep_results)
            recipes.write(self.folder)

    def finish(self, leases: Leases) -> str | None:
        with leases.alone():
            recipes = Recipes.read(self.folder)
            if recipes is None or len(recipes.by_id) == 1:
                return None
            others = recipes.results_of_others(self._recipe, self.folder, video_ids(self.folder))
            if not others and not leases.others() and recipes.current_id == self._recipe_id:
                recipes.forget_others()  # So that later runs need not look at each result.
                recipes.write(self.folder)
        if not others:
            return None
        return (
            f"{self.folder} still has {counted(len(others), 'result')} made in another way, such as "
            f"'{others[0][0]}'. It is unfinished until --force has redone them, or you have deleted them."
        )

    def is_complete(self, video_id: str) -> bool:
        refresh(self.marker(video_id))
        status = status_of(self.marker(video_id), recheck=False)
        return status is not None and stat.S_ISDIR(status.st_mode)

    def is_of_this_run(self, video_id: str) -> bool:
        # Without --force, `check` has seen to that.
        return not self._consent.force or recipe_of_result(self.folder, video_id) == self._recipe_id

    def marker(self, video_id: str) -> Path:
        return self.folder / video_id

    def origin(self, entry: Entry) -> Origin | None:
        found = read_source_record(self.folder, entry.video_id)
        return replace(found, row=None) if found and self._consent.keep_results else found

    def text_update(self, entry: Entry) -> Callable[[], None] | None:
        """With --keep-results, the result is to count as made from the new row."""
        found = read_source_record(self.folder, entry.video_id) if self._consent.keep_results else None
        if found is None or found.row in (None, entry.row_digest):
            return None
        return partial(write_source_record, self.folder, entry.video_id, replace(found, row=entry.row_digest))

    def publish(self, finished: Path, task: Finalize) -> None:
        """The record changes while there is no result, so the two never disagree.

        A crash in between loses nothing: the next run finds the video's parts, and publishes them.
        """
        source = task.source
        place = self.marker(source.video_id)
        old = temporary_name(finished)
        if not exists_now(finished):  # An earlier try got that far, or another job did.
            raise Stale(f"{finished} is gone")
        entry = source.entry
        origin = replace(
            Origin.of(source.path),
            span=entry.span,
            row=entry.row_digest if task.info.reads_row else None,
        )
        record = SourceRecord(**vars(origin), recipe=self._recipe_id)
        if self.is_complete(source.video_id):
            rename(place, old)
        write_source_record(self.folder, source.video_id, record)
        publish(finished, place)
        discard(old)

"""The folder that a map fills: a subfolder for each video, and a record of what made them."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rayjobs.dataset import origin
from rayjobs.dataset.layout import MAP_RECORD, SETTINGS_RECORD, state_folder, video_ids
from rayjobs.dataset.origin import Origin
from rayjobs.engine.job import Output
from rayjobs.engine.messages import Stale, VideoFile
from rayjobs.errors import UsageError
from rayjobs.mapping.user_class import UserClass
from rayjobs.storage.caches import refresh
from rayjobs.storage.leases import Leases
from rayjobs.storage.reading import exists, exists_now, is_folder
from rayjobs.storage.records import read_record, write_record
from rayjobs.storage.writing import discard, publish, rename, temporary_name

_SHAPE = {"class": str, "settings": {str: str}}


class MapOutput(Output):
    def __init__(self, folder: Path, user_class: UserClass, may_change: bool) -> None:
        """`may_change` allows another class, or other settings, than the folder's results were made with."""
        self.folder, self._may_change = folder, may_change
        settings = {name: _as_text(value) for name, value in sorted(user_class.settings.items())}
        self._record = {"class": user_class.name, "settings": settings}
        self._record_path = state_folder(folder) / MAP_RECORD

    def open(self, leases: Leases) -> str:
        self.check(leases.has_company)
        return hashlib.sha256(json.dumps(self._record).encode()).hexdigest()

    def check(self, is_shared: Callable[[], bool] = lambda: False) -> None:
        # Listed first, because another run writes the record before its first result.
        subfolder = next((name for name in video_ids(self.folder) if name != "lost+found"), None)
        if not exists(self._record_path) and (
            subfolder or exists(state_folder(self.folder) / SETTINGS_RECORD)
        ):
            # A subfolder would count as a result, and --force would replace it.
            found = f"the subfolder '{subfolder}'" if subfolder else "an extraction"
            raise UsageError(
                f"{self.folder}: holds {found}, which no `rayjobs map` made; choose another --out"
            )
        stored = read_record(self._record_path, _SHAPE, "this run's class and settings take its place")
        known = stored and {name: stored[name] for name in _SHAPE}
        if known and known != self._record and not self._may_change and (subfolder or is_shared()):
            raise UsageError(
                f"{self.folder} was made with {_shown(known)}, and this run has {_shown(self._record)}.\n"
                "Choose another --out; or add --force to redo every video, or --retry-failed to keep those "
                "that are complete."
            )

    def record_settings(self, leases: Leases) -> None:
        with leases.alone():
            self.check(leases.has_company)
            write_record(self._record_path, self._record, indent=1)

    def is_complete(self, video_id: str) -> bool:
        refresh(self.marker(video_id))
        return is_folder(self.marker(video_id))

    def marker(self, video_id: str) -> Path:
        return self.folder / video_id

    def origin(self, video_id: str) -> Origin | None:
        return Origin.parse(
            read_record(self._origin_path(video_id), origin.SHAPE, "its source is not checked")
        )

    def publish(self, finished: Path, source: VideoFile) -> None:
        """A crash between the two renames loses nothing: the next run finds `finished` and publishes it."""
        place, old = self.marker(source.video_id), temporary_name(finished)
        if not exists_now(finished):  # An earlier try got that far, or another job did.
            raise Stale(f"{finished} is gone")
        write_record(self._origin_path(source.video_id), asdict(Origin.of(source.path)))
        if self.is_complete(source.video_id):
            rename(place, old)
        publish(finished, place)
        discard(old)

    def _origin_path(self, video_id: str) -> Path:
        return state_folder(self.folder) / "sources" / video_id


def _as_text(value: object) -> str:
    """Other objects count by their type alone, since their repr may differ from run to run."""
    if isinstance(value, str | int | float | Path | None):
        return str(value)
    return json.dumps(value, default=lambda other: type(other).__name__, skipkeys=True)


def _shown(record: dict[str, Any]) -> str:
    settings = record["settings"]
    return f"{record['class']}({', '.join(f'{name}={value}' for name, value in settings.items())})"

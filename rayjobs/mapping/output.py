"""The folder that a map fills: a subfolder for each video, and a record of what made them."""

import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

from rayjobs.dataset.layout import MAP_RECORD, state_folder, video_ids
from rayjobs.engine.job import Output
from rayjobs.errors import UsageError
from rayjobs.files import sync, temporary_name, write_text_atomically
from rayjobs.mapping.user_class import UserClass

VERSION = 1


class MapOutput(Output):
    def __init__(self, folder: Path, user_class: UserClass, may_change: bool) -> None:
        """`may_change` allows another class, or other settings, than the folder's results were made with."""
        self.folder, self._may_change = folder, may_change
        settings = {name: _as_text(value) for name, value in sorted(user_class.settings.items())}
        self._record = {"version": VERSION, "class": user_class.name, "settings": settings}
        self._record_path = state_folder(folder) / MAP_RECORD

    def open(self, is_shared: bool = False) -> str:
        # Listed first, because another run writes the record before its first result.
        subfolder = next((name for name in video_ids(self.folder) if name != "lost+found"), None)
        known = self._read_record()
        if known is None and (subfolder or self._record_path.with_name("recipe.json").exists()):
            # A subfolder would count as a result, and --force would replace it.
            found = f"the subfolder '{subfolder}'" if subfolder else "an extraction"
            raise UsageError(
                f"{self.folder}: holds {found}, which no `rayjobs map` made; choose another --out"
            )
        if known and known != self._record and (subfolder or is_shared) and not self._may_change:
            raise UsageError(
                f"{self.folder} was made with {_shown(known)}, and this run has {_shown(self._record)}.\n"
                "Choose another --out; or add --force to redo every video, or --retry-failed to keep those "
                "that are complete."
            )
        return hashlib.sha256(json.dumps(self._record).encode()).hexdigest()

    def record_settings(self) -> None:
        write_text_atomically(self._record_path, json.dumps(self._record, indent=1))

    def is_complete(self, video_id: str) -> bool:
        return os.path.isdir(self.marker(video_id))  # noqa: PTH112 (one odd name must raise nothing)

    def marker(self, video_id: str) -> Path:
        return self.folder / video_id

    def publish(self, finished: Path, video_id: str) -> None:
        """A crash between the two renames loses nothing: the next run finds `finished` and publishes it."""
        place, old = self.marker(video_id), temporary_name(finished)
        os.utime(finished)
        if place.is_dir():
            place.rename(old)
        finished.rename(place)
        sync(self.folder)
        shutil.rmtree(old, ignore_errors=True)

    def _read_record(self) -> dict[str, Any] | None:
        try:
            record: dict[str, Any] = json.loads(self._record_path.read_bytes())
            if record["version"] > VERSION:
                raise UsageError(f"{self._record_path}: written by a newer rayjobs; upgrade to add to it")
            return {"version": VERSION, "class": record["class"], "settings": dict(record["settings"])}
        except FileNotFoundError:
            return None
        except (ValueError, LookupError, TypeError):
            if self._may_change:
                return self._record
            raise UsageError(f"{self._record_path}: damaged; --retry-failed writes it anew") from None


def _as_text(value: object) -> str:
    """Other objects count by their type alone, since their repr may differ from run to run."""
    if isinstance(value, str | int | float | Path | None):
        return str(value)
    return json.dumps(value, default=lambda other: type(other).__name__, skipkeys=True)


def _shown(record: dict[str, Any]) -> str:
    settings = record["settings"]
    return f"{record['class']}({', '.join(f'{name}={value}' for name, value in settings.items())})"

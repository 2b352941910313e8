"""The videos that runs were asked for, so that a dataset knows what is still pending."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from rayjobs.dataset.layout import state_folder
from rayjobs.errors import UsageError
from rayjobs.files import write_text_atomically

VERSION = 1


class Plan:
    """A list of ids, stored under its hash: running a manifest again adds nothing."""

    def __init__(self, dataset: Path, video_ids: Sequence[str]) -> None:
        text = json.dumps({"version": VERSION, "videos": video_ids})
        self.name = hashlib.sha256(text.encode()).hexdigest()[:24]
        path = _folder(dataset) / f"{self.name}.json"
        self._forced = path.with_suffix(".forced")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_text_atomically(path, text)

    def is_being_forced(self) -> bool:
        return self._forced.exists()

    def begin_forcing(self) -> int:
        """The time, by the file system's clock, before which results no longer count.

        It stands until `end_forcing`, so that an interrupted --force goes on instead of starting over.
        """
        if not self.is_being_forced():
            write_text_atomically(self._forced, json.dumps({"version": VERSION}))
        return self._forced.stat().st_mtime_ns

    def end_forcing(self) -> None:
        self._forced.unlink(missing_ok=True)


def read_plans(dataset: Path) -> dict[str, set[str]]:
    """Each plan's ids, by its name."""
    plans = {}
    for path in _folder(dataset).glob("*.json"):
        try:
            plans[path.stem] = set(json.loads(path.read_bytes())["videos"])
        except (ValueError, KeyError, TypeError):
            raise UsageError(f"{path}: damaged; delete it, and the next extraction writes it anew") from None
    return plans


def _folder(dataset: Path) -> Path:
    return state_folder(dataset) / "plans"

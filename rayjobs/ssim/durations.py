"""How long each task took when it last passed. Only the order of work depends on it."""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path

from rayjobs.console import say
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.settings import home_dir
from rayjobs.ssim.discovery import Task
from rayjobs.ssim.outcomes import Outcome, TaskStatus
from rayjobs.storage.records import read_record
from rayjobs.storage.writing import write_text_atomically

VERSION = 1


class Durations:
    """One tier of a suite: at full quality the same tasks take far longer."""

    def __init__(self, suite: Path, *, full_quality: bool = False, file: Path | None = None) -> None:
        digest = hashlib.sha256(bytes(suite.resolve())).hexdigest()[:16]
        self.file = file or home_dir() / "ssim" / "durations" / f"{digest}.json"
        self._tier = "full_quality" if full_quality else "default"
        # It will be written over, so a file that the user named must be one of ours.
        if file and file.exists() and file.stat().st_size and not self._stored():
            raise UsageError(f"{file}: not a durations file of version {VERSION}")

    def read(self) -> dict[str, float]:
        """Seconds by task name. What is damaged counts as unknown."""
        tier = self._stored().get(self._tier)
        entries = tier.items() if isinstance(tier, dict) else ()
        return {name: s for name, s in entries if isinstance(s, int | float) and 0 <= s < math.inf}

    def remember(self, outcomes: Mapping[Task, Outcome]) -> None:
        seconds = {
            t.name: round(o.duration_s or 0, 2) for t, o in outcomes.items() if o.status is TaskStatus.PASSED
        }
        stored = {**self._stored(), "version": VERSION, self._tier: {**self.read(), **seconds}}
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            write_text_atomically(self.file, json.dumps(stored, indent=1) + "\n")
        except OSError as error:
            say(f"{self.file}: the durations are not remembered: {error.strerror}")

    def _stored(self) -> dict[str, object]:
        try:
            stored = read_record(self.file, dict[str, object], None)
        except (OSError, RayjobsError):
            return {}
        return stored if stored and stored.get("version") == VERSION else {}

"""What stands against a video, across runs.

The journals say the same. A file for each troubled video lets a run check one without reading them all.
"""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rayjobs.dataset.layout import state_folder
from rayjobs.dataset.state import Status
from rayjobs.files import write_text_atomically

VERSION = 1


@dataclass(frozen=True)
class Try:
    """One time that a video brought its actor down."""

    host: str
    gpu: str | None
    reason: str
    work: str  # such as "frames from 961"


@dataclass(frozen=True)
class Charges:
    fingerprint: str  # of the source file: a changed file starts afresh
    status: Status = Status.PENDING
    cause: str = ""
    tries: list[Try] = field(default_factory=list)


def read_charges(dataset: Path, video_id: str, fingerprint: str, forgive_before_ns: int = 0) -> Charges:
    try:
        with _path(dataset, video_id).open() as file:
            recorded_ns, stored = os.fstat(file.fileno()).st_mtime_ns, json.load(file)
        tries = [Try(**one) for one in stored["tries"]]
        charges = Charges(stored["fingerprint"], Status(stored["status"]), stored["cause"], tries)
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return Charges(fingerprint)  # at worst, the video is tried again
    is_forgiven = charges.status is not Status.PENDING and recorded_ns < forgive_before_ns
    return Charges(fingerprint) if is_forgiven or charges.fingerprint != fingerprint else charges


def write_charges(dataset: Path, video_id: str, charges: Charges) -> None:
    path = _path(dataset, video_id)
    path.parent.mkdir(exist_ok=True)
    write_text_atomically(path, json.dumps({"version": VERSION, **asdict(charges)}))


def clear_charges(dataset: Path, video_id: str) -> None:
    _path(dataset, video_id).unlink(missing_ok=True)


def _path(dataset: Path, video_id: str) -> Path:
    return state_folder(dataset) / "charges" / video_id

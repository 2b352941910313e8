"""Converting a dataset into another folder, video by video, so that it ends as a fresh export would."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from rayjobs.corpus.datasets import marker_stamp
from rayjobs.corpus.samples.person import Person
from rayjobs.dataset import layout
from rayjobs.dataset.provenance import Consent, MadeFrom
from rayjobs.engine.driver import outcomes_of
from rayjobs.engine.job import SMALL_ACTOR_BYTES, Job, Placement
from rayjobs.engine.state.failures import Status
from rayjobs.export.formats import writer_of
from rayjobs.export.log import ExportLog, Group, Written
from rayjobs.export.stage import ExportStage
from rayjobs.export.writer import Writer
from rayjobs.inputs.entries import Entry
from rayjobs.storage.reading import exists

if TYPE_CHECKING:
    from rayjobs.corpus.render import Look

VIDEOS = "mp4"


@dataclass
class ExportSummary:
    written: int = 0
    kept: int = 0
    removed: int = 0
    problems: dict[str, str] = field(default_factory=dict)  # why each of these ids was left out


@dataclass(frozen=True)
class Export:
    dataset: Path  # both resolved
    out: Path
    target: str  # a format's name, or VIDEOS with a `look`
    person: Person | None = None
    look: "Look | None" = None
    consent: Consent = field(default_factory=Consent)

    def check(self) -> None:
        """Refuse an export that cannot work, or that could overwrite results."""
        self._writer.check()
        log = self._read_log()
        log.check()
        log.person_facts(self.person, self.consent)

    def due(self, video_ids: Sequence[str]) -> list[str]:
        """Those whose files are missing, or were made from something else than is asked for now."""
        return list(self._due(self._read_log(), video_ids))

    def run(
        self, video_ids: Sequence[str], summary: ExportSummary, *, on_ray: bool
    ) -> Iterator[tuple[str, str]]:
        """Make the folder hold just these videos. Yields the id and the problem of each that is left out."""
        log = self._read_log()
        with log.writing():
            due = self._due(log, video_ids)
            summary.kept = len(video_ids) - len(due)
            unwanted = self._ours(log.group).difference(video_ids)
            # First, so that a file which an interrupted run has replaced is not taken for the old one.
            files = log.group.files | dict.fromkeys([*due, *unwanted], Written(None))
            log.save(Group(files, log.person_facts(self.person, self.consent)))
            entries = [Entry(video_id, None, number) for number, video_id in enumerate(due, 1)]
            for entry, outcome in outcomes_of(self._job(), entries, on_ray=on_ray):
                if outcome.status is Status.OK:
                    summary.written += 1
                    log.add(entry.video_id, Written(due[entry.video_id]))
                else:
                    summary.problems[entry.video_id] = outcome.cause
                    yield entry.video_id, outcome.cause
            log.require_claim()
            for video_id in sorted(unwanted):
                summary.removed += self._remove(video_id)
                del log.group.files[video_id]
            log.save(log.group)

    @cached_property
    def _writer(self) -> Writer:
        if self.look is None:
            return writer_of(self.target)
        from rayjobs.export.conditioning import ConditioningWriter  # Only it needs PyAV and OpenCV.

        return ConditioningWriter(self.look)

    def _job(self) -> Job:
        name = "render" if self.look else "export"
        build = partial(ExportStage, self.dataset, self.out, self._writer, self.person)
        return Job(name, f"{name}ed", build, self.out, placement=Placement(SMALL_ACTOR_BYTES))

    def _read_log(self) -> ExportLog:
        return ExportLog(self.dataset, self.out, self.target)

    def _due(self, log: ExportLog, video_ids: Sequence[str]) -> dict[str, MadeFrom]:
        given = {"person": self.person, "look": self.look}
        settings = {name: str(value) for name, value in given.items() if value is not None}
        if edition := log.person_facts(self.person, self.consent)["edition"]:
            settings["edition"] = edition
        due = {}
        for video_id in video_ids:
            asked = MadeFrom(str(marker_stamp(self.dataset, video_id)), None, settings)
            if not (log.group.files.get(video_id, Written(None)).is_done(asked) and self._exists(video_id)):
                due[video_id] = asked
        return due

    def _ours(self, group: Group) -> set[str]:
        """The ids whose files an export may remove."""
        if exists(layout.state_folder(self.out) / "journal"):
            return set()  # An extraction has continued here, so this is a dataset in its own right.
        forgotten = filter(self._exists, layout.video_ids(self.dataset)) if group.is_from_version_1 else ()
        return {*group.files, *forgotten}

    def _remove(self, video_id: str) -> bool:
        """Returns whether there was anything of ours."""
        was_there = self._exists(video_id)
        self._writer.remove(self._place(video_id))
        is_kept = self._writer.suffix and self._exists(video_id)  # A folder may stay for the user's files.
        return was_there and not is_kept

    def _place(self, video_id: str) -> Path:
        return self.out / (video_id + self._writer.suffix)

    def _exists(self, video_id: str) -> bool:
        return self._writer.exists(self._place(video_id))

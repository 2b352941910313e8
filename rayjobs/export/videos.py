"""Converting a dataset into another folder, video by video, so that it ends as a fresh export would."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from rayjobs.console import printable_lines, say
from rayjobs.corpus.datasets import marker_stamp
from rayjobs.corpus.samples.person import Person
from rayjobs.dataset import layout
from rayjobs.dataset.provenance import Consent, MadeFrom, differences
from rayjobs.engine.driver import outcomes_of
from rayjobs.engine.job import SMALL_ACTOR_BYTES, Job, Placement
from rayjobs.engine.scheduling.retry import VideoOutcome
from rayjobs.engine.state.failures import Status, failure_lines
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
    sources: Path | None = None  # a folder in which to look for them first, for overlays and face videos

    def check(self) -> None:
        """Refuse an export that cannot work, or that could overwrite results."""
        self._writer.check()
        log = self._read_log()
        log.check()
        log.person_facts(self.person, self.consent)

    def due(self, video_ids: Sequence[str]) -> list[str]:
        """Those whose files are missing, or were made from something else than is asked for now."""
        log = self._read_log()
        due = [video_id for writer in self._writers for video_id in self._due(log, writer, video_ids)]
        return list(dict.fromkeys(due))

    def run(
        self, video_ids: Sequence[str], summary: ExportSummary, *, on_ray: bool
    ) -> Iterator[tuple[str, str]]:
        """Make the folder hold just these videos. Yields the id and the problem of each that is left out."""
        log = self._read_log()
        with log.writing():
            plan = [(writer, self._due(log, writer, video_ids)) for writer in self._writers]
            wanted = {self._name(writer, video_id) for writer in self._writers for video_id in video_ids}
            unwanted = {name for name in self._ours(log.group) - wanted if not self._stays(log, name)}
            outdated = [self._name(writer, video_id) for writer, due in plan for video_id in due]
            # First, so that a file which an interrupted run has replaced is not taken for the old one.
            files = log.group.files | dict.fromkeys([*outdated, *unwanted], Written(None))
            log.save(Group(files, log.person_facts(self.person, self.consent)))

            written = set()
            omitted = dict.fromkeys(self._namesakes(video_ids), "a result has the name that it would get")
            for writer, due in plan:
                is_face = writer is not self._writer
                for video_id, outcome in self._write(writer, due, summary, on_ray):
                    name = self._name(writer, video_id)
                    if outcome.status is Status.OK and not outcome.value:
                        written.add(video_id)
                        log.add(name, Written(due[video_id]))
                        continue
                    if is_face:  # An older one would not go with the new drawing.
                        unwanted.add(name)
                    if outcome.status is Status.OK:
                        omitted[video_id] = outcome.value
                    else:
                        summary.problems[video_id] = ("its face video: " if is_face else "") + outcome.cause
                        yield video_id, summary.problems[video_id]
            summary.written = len(written.difference(summary.problems))
            summary.kept = len(video_ids) - summary.written - len(summary.problems)

            log.require_claim()
            for name in sorted(unwanted):
                summary.removed += self._remove(name)
                del log.group.files[name]
            log.save(log.group)
            _list_omitted(omitted)

    @cached_property
    def _writers(self) -> list[Writer]:
        """One for each of a video's files. Only a drawing has a second, which is its face video."""
        if self.look is None:
            return [writer_of(self.target)]
        from rayjobs.export.conditioning import writers_for  # Only they need PyAV and OpenCV.
        from rayjobs.export.overlays import OverlayWriter

        if self.look.style is None:
            return [OverlayWriter(self.dataset, self.look, self.sources)]
        return writers_for(self.dataset, self.look, self.sources)

    @property
    def _writer(self) -> Writer:
        return self._writers[0]

    def _name(self, writer: Writer, video_id: str) -> str:
        """What the log calls a file: its name without the format's suffix."""
        return video_id + writer.suffix.removesuffix(self._writer.suffix)

    def _namesakes(self, video_ids: Sequence[str]) -> list[str]:
        """Those whose second file would take the place of another video's first, as with a and a.face."""
        taken = set(video_ids)
        return [one for writer in self._writers[1:] for one in video_ids if self._name(writer, one) in taken]

    def _write(
        self, writer: Writer, due: Iterable[str], summary: ExportSummary, on_ray: bool
    ) -> Iterator[tuple[str, VideoOutcome]]:
        """But for videos that have failed already. An outcome's value is why its file was omitted."""
        name = "render" if self.look else "export"
        build = partial(ExportStage, self.dataset, self.out, writer, self.person)
        job = Job(name, f"{name}ed", build, self.out, placement=Placement(SMALL_ACTOR_BYTES))
        video_ids = [video_id for video_id in due if video_id not in summary.problems]
        entries = [Entry(video_id, None, number) for number, video_id in enumerate(video_ids, 1)]
        for entry, outcome in outcomes_of(job, entries, on_ray=on_ray):
            yield entry.video_id, outcome

    def _read_log(self) -> ExportLog:
        return ExportLog(self.dataset, self.out, self.target)

    def _due(self, log: ExportLog, writer: Writer, video_ids: Sequence[str]) -> dict[str, MadeFrom]:
        """What each of the writer's outdated files is to be recorded as."""
        settings = writer.settings()
        if self.person is not None:
            settings["person"] = str(self.person)
        if edition := log.person_facts(self.person, self.consent)["edition"]:
            settings["edition"] = edition
        known = {name: value for name, value in settings.items() if value is not None}
        left_out = set() if writer is self._writer else set(self._namesakes(video_ids))
        due = {}
        for video_id in video_ids:
            asked = MadeFrom(str(marker_stamp(self.dataset, video_id)), None, settings)
            if video_id not in left_out and not self._is_done(log, writer, video_id, asked):
                due[video_id] = replace(asked, settings=known)
        return due

    def _is_done(self, log: ExportLog, writer: Writer, video_id: str, asked: MadeFrom) -> bool:
        name = self._name(writer, video_id)
        recorded = log.group.files.get(name, Written(None)).made_from
        if recorded is None:
            return False
        changed = {difference.name for difference in differences(recorded, asked)}
        return (not changed or writer.is_unaffected(changed, video_id)) and self._exists(name)

    def _stays(self, log: ExportLog, name: str) -> bool:
        """Whether a file that this run did not select is kept. Never if its result has changed or gone."""
        recorded = log.group.files.get(name, Written(None)).made_from
        if recorded is None or not self._writer.outlasts_selection(recorded):
            return False
        return recorded.source == str(marker_stamp(self.dataset, name))

    def _ours(self, group: Group) -> set[str]:
        """The ids whose files an export may remove."""
        if exists(layout.state_folder(self.out) / "journal"):
            return set()  # An extraction has continued here, so this is a dataset in its own right.
        forgotten = filter(self._exists, layout.video_ids(self.dataset)) if group.is_from_version_1 else ()
        return {*group.files, *forgotten}

    def _remove(self, name: str) -> bool:
        """Returns whether there was anything of ours."""
        was_there = self._exists(name)
        self._writer.remove(self._place(name))
        is_kept = self._writer.suffix and self._exists(name)  # A folder may stay for the user's files.
        return was_there and not is_kept

    def _place(self, name: str) -> Path:
        return self.out / (name + self._writer.suffix)

    def _exists(self, name: str) -> bool:
        return self._writer.exists(self._place(name))


def _list_omitted(causes: dict[str, str]) -> None:
    for cause in dict.fromkeys(causes.values()):
        names = [(video_id, ()) for video_id, own in causes.items() if own == cause]
        say(printable_lines("\n".join(failure_lines("without a face video", cause, names))))

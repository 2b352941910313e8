"""Converting a dataset into another folder, video by video, so that it ends as a fresh export would."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from rayjobs.corpus.export_log import ExportLog, Group, Written
from rayjobs.corpus.samples.person import Person, only, rows_of
from rayjobs.corpus.spread import each_video, marker_stamp
from rayjobs.corpus.tool_formats import remove_openpose, write_openpose, write_pose
from rayjobs.dataset import layout
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.layout import Target
from rayjobs.dataset.loading import describe, read_checked
from rayjobs.dataset.poses import Poses, frames_of
from rayjobs.dataset.provenance import Consent, MadeFrom
from rayjobs.dataset.results import remove_result, write_result
from rayjobs.errors import UsageError
from rayjobs.storage.reading import exists, exists_now
from rayjobs.storage.retries import retried
from rayjobs.storage.writing import remove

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
    target: str  # a Target, or VIDEOS
    person: Person | None = None
    look: "Look | None" = None
    consent: Consent = field(default_factory=Consent)

    def check(self) -> None:
        """Refuse an export that cannot work, or that could overwrite results."""
        if self.target == Target.POSE and not find_spec("pose_format"):
            raise UsageError("--to pose needs the pose-format library: pip install 'rayjobs[pose]'")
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
            verb = "rendered" if self.look else "exported"
            folders = [self.dataset, self.out]
            for video_id, problem in each_video(self._one, [*due], on_ray=on_ray, folders=folders, verb=verb):
                if problem:
                    summary.problems[video_id] = problem
                    yield video_id, problem
                else:
                    summary.written += 1
                    log.add(video_id, Written(due[video_id]))
            log.require_claim()
            for video_id in sorted(unwanted):
                summary.removed += self._remove(video_id)
                del log.group.files[video_id]
            log.save(log.group)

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

    def _one(self, video_id: str) -> str | None:
        """Gives the problem, if there is one."""
        try:
            poses = read_checked(self.dataset, video_id)
        except BadResult as error:
            return describe(error)
        if self.person is not None:
            poses = only(poses, rows_of(poses, self.person))
        if self.look:
            from rayjobs.corpus.render import render

            try:
                render(poses, self._path(video_id), None, self.look, may_be_a_source=True)
            except UsageError as error:
                return str(error)
        else:
            self._write(video_id, poses)
        return None

    @retried
    def _write(self, video_id: str, poses: Poses) -> None:
        if self.target == Target.POSE:
            write_pose(poses, self._path(video_id))
        elif self.target == Target.OPENPOSE:
            write_openpose(poses, self._path(video_id))
        else:
            write_result(
                self.out,
                replace(poses.meta, video_id=video_id),
                [frames_of(poses)],
                layout.Format(self.target),
                link=lambda _: poses.track_id,
                times=poses.stored_times,
            )

    def _remove(self, video_id: str) -> bool:
        """Only what an export writes, and none of the user's files beside it. Gives whether there was any."""
        path, was_there = self._path(video_id), self._exists(video_id)
        if self.target == VIDEOS:
            from rayjobs.video.writer import was_written_here

            if not (was_there and was_written_here(path)):  # It may be a source that we refused to replace.
                return False
        if self.target in (Target.POSE, VIDEOS):
            remove(path)
        elif self.target == Target.OPENPOSE:
            remove_openpose(path)
        else:
            remove_result(self.out, video_id)
        return was_there

    def _path(self, video_id: str) -> Path:
        return self.out / (f"{video_id}.{self.target}" if self.target in (Target.POSE, VIDEOS) else video_id)

    def _exists(self, video_id: str) -> bool:
        if self.target in (Target.POSE, Target.OPENPOSE, VIDEOS):
            return exists_now(self._path(video_id))
        return layout.is_complete(self.out, video_id)

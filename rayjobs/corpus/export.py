"""Converting a dataset into another folder, video by video, and resuming where the last run stopped."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from rayjobs.corpus.export_log import ExportLog
from rayjobs.corpus.samples.person import Person, only, rows_of
from rayjobs.corpus.spread import each_video, marker_stamp
from rayjobs.corpus.tool_formats import write_openpose, write_pose
from rayjobs.dataset import layout
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.layout import Target
from rayjobs.dataset.loading import describe, read_checked
from rayjobs.dataset.poses import Poses, frames_of
from rayjobs.dataset.results import write_result
from rayjobs.errors import UsageError
from rayjobs.storage.reading import exists_now
from rayjobs.storage.retries import retried

if TYPE_CHECKING:
    from rayjobs.corpus.render import Look

VIDEOS = "mp4"
_DONE = {"video": str, "stamp": (int, None)}


@dataclass(frozen=True)
class Export:
    dataset: Path  # both resolved
    out: Path
    target: str  # a Target, or VIDEOS
    main_person: bool
    person: Person | None = None
    look: "Look | None" = None

    @property
    def _log(self) -> ExportLog:
        given = {"person": self.person, "look": self.look}
        options = {name: str(value) for name, value in given.items() if value is not None}
        return ExportLog(
            self.dataset, self.out, self.target, {"main_person": self.main_person, **options}, _DONE
        )

    def check(self) -> None:
        """Refuse an export that cannot work, or that could overwrite results."""
        if self.target == Target.POSE and not find_spec("pose_format"):
            raise UsageError("--to pose needs the pose-format library: pip install 'rayjobs[pose]'")
        self._log.check()

    def due(self, video_ids: Sequence[str]) -> list[str]:
        """Those that no earlier try at this same export has written since they last changed."""
        done = {line["video"]: line.get("stamp") for line in self._log.done()}
        return [
            video_id
            for video_id in video_ids
            if video_id not in done
            or done[video_id] != marker_stamp(self.dataset, video_id)
            or not self._exists(video_id)
        ]

    def run(self, video_ids: Sequence[str], *, on_ray: bool) -> Iterator[tuple[str, str]]:
        """Export these, and yield the id and the problem of each one that cannot be."""
        with closing(self._log.begin()) as log:
            for video_id, (stamp, problem) in each_video(
                self._one,
                video_ids,
                on_ray=on_ray,
                folders=[self.dataset, self.out],
                verb="rendered" if self.look else "exported",
            ):
                if problem:
                    yield video_id, problem
                else:
                    log.append([{"video": video_id, "stamp": stamp}])

    def _one(self, video_id: str) -> tuple[int | None, str | None]:
        stamp = marker_stamp(self.dataset, video_id)
        try:
            poses = read_checked(self.dataset, video_id)
        except BadResult as error:
            return stamp, describe(error)
        person = next(iter(poses.tracks), None) if self.main_person else self.person
        poses = poses if person is None else only(poses, rows_of(poses, person))
        if self.look:
            from rayjobs.corpus.render import render

            try:
                render(poses, self._path(video_id), None, self.look, may_be_a_source=True)
            except UsageError as error:
                return stamp, str(error)
        else:
            self._write(video_id, poses)
        return stamp, None

    @retried
    def _write(self, video_id: str, poses: Poses) -> None:
        if self.target == Target.POSE:
            write_pose(poses, self._path(video_id))
        elif self.target == Target.OPENPOSE:
            write_openpose(poses, self._path(video_id))
        else:
            meta, format = replace(poses.meta, video_id=video_id), layout.Format(self.target)
            write_result(
                self.out,
                meta,
                [frames_of(poses)],
                format,
                link=lambda _: poses.track_id,
                times=poses.stored_times,
            )

    def _path(self, video_id: str) -> Path:
        return self.out / (f"{video_id}.{self.target}" if self.target in (Target.POSE, VIDEOS) else video_id)

    def _exists(self, video_id: str) -> bool:
        if self.target in (Target.POSE, Target.OPENPOSE, VIDEOS):
            return exists_now(self._path(video_id))
        return layout.is_complete(self.out, video_id)

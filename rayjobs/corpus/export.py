"""Converting a dataset into another folder, video by video, and resuming where the last run stopped."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from rayjobs.corpus.spread import each_video, marker_stamp
from rayjobs.corpus.tool_formats import write_openpose, write_pose
from rayjobs.dataset import layout, settings
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.formats.frames import PoseFrames, select
from rayjobs.dataset.layout import Target
from rayjobs.dataset.loading import describe, read_checked
from rayjobs.dataset.poses import Poses, frames_of, poses_of
from rayjobs.dataset.results import write_result
from rayjobs.errors import UsageError
from rayjobs.storage.reading import exists
from rayjobs.storage.records import VERSION, LineWriter, Record, fits, read_lines
from rayjobs.storage.retries import StorageError, briefly, retried, retry
from rayjobs.storage.writing import discard_temporaries, new_file, write_text_atomically

_HEAD = {"dataset": str, "to": str, "main_person": bool}
_DONE = {"video": str, "stamp": (int, None)}


@dataclass(frozen=True)
class Export:
    dataset: Path  # both resolved
    out: Path
    target: Target
    main_person: bool

    def check(self) -> None:
        """Refuse an export that cannot work, or that could overwrite results."""
        if self.target == Target.POSE and not find_spec("pose_format"):
            raise UsageError("--to pose needs the pose-format library: pip install 'rayjobs[pose]'")
        if self.out == self.dataset:
            raise UsageError(f"{self.out}: --out must be a new folder, not the dataset itself")
        layout.check_output_folder(self.out)
        head = self._log()[0]
        if head and head["dataset"] != str(self.dataset):
            raise UsageError(f"{self.out}: holds an export of {head['dataset']}; give --out a new folder")
        is_ours = head.get("to") == self.target
        has_settings = layout.is_mapped(self.out) or settings.recorded(self.out)
        if not is_ours and (has_settings or next(layout.completed_ids(self.out), None)):
            raise UsageError(f"{self.out}: already holds other results; give --out a new folder")

    def due(self, video_ids: Sequence[str]) -> list[str]:
        """Those that no earlier try at this same export has written since they last changed."""
        head, done = self._log()
        done = done if head == self._head() else {}
        return [
            video_id
            for video_id in video_ids
            if video_id not in done
            or done[video_id] != marker_stamp(self.dataset, video_id)
            or not self._exists(video_id)
        ]

    def run(self, video_ids: Sequence[str], *, on_ray: bool) -> Iterator[tuple[str, str]]:
        """Export these, and yield the id and the problem of each one that cannot be."""
        self._begin()
        with closing(LineWriter(self.out / layout.EXPORT_LOG)) as log:
            for video_id, (stamp, problem) in each_video(
                self._one, video_ids, on_ray=on_ray, verb="exported"
            ):
                if problem:
                    yield video_id, problem
                else:
                    log.append([{"video": video_id, "stamp": stamp}])

    def _begin(self) -> None:
        path, line = self.out / layout.EXPORT_LOG, json.dumps({"version": VERSION, **self._head()}) + "\n"
        retry(lambda: self.out.mkdir(parents=True, exist_ok=True))
        # Of two exports that start together, one makes the file, and the other then finds its line.
        with suppress(FileExistsError, StorageError), briefly():
            retry(partial(_create, path, line))
        self.check()
        if self._log()[0] == self._head():
            discard_temporaries(self.out)
        else:
            write_text_atomically(path, line)

    def _one(self, video_id: str) -> tuple[int | None, str | None]:
        stamp = marker_stamp(self.dataset, video_id)
        try:
            poses = read_checked(self.dataset, video_id)
        except BadResult as error:
            return stamp, describe(error)
        self._write(video_id, _main_person(poses) if self.main_person else poses)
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
        return self.out / (f"{video_id}.pose" if self.target == Target.POSE else video_id)

    def _exists(self, video_id: str) -> bool:
        if self.target in (Target.POSE, Target.OPENPOSE):
            return exists(self._path(video_id))
        return layout.is_complete(self.out, video_id)

    def _head(self) -> Record:
        return {"dataset": str(self.dataset), "to": self.target, "main_person": self.main_person}

    def _log(self) -> tuple[Record, dict[str, int | None]]:
        """What is being exported, if that is known, and the marker's stamp of each video that is done."""
        lines = list(read_lines(self.out / layout.EXPORT_LOG, (_HEAD, _DONE)))
        head = {name: lines[0][name] for name in _HEAD} if lines and fits(lines[0], _HEAD) else {}
        return head, {line["video"]: line.get("stamp") for line in lines if fits(line, _DONE)}


def _create(path: Path, text: str) -> None:
    with new_file(path, exclusive=True) as file:
        file.write(text.encode())


def _main_person(poses: Poses) -> Poses:
    rows = np.flatnonzero(np.isin(poses.track_id, poses.tracks[:1]))
    offsets = np.searchsorted(rows, poses.person_offsets).astype(np.int64)
    frames = PoseFrames(poses.frame_index, offsets, select(frames_of(poses).people, rows))
    return poses_of(poses.meta, frames, poses.track_id[rows], poses.stored_times)

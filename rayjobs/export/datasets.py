"""Exports whose folder is a dataset itself."""

from dataclasses import dataclass, replace
from pathlib import Path

from rayjobs.dataset import layout
from rayjobs.dataset.formats.frames import Links
from rayjobs.dataset.poses import Poses, frames_of
from rayjobs.dataset.results import publish_result, remove_result, write_result
from rayjobs.export.writer import Writer
from rayjobs.storage.writing import make_folder, sync


@dataclass
class DatasetWriter(Writer):
    format: layout.Format

    def write(self, poses: Poses, path: Path) -> None:
        meta = replace(poses.meta, video_id=path.name)
        make_folder(path)
        write_result(
            path,
            meta,
            [frames_of(poses)],
            self.format,
            links=Links(poses.track_id, poses.stored_cuts, poses.stored_transitions),
            times=poses.stored_times,
        )
        sync(path)

    def publish(self, finished: Path, place: Path) -> None:
        publish_result(finished, place.parent, place.name)

    def exists(self, place: Path) -> bool:
        return layout.is_complete(place.parent, place.name)

    def remove(self, place: Path) -> None:
        remove_result(place.parent, place.name)

"""An export or a render as a stage: read a result, keep the chosen person, and have a Writer write them."""

from pathlib import Path
from typing import TYPE_CHECKING

from rayjobs.corpus.samples.person import Person, only, rows_of
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.loading import describe, read_checked
from rayjobs.engine.stage import ActorResources, ActorStage, Work
from rayjobs.errors import VideoError
from rayjobs.export.writer import Omitted, Writer
from rayjobs.storage.caches import refresh_from_root

if TYPE_CHECKING:
    from rayjobs.inputs.video import Video


class ExportStage(ActorStage):
    def __init__(
        self, dataset: Path, folder: Path, writer: Writer, person: Person | None, resources: ActorResources
    ) -> None:
        refresh_from_root(dataset)
        self._dataset = dataset
        self._folder = folder
        self._writer = writer
        self._person = person

    def process(self, video: "Video", out: Path) -> Work:
        try:
            poses = self._writer.part_of(read_checked(self._dataset, video.id))
            if self._person is not None:
                poses = only(poses, rows_of(poses, self._person))
        except BadResult as error:
            raise VideoError(error.path, describe(error)) from None
        name = video.id + self._writer.suffix
        if refusal := self._writer.refusal(poses, self._folder / name):
            raise VideoError(self._folder / name, refusal)
        try:
            self._writer.write(poses, out / name)
        except Omitted as cause:
            return Work(value=str(cause))
        self._writer.publish(out / name, self._folder / name)
        return Work(frames=len(poses))

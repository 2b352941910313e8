"""`render --style` on a dataset: a conditioning video for each result."""

from dataclasses import dataclass
from pathlib import Path

from rayjobs.corpus.render import Look, check_place, drawn_frames, encoding_of
from rayjobs.dataset.poses import Poses
from rayjobs.errors import UsageError
from rayjobs.export.writer import Writer
from rayjobs.video.writer import encode_video, was_written_here


@dataclass
class ConditioningWriter(Writer):
    look: Look
    suffix = ".mp4"

    def refusal(self, poses: Poses, place: Path) -> str | None:
        try:
            check_place(poses.meta, place, None, may_be_a_source=True)
        except UsageError as error:
            return str(error)
        return None

    def write(self, poses: Poses, path: Path) -> None:
        encode_video(path, drawn_frames(poses, None, self.look), **encoding_of(poses, self.look))

    def remove(self, place: Path) -> None:
        if was_written_here(place):  # It may be a source that we refused to replace.
            super().remove(place)

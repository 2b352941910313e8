"""`render --style` on a dataset: a conditioning video for each result, and for Wan-Animate its face video."""

from dataclasses import dataclass
from pathlib import Path

from rayjobs.corpus import face_video
from rayjobs.corpus.alignment import fit
from rayjobs.corpus.render import Look, check_place, drawn_frames, encoding_of, fitted_size
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.loading import data_path, read_meta, read_result
from rayjobs.dataset.poses import Poses
from rayjobs.errors import UsageError
from rayjobs.export.writer import Omitted, Writer
from rayjobs.video.writer import encode_video, was_written_here


def writers_for(dataset: Path, look: Look, sources: Path | None) -> list[Writer]:
    drawing = ConditioningWriter(dataset, look)
    return [drawing, FaceWriter(dataset, look, sources)] if look.style == face_video.STYLE else [drawing]


def result_meta(dataset: Path, video_id: str) -> Meta:
    """A result of the SignVerse pipeline tells it only when it is read whole."""
    return read_meta(dataset, video_id) or read_result(data_path(dataset, video_id)).meta


@dataclass
class ConditioningWriter(Writer):
    dataset: Path
    look: Look
    suffix = ".mp4"

    def settings(self) -> dict[str, str | None]:
        look = self.look
        # In the words of earlier releases, whose size stretched, so that their drawings stay done.
        settings = {"look": f"Look(style={look.style!r}, size={look.size}, lossless={look.lossless})"}
        if look.size and not look.stretch:
            settings["fit"] = "padded"
        if look.reference:
            settings["align-to"] = look.reference.digest
        return {**settings, **_cleaning_settings(look)}

    def is_unaffected(self, names: set[str], video_id: str) -> bool:
        """To stretch and to fit are the same for a video that has the shape of the size."""
        size = self.look.size
        if names != {"fit"} or size is None or self.look.reference:
            return False
        try:
            meta = result_meta(self.dataset, video_id)
        except BadResult:
            return False
        return fitted_size((meta.width, meta.height), meta.pixel_ratio, size) == size

    def refusal(self, poses: Poses, place: Path) -> str | None:
        try:
            check_place(poses.meta, place, None, may_be_a_source=True)
            if self.look.reference:
                fit(poses, self.look.reference)
        except UsageError as error:
            return str(error)
        return None

    def write(self, poses: Poses, path: Path) -> None:
        encode_video(path, drawn_frames(poses, None, self.look), **encoding_of(poses, self.look))

    def remove(self, place: Path) -> None:
        if was_written_here(place):  # It may be a source that we refused to replace.
            super().remove(place)


@dataclass
class FaceWriter(Writer):
    dataset: Path
    look: Look
    sources: Path | None
    suffix = face_video.TAG + ConditioningWriter.suffix

    def settings(self) -> dict[str, str | None]:
        """A face video stays done when its source goes, and whatever size the drawing has."""
        return {
            "face": "lossless" if self.look.lossless else "lossy",
            "sources": str(self.sources) if self.sources else None,
            **_cleaning_settings(self.look),
        }

    def refusal(self, poses: Poses, place: Path) -> str | None:
        try:
            check_place(poses.meta, place, None, may_be_a_source=True)
        except UsageError as error:
            return str(error)
        return None

    def write(self, poses: Poses, path: Path) -> None:
        result_file = data_path(self.dataset, path.name.removesuffix(self.suffix))
        try:
            source = face_video.source_of(result_file, poses.meta, self.dataset, self.sources)
            frames = face_video.face_frames(poses, source, self.look)
        except face_video.NoFaceVideo as cause:
            raise Omitted(cause) from None
        encode_video(path, frames, **face_video.face_encoding(poses, self.look))


def _cleaning_settings(look: Look) -> dict[str, str]:
    given = {"fill-gaps": look.cleaning.fill_gaps, "smooth": look.cleaning.smooth}
    return {name: str(frames) for name, frames in given.items() if frames}

"""`render --style` on a dataset: a conditioning video for each result, and for Wan-Animate its face video."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rayjobs.corpus import face_video
from rayjobs.corpus.alignment import fit
from rayjobs.corpus.render import Look, check_place, drawn_frames, encoding_of, fitted_size, is_still
from rayjobs.corpus.spans import within
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.loading import data_path, read_meta, read_result
from rayjobs.dataset.poses import Poses
from rayjobs.errors import UsageError, VideoError
from rayjobs.export.writer import Omitted, Writer
from rayjobs.storage.reading import exists_now
from rayjobs.video.reader import Image
from rayjobs.video.writer import PNG, encode_video, was_written_here, write_picture


def writers_for(dataset: Path, look: Look, sources: Path | None) -> list[Writer]:
    drawing = ConditioningWriter(dataset, look)
    return [drawing, FaceWriter(dataset, look, sources)] if look.style == face_video.STYLE else [drawing]


def result_meta(dataset: Path, video_id: str) -> Meta:
    """A result of the SignVerse pipeline tells it only when it is read whole."""
    return read_meta(dataset, video_id) or read_result(data_path(dataset, video_id)).meta


@dataclass
class DrawingWriter(Writer):
    """What all renders share. The file of an image's result is a PNG, beside the place of a video."""

    dataset: Path
    look: Look
    suffix = ".mp4"

    def settings(self) -> dict[str, str | None]:
        look = self.look
        given = {
            "fill-gaps": look.cleaning.fill_gaps,
            "smooth": look.cleaning.smooth,
            "start-end": look.span and look.span.span,
        }
        return {name: str(value) for name, value in given.items() if value}

    def part_of(self, poses: Poses) -> Poses:
        try:
            return within(poses, self.look.span)
        except UsageError as error:
            raise VideoError(poses.meta.video_id, str(error)) from None

    def refusal(self, poses: Poses, place: Path) -> str | None:
        try:
            check_place(poses.meta, _file_of(poses, place), None, may_be_a_source=True)
        except UsageError as error:
            return str(error)
        return None

    def _encode(self, poses: Poses, path: Path, frames: Iterator[Image], encoding: dict[str, Any]) -> None:
        if is_still(poses.meta):
            write_picture(_file_of(poses, path), next(frames))
        else:
            encode_video(path, frames, **encoding)

    def publish(self, finished: Path, place: Path) -> None:
        picture = finished.with_suffix(PNG)
        if exists_now(picture):
            self._remove_ours(place)
            super().publish(picture, place.with_suffix(PNG))
        else:
            self._remove_ours(place.with_suffix(PNG))
            super().publish(finished, place)

    def exists(self, place: Path) -> bool:
        picture = place.with_suffix(PNG)
        return exists_now(place) or (exists_now(picture) and was_written_here(picture))

    def remove(self, place: Path) -> None:
        self._remove_ours(place)
        self._remove_ours(place.with_suffix(PNG))

    def _remove_ours(self, file: Path) -> None:
        if was_written_here(file):  # It may be a source that we refused to replace.
            super().remove(file)


def _file_of(poses: Poses, place: Path) -> Path:
    return place.with_suffix(PNG) if is_still(poses.meta) else place


class ConditioningWriter(DrawingWriter):
    def settings(self) -> dict[str, str | None]:
        look = self.look
        # In the words of earlier releases, whose size stretched, so that their drawings stay done.
        settings: dict[str, str | None] = {
            "look": f"Look(style={look.style!r}, size={look.size}, lossless={look.lossless})"
        }
        if look.size and not look.stretch:
            settings["fit"] = "padded"
        if look.reference:
            settings["align-to"] = look.reference.digest
        return settings | super().settings()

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
            if self.look.reference:
                fit(poses, self.look.reference)
        except UsageError as error:
            return str(error)
        return super().refusal(poses, place)

    def write(self, poses: Poses, path: Path) -> None:
        self._encode(poses, path, drawn_frames(poses, None, self.look), encoding_of(poses, self.look))


@dataclass
class FaceWriter(DrawingWriter):
    sources: Path | None
    suffix = face_video.TAG + DrawingWriter.suffix

    def settings(self) -> dict[str, str | None]:
        """A face video stays done when its source goes, and whatever size the drawing has."""
        return {
            "face": "lossless" if self.look.lossless else "lossy",
            "sources": str(self.sources) if self.sources else None,
            **super().settings(),
        }

    def write(self, poses: Poses, path: Path) -> None:
        result_file = data_path(self.dataset, path.name.removesuffix(self.suffix))
        try:
            source = face_video.source_of(result_file, poses.meta, self.dataset, self.sources)
            frames = face_video.face_frames(poses, source, self.look)
        except face_video.NoFaceVideo as cause:
            raise Omitted(cause) from None
        self._encode(poses, path, frames, face_video.face_encoding(poses, self.look))

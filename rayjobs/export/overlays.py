"""`render` on a dataset: each result's skeletons over its source."""

from dataclasses import dataclass
from pathlib import Path

from rayjobs.corpus.render import check_overlay_name, drawn_frames, encoding_of
from rayjobs.corpus.source_videos import origin_of, true_source
from rayjobs.dataset.loading import data_path
from rayjobs.dataset.poses import Poses
from rayjobs.dataset.provenance import MadeFrom
from rayjobs.errors import UsageError, VideoError
from rayjobs.export.conditioning import DrawingWriter
from rayjobs.inputs.rendered import OVERLAY_SETTING


@dataclass
class OverlayWriter(DrawingWriter):
    sources: Path | None

    def settings(self) -> dict[str, str | None]:
        """An overlay stays done when its source moves or goes."""
        look = self.look
        flags = {"lossless": look.lossless, "no-labels": not look.labels}
        return {
            OVERLAY_SETTING: "on black" if look.black else "on the source",
            **{name: "yes" for name, is_given in flags.items() if is_given},
            **super().settings(),
        }

    def outlasts_selection(self, made_from: MadeFrom) -> bool:
        """Overlays are for looking at, so a look at ten videos must not remove hours of earlier work."""
        return OVERLAY_SETTING in made_from.settings

    def refusal(self, poses: Poses, place: Path) -> str | None:
        try:
            check_overlay_name(poses.meta, place)
        except UsageError as error:
            return str(error)
        return super().refusal(poses, place)

    def write(self, poses: Poses, path: Path) -> None:
        source = None if self.look.black else self._source_of(poses, path.stem)
        self._encode(poses, path, drawn_frames(poses, source, self.look), encoding_of(poses, self.look))

    def _source_of(self, poses: Poses, video_id: str) -> Path:
        origin = origin_of(data_path(self.dataset, video_id))
        try:
            return true_source(poses.meta, origin, self.dataset, self.sources)
        except VideoError as error:
            advice = "name its folder with --source, or add --black"
            raise VideoError(error.path, f"{error.cause}; {advice}") from None

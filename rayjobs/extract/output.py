"""A dataset of poses, as the engine sees it."""

from pathlib import Path

from rayjobs.dataset import layout, settings
from rayjobs.dataset.clips import Clip
from rayjobs.dataset.formats.archive import BadResult, read_note
from rayjobs.dataset.loading import read_meta
from rayjobs.dataset.manifest.entries import Entry
from rayjobs.dataset.origin import ORIGIN_KEY, Origin
from rayjobs.dataset.provenance import WHOLE
from rayjobs.dataset.texts import has_text, replace_text
from rayjobs.engine.job import Output
from rayjobs.engine.messages import VideoFile
from rayjobs.extract.request import Request
from rayjobs.storage.leases import Leases


class PoseOutput(Output):
    segment_suffix = ".npz"

    def __init__(self, request: Request) -> None:
        self.folder = request.dataset
        self.settings = request.settings

    def open(self, leases: Leases) -> str:
        self.settings = settings.check(self.folder, self.settings, leases.has_company)
        return settings.digest(self.settings)

    def record_settings(self, leases: Leases) -> None:
        settings.store(self.folder, self.settings, leases)

    def is_complete(self, video_id: str) -> bool:
        return layout.is_complete(self.folder, video_id)

    def marker(self, video_id: str) -> Path:
        return layout.result_folder(self.folder, video_id) / layout.MARKER

    def origin(self, entry: Entry) -> Origin | None:
        path = layout.data_file(layout.result_folder(self.folder, entry.video_id))
        return Origin.parse(read_note(path).get(ORIGIN_KEY)) if path else None

    def span(self, entry: Entry) -> str | None:
        try:
            meta = read_meta(self.folder, entry.video_id)
        except BadResult:  # That is for `verify` to tell.
            return None
        return meta.clip.span if meta and meta.clip else WHOLE

    def has_text(self, entry: Entry) -> bool:
        return has_text(self.folder, entry.video_id, entry.text)

    def replace_text(self, entry: Entry) -> None:
        replace_text(self.folder, entry.video_id, entry.text)

    def delete_source(self, source: VideoFile, clips: list[Clip | None]) -> str | None:
        from rayjobs.extract.joining import delete

        return delete(source, clips)

    def remove_partial(self, video_id: str) -> None:
        layout.discard_partial(layout.result_folder(self.folder, video_id))

"""A dataset of poses, as the engine sees it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from rayjobs.dataset import layout, settings
from rayjobs.dataset.clips import Clip, FrameClip
from rayjobs.dataset.formats.archive import BadResult, read_note
from rayjobs.dataset.loading import read_meta
from rayjobs.dataset.origin import ORIGIN_KEY, Origin
from rayjobs.dataset.provenance import WHOLE
from rayjobs.dataset.results import marker_of_new, publish_result, read_back
from rayjobs.dataset.texts import has_text, replace_text
from rayjobs.engine.messages import Finalize, Stale
from rayjobs.engine.output import Output
from rayjobs.extract.request import Request
from rayjobs.inputs.entries import Entry
from rayjobs.inputs.video_file import VideoFile
from rayjobs.storage.leases import Leases
from rayjobs.storage.writing import remove


class PoseOutput(Output):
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

    def text_update(self, entry: Entry) -> Callable[[], None] | None:
        if has_text(self.folder, entry.video_id, entry.text):
            return None
        return partial(replace_text, self.folder, entry.video_id, entry.text)

    def publish(self, finished: Path, task: Finalize) -> str | None:
        video_id = task.source.video_id
        written = marker_of_new(finished) if task.read_back else None
        publish_result(finished, self.folder, video_id)
        if written and (problem := read_back(self.folder, video_id, written)):
            remove(self.marker(video_id))
            raise Stale(f"the result did not read back ({problem})")
        return self.delete_source(task.source, [task.source.entry.clip]) if task.delete_source else None

    def delete_source(self, source: VideoFile, clips: list[Clip | FrameClip | None]) -> str | None:
        from rayjobs.extract.deleting import delete

        return delete(source, clips)

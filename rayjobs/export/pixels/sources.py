"""Decoding each source once, for all of its samples."""

import tempfile
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from rayjobs.corpus.samples.sources import Item, Preparation
from rayjobs.corpus.source_videos import origin_of, true_source
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.loading import data_path, describe, read_meta, read_result, read_times
from rayjobs.dataset.source import source_video
from rayjobs.errors import FileError, VideoError
from rayjobs.export.pixels.contents import Contents
from rayjobs.export.pixels.sample import SampleWriter
from rayjobs.storage.writing import remove
from rayjobs.video.excerpts import read_sound
from rayjobs.video.pictures import Converter
from rayjobs.video.reader import IMAGES, Video


class _Clip(NamedTuple):
    item: Item
    numbers: range  # of the source's frames


@dataclass(frozen=True)
class SampleMaker:
    dataset: Path
    preparation: Preparation
    contents: Contents
    video_folder: Path | None

    def samples(self, items: Sequence[Item], problems: dict[str, str]) -> Iterator[tuple[Item, Path]]:
        """Yield each item with a folder of its files, which lasts until the next is asked for.

        An item that can't be made gets its cause in `problems` instead.
        """
        with tempfile.TemporaryDirectory(prefix="rayjobs-samples-") as scratch:
            for result, group in groupby(items, lambda item: item.result):
                own = list(group)
                try:
                    video, kept = self._open(result)
                except FileError as error:
                    problems |= dict.fromkeys((item.id for item in own), _cause(error))
                    continue
                clips = [
                    _Clip(one, kept[one.frames.start : one.frames.stop] if one.frames else kept)
                    for one in own
                ]
                for run in _runs(clips, video.timeline.cut_points(video.keyframes_s, 1)):
                    yield from self._decode(video, run, Path(scratch), problems)

    def _open(self, result: str) -> tuple[Video, range]:
        """Its source, and the number there of each of its frames."""
        poses_file = data_path(self.dataset, result)
        meta = read_meta(self.dataset, result) or read_result(poses_file).meta
        if len(read_times(self.dataset, result)[0]) != len(meta.kept_frames):
            raise BadResult(poses_file, "it has fewer frames than it should")
        source = true_source(meta, origin_of(poses_file), self.dataset, self.video_folder)
        return source_video(meta, source, read_index=True), meta.kept_frames

    def _decode(
        self, video: Video, run: list[_Clip], scratch: Path, problems: dict[str, str]
    ) -> Iterator[tuple[Item, Path]]:
        waiting = deque(run)
        writers: list[SampleWriter] = []
        convert = Converter(video.geometry)
        first, stop = run[0].numbers.start, max(clip.numbers[-1] for clip in run) + 1
        cause = f"{video.path}: it ends before the poses do; is it the same video?"
        try:
            with closing(video.select(first, stop, run[0].numbers.step)) as frames:
                for frame, numbers in frames:
                    image = None
                    for number in numbers:
                        while waiting and waiting[0].numbers.start == number:
                            writers += self._begin(waiting.popleft().item, scratch, problems)
                        if writers and image is None:  # Frames between clips are decoded, but not converted.
                            image = convert(frame)
                        for writer in list(writers):
                            assert image is not None
                            writer.add(image)
                            if writer.is_whole:
                                writers.remove(writer)
                                yield from self._finish(writer, video, problems)
        except VideoError as error:
            cause = _cause(error)
        finally:
            for writer in writers:
                writer.close()
        unfinished = [writer.item for writer in writers] + [clip.item for clip in waiting]
        problems |= dict.fromkeys((item.id for item in unfinished), cause)

    def _finish(
        self, writer: SampleWriter, video: Video, problems: dict[str, str]
    ) -> Iterator[tuple[Item, Path]]:
        has_sound = self.contents.audio and video.codec != IMAGES
        with closing(writer):
            try:
                writer.finish(read_sound(video.path, *writer.span_s) if has_sound else None)
            except VideoError as error:
                problems[writer.item.id] = _cause(error)
        if writer.item.id not in problems:
            yield writer.item, writer.folder
        remove(writer.folder)

    def _begin(self, item: Item, scratch: Path, problems: dict[str, str]) -> list[SampleWriter]:
        """Its writer, or none if its poses can't be used."""
        folder = Path(tempfile.mkdtemp(dir=scratch))
        try:
            return [SampleWriter(self.dataset, item, self.preparation, self.contents, folder)]
        except BadResult as error:
            problems[item.id] = _cause(error)
            return []


def _runs(clips: list[_Clip], keyframes: list[int]) -> Iterator[list[_Clip]]:
    """The clips in order, parted wherever a seek to a keyframe skips frames and decodes none again."""
    run: list[_Clip] = []
    last = 0
    for clip in sorted(clips, key=lambda clip: clip.numbers.start):
        if run and bisect_right(keyframes, clip.numbers.start) > bisect_right(keyframes, last + 1):
            yield run
            run = []
        run.append(clip)
        last = max(last, clip.numbers[-1])
    yield run


def _cause(error: FileError) -> str:
    return describe(error) if isinstance(error, BadResult) else str(error)

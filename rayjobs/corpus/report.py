"""The report: one page that needs nothing beside it. Its size does not grow with the dataset's."""

import base64
import stat
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import jinja2
import numpy as np

from rayjobs.console import duration
from rayjobs.corpus import flags, throughput
from rayjobs.corpus.datasets import random_sample
from rayjobs.corpus.page.histograms import histograms_of
from rayjobs.corpus.page.links import overlay_links
from rayjobs.corpus.page.timelines import lanes_of, read_presences
from rayjobs.corpus.source_videos import find_source
from rayjobs.corpus.stats import stats_of_row
from rayjobs.corpus.summaries import Summaries
from rayjobs.dataset.layout import refuse_as_output
from rayjobs.dataset.loading import read_part
from rayjobs.dataset.presence import ALL, STEPS
from rayjobs.dataset.quality import CROWD, SCORE_BINS, SKETCH_UNSEEN
from rayjobs.dataset.source import source_video
from rayjobs.engine.state.status import State
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.storage.reading import real_path, status_of
from rayjobs.storage.retries import briefly
from rayjobs.storage.writing import write_text_atomically
from rayjobs.video.draw import TRACK_COLOURS

FILE_NAME = "report.html"
_MAX_CAUSES, _MAX_IDS_PER_CAUSE = 100, 200
_PICTURES_PER_REASON, _PICTURE_SIDE = 20, 320
_SHEET_VIDEOS = 12


class Spread(NamedTuple):
    title: str
    unit: str
    labels: list[str]
    counts: list[int]


def check_place(out: Path) -> None:
    """The page replaces only a page: anything else might be a video, a manifest or a result."""
    refuse_as_output(out)
    if (status := status_of(out)) is None:
        return
    if stat.S_ISREG(status.st_mode):
        with out.open("rb") as file:
            start = file.read(64).lower()
        if (
            not start
            or start.startswith(b"<!doctype html")
            or real_path(out).suffix.lower() in (".html", ".htm")
        ):
            return
    raise UsageError(f"{out}: exists, and is not a page; choose another --out")


def write_report(out: Path, state: State, summaries: Summaries, overlays: Path) -> None:
    """`overlays` is the folder of the dataset's, which need not exist."""
    dataset = summaries.dataset
    qualities = summaries.qualities
    every_row = {video_id: flags.VideoRow.of(video_id, qualities[video_id]) for video_id in sorted(qualities)}
    doubtful, flagged = flags.most_flagged(list(every_row.values()))
    sampled = [every_row[video_id] for video_id in random_sample(every_row, _SHEET_VIDEOS)]
    worst = [
        row for reason in flags.REASONS for row in flags.worst_by(reason, doubtful, _PICTURES_PER_REASON)
    ]
    rows = flags.by_severity([*doubtful, *sampled])
    listed = [row.video_id for row in rows]
    segments = state.segments or throughput.segments_from_markers(dataset, qualities)
    page = _template().render(
        name=dataset.resolve().name,
        now=time.time(),
        state=state,
        counts=state.counts(),
        frames=sum(sum(quality.people) for quality in qualities.values()),
        duration_s=sum(quality.duration_s for quality in qualities.values()),
        causes=[*state.by_cause(), *_unreadable_by_cause(summaries)],
        max_causes=_MAX_CAUSES,
        max_ids=_MAX_IDS_PER_CAUSE,
        timeline=throughput.over_time(segments),
        devices=throughput.by_device(state.segments),
        spreads=_spreads(summaries) if qualities else [],
        histograms=histograms_of([stats_of_row(row) for row in every_row.values()]),
        rows=rows,
        numbers={video_id: number for number, video_id in enumerate(listed, 1)},
        worst=flags.worst_in_turn(doubtful, _SHEET_VIDEOS),
        sampled=sampled,
        presences=read_presences(dataset, listed),
        lanes_of=lanes_of,
        lane_size=(STEPS, ALL),
        overlays=overlay_links(out, dataset, overlays, listed),
        flagged=flagged,
        flag_columns=flags.FLAG_COLUMNS,
        pictures=_pictures(dataset, [*worst, *sampled]),
        rated=len(qualities),
        breaks_per_minute=flags.BREAKS_PER_MINUTE,
        sketch_height=SKETCH_UNSEEN,
        colours=TRACK_COLOURS,
    )
    # A file's name need not be valid UTF-8.
    write_text_atomically(out, page.encode(errors="backslashreplace").decode())


def _pictures(dataset: Path, rows: list[flags.VideoRow]) -> dict[str, str]:
    """For the videos whose sources can be read, the frame of the sketch, as a JPEG in base64."""
    numbers = {row.video_id: row.quality.sketch_frame for row in rows}
    pictures = {}
    for video_id, number in numbers.items():
        with suppress(RayjobsError, OSError), briefly():
            meta = read_part(dataset, video_id, range(1)).meta
            shown_width = meta.width * meta.pixel_ratio
            scale = _PICTURE_SIDE / max(shown_width, meta.height)
            size = max(2, 2 * round(shown_width * scale / 2)), max(2, 2 * round(meta.height * scale / 2))
            source = find_source(meta, dataset)
            for _, image in source_video(meta, source).read(number, number + 1, size=size) if source else ():
                jpeg = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 70])[1]
                pictures[video_id] = base64.b64encode(jpeg.tobytes()).decode()
    return pictures


def _unreadable_by_cause(summaries: Summaries) -> list[tuple[str, str, list[str]]]:
    groups = defaultdict(list)
    for video_id, cause in sorted(summaries.unreadable.items()):
        groups[cause].append(video_id)
    return [("unreadable", cause, video_ids) for cause, video_ids in groups.items()]


def _spreads(summaries: Summaries) -> list[Spread]:
    def total(name: str) -> list[int]:
        return list(np.sum([getattr(quality, name) for quality in summaries.qualities.values()], 0).tolist())

    scores = [f"{low / SCORE_BINS:.1f}".removeprefix("0") for low in range(SCORE_BINS)]
    return [
        Spread("People a frame", "frames", [*map(str, range(CROWD)), f"{CROWD}+"], total("people")),
        Spread("Body confidence", "bodies", scores, total("body")),
        Spread("Hand confidence", "hands", scores, total("hands")),
        Spread("Face confidence", "faces", scores, total("face")),
    ]


def _video_time(seconds: float) -> str:
    """As a player shows it, and as --start takes it."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=lambda value: f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}",
        percent=lambda share: f"{share:.0%}",
        clock=lambda moment: time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment)),
        duration=duration,
        video_time=_video_time,
    )
    return environment.get_template("report.html")

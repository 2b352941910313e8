"""`rayjobs stats` and `export`: from a finished dataset to what a model trains on."""

import re
import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

from typer import Argument, Exit, Option

from rayjobs.cli import command, options
from rayjobs.cli.corpus import Cluster, Dataset, Local, workers
from rayjobs.console import counted, printable, printable_lines, say
from rayjobs.dataset import splits
from rayjobs.errors import UsageError
from rayjobs.export import formats
from rayjobs.storage.reading import is_folder, real_path

if TYPE_CHECKING:
    from rayjobs.corpus.samples.sources import Preparation, Source
    from rayjobs.export.shard_formats.base import ShardFormat
    from rayjobs.export.videos import Export, ExportSummary

MAX_SIDE = 8192
_DRAWING_WEIGHT = 100  # Drawing and encoding a frame takes at least so many times as long as reading it.

Target = StrEnum("Target", formats.names())  # type: ignore[misc]
Style = Literal["dwpose", "mimicmotion", "wan"]
Where = Annotated[str | None, Option(metavar="CONDITION", help='On the columns of stats: "frames >= 48".')]
Person = Annotated[
    str | None,
    Option(metavar="WHO", help="Keep one: largest, signer, dominant, a track's id, or FILE.py:FUNCTION."),
]
Clips = Annotated[Path | None, Option(metavar="TABLE", help="Cut whole videos into this table's clips.")]
Captions = Annotated[Path | None, Option(metavar="DIR|PATTERN", help="Cut them by .vtt or .srt files.")]
Split = Annotated[str | None, Option(metavar="NAME", help="Of shards. [default: train]")]
Force = Annotated[
    bool, Option("--force", help="Replace what another table, or other code for --person, has made.")
]


@command()
def stats(
    dataset: Annotated[Path, Argument(help="A native, SignVerse or Parquet dataset's folder.")],
    person: Person = None,
    where: Where = None,
    clips: Clips = None,
    columns: options.Columns = None,
    captions: Captions = None,
    split: Split = None,
    local: Local = False,
    cluster: Cluster = None,
) -> None:
    """Print CSV with a row for each result: its length, people, hands, face, confidence and flags."""
    from rayjobs.corpus.samples.cleaning import Cleaning
    from rayjobs.corpus.samples.corpus import open_source
    from rayjobs.corpus.samples.selection import Selection
    from rayjobs.corpus.samples.sources import Preparation, Results
    from rayjobs.corpus.stats import write_csv

    condition = Selection(clips, columns, captions, where).condition()
    selection = Selection(clips, columns, captions)
    preparation = Preparation.of(person, None, Cleaning())
    source = open_source(dataset, preparation, split)
    if isinstance(source, Results):
        source = _results(source.path, preparation, not selection.cuts, local, cluster)
    items, skipped = selection.items(source)
    rows = list(zip(items, source.stats(items), strict=True))
    skipped |= {item.id: row for item, row in rows if isinstance(row, str)}
    kept = [
        (item, row)
        for item, row in rows
        if not isinstance(row, str) and (not condition or condition.holds(row))
    ]
    spans = {item.id: clip for item, _ in kept if (clip := item.clip or source.clip_of(item.result))}
    tracks = {item.id: item.track for item, _ in kept if item.track is not None and not person}
    write_csv([row for _, row in kept], spans, tracks, sys.stdout)
    list_skipped(skipped)
    raise Exit(1 if skipped else 0)


@command()
def export(
    dataset: Dataset,
    to: Annotated[Target, Option(help="The format to write.", case_sensitive=False)],
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="DIR", help="Where to write. [default: DATASET-FORMAT]"),
    ] = None,
    main_person: Annotated[bool, Option("--main-person", help="The same as --person dominant.")] = False,
    person: Person = None,
    where: Where = None,
    clips: Clips = None,
    columns: options.Columns = None,
    captions: Captions = None,
    parts: Annotated[
        str | None, Option(metavar="NAME,...", help="Of body, feet, face, left_hand and right_hand.")
    ] = None,
    fill_gaps: Annotated[int, Option(min=0, metavar="N", help="Interpolate gaps of up to N frames.")] = 0,
    smooth: Annotated[int, Option(min=0, metavar="N", help="Average over N frames, an odd number.")] = 0,
    normalize: Annotated[Literal["shoulders"] | None, Option(help="Centre and scale by them.")] = None,
    shard_size: Annotated[float, Option(min=0.001, max=4000, metavar="MB", help="Of each shard.")] = 500,
    crop: Annotated[
        list[str] | None,
        Option(metavar="PART=WxH", help="A video of the person, face, left_hand or right_hand. Repeatable."),
    ] = None,
    style: Annotated[Style | None, Option(help="A video of that model's drawing of the poses.")] = None,
    audio: Annotated[bool, Option("--audio", help="Each clip's sound.")] = False,
    source: Annotated[
        Path | None, Option(metavar="DIR", help="The folder of the source videos, if they have moved.")
    ] = None,
    split: Split = None,
    force: Force = False,
    keep_results: options.KeepResults = False,
    local: Local = False,
    cluster: Cluster = None,
) -> None:
    """Convert a dataset's finished videos into a new folder. Run again, it writes only what has changed.

    The options from --clips on are for --to parquet, webdataset and folder, and those from --crop to --source
    for the last two.
    """
    from rayjobs.corpus.datasets import require_dataset
    from rayjobs.corpus.samples.cleaning import Cleaning
    from rayjobs.corpus.samples.person import DOMINANT
    from rayjobs.corpus.samples.selection import Selection
    from rayjobs.corpus.samples.sources import Preparation
    from rayjobs.dataset.provenance import Consent
    from rayjobs.export.videos import Export, ExportSummary

    require_dataset(dataset)
    dataset = real_path(dataset)
    out = real_path(out or f"{dataset}-{to}")
    selection = Selection(clips, columns, captions, where)
    if main_person and person:
        raise UsageError("--main-person is --person dominant, so give just one of them")
    preparation = Preparation.of(
        DOMINANT if main_person else person, parts, Cleaning(fill_gaps, smooth, normalize)
    )
    consent = Consent(force, keep_results)
    has_pixels = to in (formats.WEBDATASET, formats.FOLDER)
    if (crop or style or audio or source) and not has_pixels:
        raise UsageError("--crop, --style, --audio and --source are for --to webdataset or folder")
    if to not in formats.SHARDED:
        if selection.cuts or split or preparation != Preparation(preparation.person):
            raise UsageError(
                "clips, parts, cleaning and splits are for --to parquet, webdataset or folder; "
                "other formats hold whole results"
            )
        export_each(Export(dataset, out, to.value, preparation.person, None, consent), where, local, cluster)

    from rayjobs.export.shard_formats.parquet import Parquet
    from rayjobs.export.sharding import ShardExport

    format = (
        _with_pixels(to, preparation, crop or [], style, audio, source)
        if has_pixels
        else Parquet(preparation)
    )
    shard_bytes = round(shard_size * 1e6)
    job = ShardExport(dataset, out, format, shard_bytes, split or splits.DEFAULT, clips or captions, consent)
    job.check()
    results = _results(
        dataset, preparation.with_a_person(), bool(where) and not selection.cuts, local, cluster
    )
    items, skipped = selection.items(results)
    if not items:
        list_skipped(skipped)
        raise _nothing_to_do(dataset, where)
    due = list(dict.fromkeys(item.result for shard in job.plan(items).due for item in shard.items))
    summary = ExportSummary()
    with workers("export", dataset, due, local, cluster, format.work) as on_ray:
        _list_problems(job.run(items, summary, on_ray=on_ray), "exported")
    list_skipped(skipped)
    summary.problems |= skipped
    _finish(f"{counted(summary.written, 'sample')} exported", summary, out)


def _with_pixels(
    to: str, preparation: "Preparation", crops: list[str], style: str | None, audio: bool, source: Path | None
) -> "ShardFormat":
    from rayjobs.corpus.framing import CROPS
    from rayjobs.export.pixels.contents import Contents
    from rayjobs.export.shard_formats.webdataset import Folder, WebDataset

    if preparation.cleaning.normalize:
        raise UsageError(f"--to {to} gives poses in their crop's pixels, so it takes no --normalize")
    if source and not is_folder(source):
        raise UsageError(f"{source}: no such folder")
    sizes = {}
    for text in crops:
        name, _, size = text.partition("=")
        if name not in CROPS or name in sizes:
            raise UsageError(
                f"--crop {text}: give each of {', '.join(CROPS)} once at most, as in face=512x512"
            )
        sizes[name] = picture_size(f"--crop {name}", size)
    contents = Contents(dict(sorted(sizes.items())), style, audio)
    kind = WebDataset if to == formats.WEBDATASET else Folder
    return kind(preparation, contents, source and source.absolute())


def picture_size(flag: str, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9][0-9]{0,3})[xX]([1-9][0-9]{0,3})", text)
    if not match or max(map(int, match.groups())) > MAX_SIDE:
        raise UsageError(
            f"{flag} must be a width and a height of up to {MAX_SIDE}, as in 576x1024, not '{text}'"
        )
    return int(match[1]), int(match[2])


def _results(
    dataset: Path, preparation: "Preparation", wants_figures: bool, local: bool, cluster: str | None
) -> "Source":
    """For figures, results without a summary of their own are read first, on Ray if they are many."""
    from rayjobs.corpus.samples.sources import Results
    from rayjobs.corpus.summaries import Summaries
    from rayjobs.dataset.layout import completed_ids

    if not wants_figures:
        return Results(dataset, preparation)
    summaries = Summaries.gather(dataset, list(completed_ids(dataset)))
    with workers("stats", dataset, summaries.missing, local, cluster) as on_ray:
        summaries.complete(on_ray=on_ray)
    return Results(dataset, preparation, summaries)


def export_each(
    job: "Export", where: str | None, local: bool, cluster: str | None, sample: int | None = None
) -> NoReturn:
    from rayjobs.corpus.datasets import random_sample
    from rayjobs.corpus.samples.selection import Selection
    from rayjobs.corpus.samples.sources import Preparation
    from rayjobs.corpus.verify import list_results
    from rayjobs.export.videos import ExportSummary

    selection = Selection(where=where)
    job.check()
    if where:
        items, unreadable = selection.items(
            _results(job.dataset, Preparation(job.person), True, local, cluster)
        )
        finished = [*(item.id for item in items), *unreadable]  # Those then fail, with their causes.
    else:
        finished, _ = list_results(job.dataset)
    if not finished:
        raise _nothing_to_do(job.dataset, where)
    if sample:
        finished = sorted(random_sample(finished, sample))
    name, weight = ("render", _DRAWING_WEIGHT) if job.look else ("export", 1)
    summary = ExportSummary()
    with workers(name, job.dataset, job.due(finished), local, cluster, weight) as on_ray:
        _list_problems(job.run(finished, summary, on_ray=on_ray), f"{name}ed")
    _finish(f"{counted(summary.written, 'video')} {name}ed", summary, job.out)


def _nothing_to_do(dataset: Path, where: str | None) -> UsageError:
    cause = f"no sample meets --where {where!r}" if where else "there is no sample to write"
    return UsageError(f"{dataset}: {cause}; nothing was changed")


def _list_problems(problems: Iterable[tuple[str, str]], verb: str) -> None:
    for video_id, problem in problems:
        say(printable(f"{video_id}: not {verb}: {problem}"))


def list_skipped(skipped: dict[str, str]) -> None:
    from rayjobs.engine.state.failures import failure_lines

    for cause in dict.fromkeys(skipped.values()):
        names = [(name, ()) for name, own in skipped.items() if own == cause]
        say(printable_lines("\n".join(failure_lines("left out", cause, names))))


def _finish(headline: str, summary: "ExportSummary", out: Path) -> NoReturn:
    counts = {
        "already there": summary.kept,
        "no longer wanted and removed": summary.removed,
        "failed": len(summary.problems),
    }
    say(", ".join([headline, *(f"{count:,} {what}" for what, count in counts.items() if count)]))
    print(printable(str(out)))
    raise Exit(1 if summary.problems else 0)

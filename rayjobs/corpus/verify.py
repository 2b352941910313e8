"""Checking every result of a dataset, and marking the bad ones to be extracted again."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rayjobs.corpus.datasets import marker_stamp
from rayjobs.dataset import layout, settings
from rayjobs.dataset.formats.archive import BadResult, Unreadable
from rayjobs.dataset.loading import describe, read_checked
from rayjobs.engine.calls import CallFailed, call_for_each
from rayjobs.engine.state.journal import Journal
from rayjobs.storage.writing import publish


@dataclass(frozen=True)
class Finding:
    video_id: str
    problem: str
    is_damage: bool  # False where the result may be sound, but cannot be read here
    marker_stamp: int | None


def list_results(dataset: Path) -> tuple[list[str], list[str]]:
    """The ids whose markers say that they are finished, and the ids that have poses but no marker."""
    finished, unfinished = [], []
    for video_id in sorted(layout.video_ids(dataset)):
        if marker_stamp(dataset, video_id) is not None:
            finished.append(video_id)
        elif layout.data_file(layout.result_folder(dataset, video_id)):
            unfinished.append(video_id)
    return finished, unfinished


def verify(dataset: Path, video_ids: Sequence[str], *, on_ray: bool) -> Iterator[Finding]:
    by_settings: dict[str, list[tuple[str, int | None]]] = defaultdict(list)
    examine = partial(_examine, dataset.absolute())
    ids = {video_id: video_id for video_id in video_ids}
    for video_id, result in call_for_each(examine, ids, dataset.absolute(), on_ray=on_ray, verb="checked"):
        if isinstance(result, CallFailed):
            yield Finding(video_id, result.cause, is_damage=False, marker_stamp=None)
            continue
        stamp, found = result
        if isinstance(found, Finding):
            yield found
        else:
            by_settings[found].append((video_id, stamp))
    yield from _odd_ones_out(dataset, by_settings)


def _examine(dataset: Path, video_id: str) -> tuple[int | None, Finding | str]:
    """The marker's stamp, and what is wrong or else the result's settings in JSON."""
    stamp = marker_stamp(dataset, video_id)
    try:
        read_checked(dataset, video_id)
    except BadResult as error:
        return stamp, Finding(video_id, describe(error), not isinstance(error, Unreadable), stamp)
    return stamp, json.dumps(settings.of_result(dataset, video_id), sort_keys=True)


def _odd_ones_out(dataset: Path, by_settings: dict[str, list[tuple[str, int | None]]]) -> Iterator[Finding]:
    """A dataset's own value is the recorded one, unless no result has that: then it is the commonest."""
    groups = [(json.loads(text), videos) for text, videos in sorted(by_settings.items())]
    recorded, own = settings.recorded(dataset) if len(groups) > 1 else {}, {}
    for name in {name for values, _ in groups for name in values}:
        seen = [(values[name], len(videos)) for values, videos in groups if name in values]
        ranks = [
            (value == recorded.get(name), sum(n for one, n in seen if one == value)) for value, _ in seen
        ]
        own[name] = seen[ranks.index(max(ranks))][0]
    for values, videos in groups:
        differences = ", ".join(
            f"{settings.flag(name)} {settings.shown(value)} (the dataset has {settings.shown(own[name])})"
            for name, value in values.items()
            if value != own[name]
        )
        if differences:
            yield from (
                Finding(key, f"made with {differences}", True, stamp) for key, stamp in sorted(videos)
            )


def repair(dataset: Path, findings: Sequence[Finding]) -> int:
    """Set aside the markers of damaged results, and count them. Their poses stay until new ones are whole."""
    # An extraction that is running may have replaced a result since it was checked.
    damaged = (one for one in findings if one.is_damage and one.marker_stamp)
    due = [one for one in damaged if one.marker_stamp == marker_stamp(dataset, one.video_id)]
    if due:
        with closing(Journal(dataset)) as journal:
            for finding in due:
                journal.reset(finding.video_id, finding.problem)
                folder = layout.result_folder(dataset, finding.video_id)
                publish(folder / layout.MARKER, folder / layout.REJECTED_MARKER)
    return len(due)

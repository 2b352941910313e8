"""Checking every result of a dataset, and marking the bad ones to be extracted again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rayjobs.corpus.spread import each_video, marker_stamp
from rayjobs.dataset import layout
from rayjobs.dataset.formats.archive import BadResult, Unreadable
from rayjobs.dataset.loading import describe, read_checked
from rayjobs.dataset.state.journal import Journal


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
    results = each_video(partial(_examine, dataset.absolute()), video_ids, on_ray=on_ray, verb="checked")
    return (finding for _, finding in results if finding)


def _examine(dataset: Path, video_id: str) -> Finding | None:
    stamp = marker_stamp(dataset, video_id)
    try:
        read_checked(dataset, video_id)
    except BadResult as error:
        return Finding(video_id, describe(error), not isinstance(error, Unreadable), stamp)
    return None


def repair(dataset: Path, findings: Sequence[Finding]) -> int:
    """Set aside the markers of damaged results, and count them. Their poses stay until new ones are whole."""
    journal, count = None, 0
    for finding in findings:
        # An extraction that is running may have replaced the result since it was checked.
        if (
            finding.is_damage
            and finding.marker_stamp
            and finding.marker_stamp == marker_stamp(dataset, finding.video_id)
        ):
            journal = journal or Journal(dataset)
            journal.reset(finding.video_id, finding.problem)
            folder = layout.result_folder(dataset, finding.video_id)
            (folder / layout.MARKER).replace(folder / layout.REJECTED_MARKER)
            count += 1
    return count

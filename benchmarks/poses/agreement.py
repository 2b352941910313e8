"""How close each preset stays to the default mode, beside how close rtmlib's tracker stays to plain rtmlib.

People are paired one to one within a frame, nearest first. One counts as found if half of its points
lie within a quarter of its box's diagonal. A confident keypoint agrees if it lies within 5% of that diagonal.
The sure people are those whose box scored 0.5 or more; rtmlib gives no such score.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.support.clips import OPENCV_SAMPLES, pose2sim_clips
from benchmarks.support.contenders import (
    ON_OPENVINO,
    RAYJOBS_DEFAULT,
    RAYJOBS_FAST,
    RAYJOBS_FASTEST,
    RTMLIB,
    RTMLIB_TRACKER,
    Trial,
)
from benchmarks.support.edits import MOST_FRAMES, edited, lively_clips
from benchmarks.support.harness import print_table, say
from benchmarks.support.networks import add_input_options, trained_pair
from rayjobs.pose import agreement
from rayjobs.pose.interpolation import SURE_SCORE

SHORTCUTS = {
    RAYJOBS_FAST: RAYJOBS_DEFAULT,
    RAYJOBS_FASTEST: RAYJOBS_DEFAULT,
    RAYJOBS_FASTEST + ON_OPENVINO: RAYJOBS_DEFAULT,
    RTMLIB_TRACKER: RTMLIB,
}


def frames_of(path: Path) -> Iterator[tuple[np.ndarray, ...]]:
    with np.load(path) as saved:
        arrays = [saved[name] for name in ("keypoints", "scores", "boxes")]
        arrays.append(saved.get("box_scores", np.zeros(len(arrays[0]))))
        for first, last in pairwise(saved["person_offsets"]):
            yield tuple(array[first:last] for array in arrays)


def compare(reference: Path, shortcut: Path, same_point: float = agreement.SAME_POINT) -> Counter[str]:
    counts: Counter[str] = Counter()
    for (*people, box_scores), (others, *_) in zip(frames_of(reference), frames_of(shortcut), strict=True):
        counts.update(agreement.compare(*people, others, same_point))
        sure = agreement.compare(*(array[box_scores >= SURE_SCORE] for array in people), others)
        counts.update(sure=sure["people"], sure_found=sure["found"])
    counts["points_of_found"] = sum(counts[part] for part in agreement.PARTS)
    counts["close"] = sum(counts[f"{part} close"] for part in agreement.PARTS)
    return counts


def row(clip: str, contender: str, counts: Counter[str]) -> list[str]:
    shares = (
        ("found", "people"),
        ("sure_found", "sure"),
        ("close", "points_of_found"),
        ("close", "points"),
        ("hands close", "hands"),
    )
    cells = (f"{counts[part] / counts[whole]:.1%}" if counts[whole] else "-" for part, whole in shares)
    return [clip, contender, str(counts["people"]), *cells, str(counts["extra"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_input_options(parser)
    parser.add_argument(
        "videos", nargs="*", type=Path, help="by default, those on which the rules were chosen"
    )
    parser.add_argument(
        "--held-out",
        type=Path,
        nargs="?",
        const=OPENCV_SAMPLES,
        metavar="DIR",
        help="OpenCV's sample videos, on which no rule was chosen",
    )
    options = parser.parse_args()

    pair = trained_pair(options.standin)
    if options.held_out:
        videos = [
            *(clips := [options.held_out / name for name in ("Megamind.avi", "vtest.avi")]),
            *edited(clips),
        ]
    elif not (videos := options.videos):
        videos = [*filter(None, [options.clip]), *pose2sim_clips("SinglePerson", "MultiPerson")]
        videos += [*edited(videos[::2]), *lively_clips(), *edited(lively_clips())]
    shares = "found", "of the sure", "keypoints, of those found", "of all", "hands, of those found"
    rows = [["clip", "contender", "people", *shares, "extra people"]]
    totals = {contender: Counter[str]() for contender in SHORTCUTS}
    with tempfile.TemporaryDirectory() as folder:
        for video in videos:
            say(f"comparing on {video.name}")
            trial = Trial(pair, video.absolute(), MOST_FRAMES, options.provider, warm_up_frames=0)
            results = {name: Path(folder, f"{name}.npz") for name in {*SHORTCUTS, *SHORTCUTS.values()}}
            for contender, path in results.items():
                trial.rate(contender, path)
            for contender, plain in SHORTCUTS.items():
                counts = compare(results[plain], results[contender])
                totals[contender].update(counts)
                rows.append(row(video.stem, contender, counts))
    rows += [row("all", contender, counts) for contender, counts in totals.items()]
    print_table(f"Agreement with detection on every frame, {pair.label}, {options.provider}", rows)


if __name__ == "__main__":
    main()

"""How close --fast stays to the default mode, beside how close rtmlib's tracker stays to plain rtmlib.

People are paired one to one within a frame, nearest first. One counts as found if half of its points
lie within a quarter of its box's diagonal. A confident keypoint agrees if it lies within 5% of that diagonal.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.clips import pose2sim_clips
from benchmarks.contenders import RAYJOBS_DEFAULT, RAYJOBS_FAST, RTMLIB, RTMLIB_TRACKER, Trial
from benchmarks.harness import print_table, say
from benchmarks.networks import add_input_options, trained_pair
from rayjobs.people import CONFIDENT

SAME_PERSON, SAME_POINT = 0.25, 0.05
ALL_FRAMES = 2**30
SHORTCUTS = {RAYJOBS_FAST: RAYJOBS_DEFAULT, RTMLIB_TRACKER: RTMLIB}


def frames_of(path: Path) -> Iterator[tuple[np.ndarray, ...]]:
    with np.load(path) as saved:
        arrays = [saved[name] for name in ("keypoints", "scores", "boxes")]
        for first, last in pairwise(saved["person_offsets"]):
            yield tuple(array[first:last] for array in arrays)


def compare(reference: Path, shortcut: Path, same_point: float = SAME_POINT) -> Counter[str]:
    counts: Counter[str] = Counter()
    for (points, scores, boxes), (others, *_) in zip(frames_of(reference), frames_of(shortcut), strict=True):
        confident = scores > CONFIDENT
        counts.update(people=len(points), extra=len(others), points=int(confident.sum()))
        diagonals = np.linalg.norm(boxes[:, 2:] - boxes[:, :2], axis=1)
        distances = np.linalg.norm(points[:, None] - others[None], axis=-1) / diagonals[:, None, None]
        apart = np.median(distances, axis=-1)
        while apart.size and apart.min() <= SAME_PERSON:
            person, other = np.unravel_index(apart.argmin(), apart.shape)
            close = distances[person, other, confident[person]] <= same_point
            counts.update(found=1, extra=-1, points_of_found=len(close), close=int(close.sum()))
            apart[person] = apart[:, other] = np.inf
    return counts


def row(clip: str, contender: str, counts: Counter[str]) -> list[str]:
    shares = (("found", "people"), ("close", "points_of_found"), ("close", "points"))
    cells = (f"{counts[part] / counts[whole]:.1%}" if counts[whole] else "-" for part, whole in shares)
    return [clip, contender, str(counts["people"]), *cells, str(counts["extra"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_input_options(parser)
    parser.add_argument("videos", nargs="*", type=Path, help="by default, --clip and Pose2Sim's eight")
    options = parser.parse_args()

    pair = trained_pair(options.standin)
    videos = options.videos or [*filter(None, [options.clip]), *pose2sim_clips("SinglePerson", "MultiPerson")]
    rows = [["clip", "contender", "people", "found", "keypoints, of those found", "of all", "extra people"]]
    totals = {contender: Counter[str]() for contender in SHORTCUTS}
    with tempfile.TemporaryDirectory() as folder:
        reference, shortcut = Path(folder, "reference.npz"), Path(folder, "shortcut.npz")
        for video in videos:
            say(f"comparing on {video.name}")
            trial = Trial(pair, video.absolute(), ALL_FRAMES, options.provider, warm_up_frames=0)
            for contender, plain in SHORTCUTS.items():
                trial.rate(plain, reference)
                trial.rate(contender, shortcut)
                counts = compare(reference, shortcut)
                totals[contender].update(counts)
                rows.append(row(video.stem, contender, counts))
    rows += [row("all", contender, counts) for contender, counts in totals.items()]
    print_table(f"Agreement with detection on every frame, {pair.label}, {options.provider}", rows)


if __name__ == "__main__":
    main()

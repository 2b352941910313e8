"""Which is closer to the truth, for a point that scores 0.3 or less: its measured place, or the interpolated one.

Runs of one to three frames of real clips are blurred, darkened or partly covered. The truth is where the model
puts a point in the clean frame, if it is sure of it there. Errors are shares of the person's size.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from benchmarks.support.clips import pose2sim_clips
from benchmarks.support.edits import lively_clips
from benchmarks.support.harness import print_table, say
from benchmarks.support.networks import add_input_options, trained_pair
from rayjobs import Estimator, read_frames
from rayjobs.corpus.samples.cleaning import Cleaning
from rayjobs.people import CONFIDENT, LEFT_WRIST, RIGHT_WRIST, People, sizes_of

SCORES = (0, 0.05, 0.1, 0.2, CONFIDENT)
SURE = 0.6


def spoilt(image: np.ndarray, clean: People, random: np.random.Generator) -> np.ndarray:
    size = float(sizes_of(clean.boxes)[0])
    kind = random.integers(3)
    if kind == 0:
        return cv2.blur(image, (int(size * random.uniform(0.03, 0.15)), 3))
    if kind == 1:
        return (
            (image * random.uniform(0.05, 0.2) + random.normal(8, 4, image.shape))
            .clip(0, 255)
            .astype(np.uint8)
        )
    wrist = clean.keypoints[0, random.choice([LEFT_WRIST, RIGHT_WRIST])] + random.normal(0, size / 20, 2)
    return cv2.circle(image.copy(), wrist.astype(int), int(size * random.uniform(0.05, 0.15)), (90,) * 3, -1)


def errors(estimator: Estimator, clip: Path) -> Iterator[tuple[float, ...]]:
    """For each doubtful point: its score, and the errors of the measured place, the interpolated one and ours."""
    random = np.random.default_rng(0)
    images = [image for _, image in read_frames(clip)]
    clean = estimator(images)
    for start in range(1, len(images) - 4):
        stop = start + 1 + start % 3
        if any(len(people) != 1 for people in clean[start - 1 : stop + 1]):
            continue
        seen = estimator([spoilt(images[at], clean[at], random) for at in range(start, stop)])
        if any(len(people) != 1 for people in seen):
            continue
        truth = People.concatenate(clean[start - 1 : stop + 1])
        given = People.concatenate([clean[start - 1], *seen, clean[stop]])
        between = np.linspace(given.keypoints[0], given.keypoints[-1], len(given))
        ours = Cleaning(fill_gaps=3).apply(given.keypoints, given.scores)[..., :2]
        is_gap = (given.scores[1:-1] <= CONFIDENT).all(axis=0) & (truth.scores > SURE).all(axis=0)
        counts = is_gap & (given.scores > 0) & (given.scores <= CONFIDENT)
        size = sizes_of(truth.boxes).mean()
        apart = (
            np.linalg.norm(one - truth.keypoints, axis=-1) / size for one in (given.keypoints, between, ours)
        )
        yield from zip(*(values[counts] for values in (given.scores, *apart)), strict=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_input_options(parser)
    options = parser.parse_args()
    clips = [*filter(None, [options.clip]), *pose2sim_clips("SinglePerson"), lively_clips()[0]]
    rows = [["model", "score", "points", "measured is closer", "measured", "interpolated", "fill_gaps"]]
    for model in (str(trained_pair(options.standin).folder), "holistic"):
        say(f"measuring {model}")
        estimator = Estimator(model, provider=options.provider, tight_detector=True)
        by_score = defaultdict(list)
        for score, *apart in (one for clip in clips for one in errors(estimator, clip)):
            by_score[next(pair for pair in pairwise(SCORES) if score <= pair[1] + 1e-6)].append(apart)
        for (low, high), found in sorted(by_score.items()):
            apart = np.array(found)
            closer = f"{np.mean(apart[:, 0] < apart[:, 1]):.0%}"
            means = (f"{mean:.3f}" for mean in apart.mean(axis=0))
            rows.append([Path(model).name, f"{low} to {high}", str(len(apart)), closer, *means])
    print_table("Mean errors of doubtful points", rows)


if __name__ == "__main__":
    main()

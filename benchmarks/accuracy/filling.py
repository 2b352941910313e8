"""For a point that scores 0.3 or less, whether its measured or its interpolated place is closer.

Runs of one to three frames of real clips are blurred, darkened or covered about a wrist. The truth is where
the model puts a point in the clean frame, if it is sure of it there. Errors are shares of the person's size.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, pairwise, starmap
from pathlib import Path

import cv2
import numpy as np

from benchmarks.support.clips import padded, pose2sim_clips
from benchmarks.support.harness import print_table, say
from benchmarks.support.networks import add_input_options, trained_pair
from rayjobs import Estimator, read_frames
from rayjobs.corpus.samples.cleaning import Cleaning
from rayjobs.people import CONFIDENT, LEFT_WRIST, RIGHT_WRIST, People, sizes_of

SCORES = (0, 0.1, 0.2, CONFIDENT)
SURE = 0.6
SIZE = (540, 720)


def spoilt(image: np.ndarray, clean: People, random: np.random.Generator) -> np.ndarray:
    """About one of the wrists."""
    size = float(sizes_of(clean.boxes)[0])
    wrist = clean.keypoints[0, random.choice([LEFT_WRIST, RIGHT_WRIST])] + random.normal(0, size / 20, 2)
    radius = int(size * random.uniform(0.1, 0.5))
    is_near = cv2.circle(np.zeros(image.shape[:2], np.uint8), wrist.astype(int), radius, 1, cv2.FILLED)
    length = int(size * random.uniform(0.03, 0.2))
    kinds = [
        lambda: cv2.blur(image, (length, 3)),
        lambda: cv2.blur(image, (3, length)),
        lambda: image // random.integers(3, 12, dtype=np.uint8),
        lambda: np.full_like(image, 90),
    ]
    return cv2.copyTo(kinds[random.integers(len(kinds))](), is_near, image.copy())


def runs(estimator: Estimator, clip: Path, count: int) -> Iterator[tuple[People, People]]:
    """One person, a row for each frame: in a spoilt run between two clean frames, and in truth."""
    random = np.random.default_rng(0)
    images = [padded(image, SIZE) for _, image in read_frames(clip)]
    clean = estimator(images)
    for _ in range(count):
        length, step = random.integers(3, 6), random.integers(1, 3)  # A step of 2 doubles every speed.
        numbers = random.integers(len(images) - (length - 1) * step) + step * np.arange(length)
        truth = [clean[at] for at in numbers]
        if all(len(people) == 1 for people in truth):
            seen = estimator([spoilt(images[at], clean[at], random) for at in numbers[1:-1]])
            if all(len(people) == 1 for people in seen):
                yield People.concatenate([truth[0], *seen, truth[-1]]), People.concatenate(truth)


def errors(given: People, truth: People) -> Iterator[tuple[float, ...]]:
    """For each doubtful point: its score, and its errors when measured, interpolated and filled."""
    between = np.linspace(given.keypoints[0], given.keypoints[-1], len(given))
    filled = Cleaning(fill_gaps=3).apply(given.keypoints, given.scores)[..., :2]
    is_gap = (given.scores[1:-1] <= CONFIDENT).all(axis=0) & (truth.scores > SURE).all(axis=0)
    counts = is_gap & (given.scores > 0) & (given.scores <= CONFIDENT)
    size = sizes_of(truth.boxes).mean()
    apart = (
        np.linalg.norm(one - truth.keypoints, axis=-1) / size for one in (given.keypoints, between, filled)
    )
    return zip(*(values[counts] for values in (given.scores, *apart)), strict=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_input_options(parser)
    parser.add_argument("--runs", type=int, default=150, help="in each clip")
    options = parser.parse_args()
    clips = [*filter(None, [options.clip]), *pose2sim_clips("SinglePerson")]
    rows = [["model", "score", "points", "measured is closer", "measured", "interpolated", "fill_gaps"]]
    for model in (str(trained_pair(options.standin).folder), "holistic"):
        say(f"measuring {model}")
        estimator = Estimator(model, provider=options.provider, tight_detector=True)
        by_score = defaultdict(list)
        pairs = (pair for clip in clips for pair in runs(estimator, clip, options.runs))
        for score, *apart in chain.from_iterable(starmap(errors, pairs)):
            by_score[next(pair for pair in pairwise(SCORES) if score <= pair[1] + 1e-6)].append(apart)
        for (low, high), found in sorted(by_score.items()):
            apart = np.array(found)
            closer = f"{np.mean(apart[:, 0] < apart[:, 1]):.0%}"
            means = (f"{mean:.3f}" for mean in apart.mean(axis=0))
            rows.append([Path(model).name, f"{low} to {high}", str(len(apart)), closer, *means])
    print_table("Mean errors of doubtful points", rows)


if __name__ == "__main__":
    main()

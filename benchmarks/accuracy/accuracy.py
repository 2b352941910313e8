"""Accuracy against labels: AP by part on a folder of images, and IDF1 on a video.

The folder has images, and a .json file in COCO's or COCO-WholeBody's form, each at any depth. A person's
rank is their box's score times the mean score of the part's confident points, as in mmpose. An image is a
video of one frame, so --fastest gives what --fast does, but for its precision.

The video's labels are a CSV with the columns frame (from 1), id, left, top, width and height. ByteTrack
gets our boxes. It leaves out tracks that never score 0.7, so our figure is given without them too.
"""

import argparse
from pathlib import Path

from benchmarks.accuracy import keypoints, tracking
from benchmarks.support.clips import OPENCV_SAMPLES, reference_path
from benchmarks.support.networks import add_input_options, trained_pair


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    add_input_options(parser)
    parser.add_argument("images", nargs="?", type=Path, default=reference_path("labelled/coco"))
    parser.add_argument("--model", action="append", help="repeatable; by default the pair, and holistic")
    parser.add_argument("--video", type=Path, default=OPENCV_SAMPLES / "vtest.avi")
    parser.add_argument(
        "--tracks", type=Path, default=reference_path("labelled/pets_s2l1.csv"), metavar="CSV"
    )
    parser.add_argument("--only", choices=["images", "video"])
    options = parser.parse_args()
    if not (options.images or options.tracks):
        parser.error("give a folder of labelled images, or --video and --tracks")

    models = options.model or [str(trained_pair(options.standin).folder), "holistic"]
    if options.images and options.only != "video":
        keypoints.print_accuracy(options.images, models, options.provider)
    if options.tracks and options.only != "images":
        for channels in ("rgb",) if models[0] == "holistic" else ("bgr", "rgb"):
            tracking.print_accuracy(options.video, options.tracks, models[0], options.provider, channels)


if __name__ == "__main__":
    main()

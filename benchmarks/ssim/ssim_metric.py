"""SSIM and MS-SSIM on the CPU, beside scikit-image and pytorch-msssim: speed, and the largest disagreement.

Every contender gets the same decoded frames and the same cores. scikit-image has one thread of its own, so it
is given a thread a core.
"""

import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np
from skimage import data
from skimage.metrics import structural_similarity

from benchmarks.support.harness import cores, in_turns, new_parser, print_table, report, seconds
from rayjobs.ssim.compare import compare_frames

try:
    import pytorch_msssim
    import torch
except ImportError:
    sys.exit("This benchmark needs its peer: pip install torch pytorch-msssim")


def frame_pairs(count, width, height):
    """A photograph, panning, beside copies of it that are ever more compressed."""
    photograph = cv2.resize(data.astronaut(), (width, height))
    first = [np.roll(photograph, 7 * index, axis=1) for index in range(count)]
    qualities = ([cv2.IMWRITE_JPEG_QUALITY, int(quality)] for quality in np.linspace(90, 5, count))
    encoded = (
        cv2.imencode(".jpg", frame, quality)[1] for frame, quality in zip(first, qualities, strict=True)
    )
    return first, [cv2.imdecode(jpeg, cv2.IMREAD_COLOR) for jpeg in encoded]


def with_rayjobs(first, second, metric):
    return compare_frames(first, second, metric).scores


def with_scikit_image(first, second):
    def score(*pair):
        options = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
        floats = (frame.astype(np.float32) / 255 for frame in pair)
        return structural_similarity(*floats, data_range=1, channel_axis=2, **options)

    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(score, first, second))


def with_pytorch(first, second, measure, layout):
    def tensor(frame):
        return (torch.from_numpy(frame).permute(2, 0, 1)[None] / 255).contiguous(memory_format=layout)

    with torch.inference_mode():
        return [float(measure(*map(tensor, pair), data_range=1)) for pair in zip(first, second, strict=True)]


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--frames", type=int, default=12)
    parser.add_argument("--size", type=int, nargs=2, default=(1280, 720), metavar=("WIDTH", "HEIGHT"))
    arguments = parser.parse_args()
    torch.set_num_threads(cores())
    frames = frame_pairs(arguments.frames, *arguments.size)
    for metric, measure in (("ssim", pytorch_msssim.ssim), ("ms-ssim", pytorch_msssim.ms_ssim)):
        in_layouts = [
            partial(with_pytorch, *frames, measure, layout)
            for layout in (torch.contiguous_format, torch.channels_last)
        ]
        peers = {"pytorch-msssim": min(in_layouts, key=lambda run: min(seconds(run), seconds(run)))}
        if metric == "ssim":
            peers["scikit-image"] = partial(with_scikit_image, *frames)
        contenders = {"rayjobs": partial(with_rayjobs, *frames, metric), **peers}
        scores = {name: np.array(run()) for name, run in contenders.items()}
        rates = {name: lambda run=run: arguments.frames / seconds(run) for name, run in contenders.items()}
        title = "{} of {}x{} frames".format(metric.upper(), *arguments.size)
        report(
            metric.replace("-", "_"),
            title,
            "frames/s",
            in_turns(rates, arguments.rounds),
            baselines=list(peers),
        )
        rows = [
            [name, f"{statistics.fmean(values):.6f}", f"{np.abs(values - scores['rayjobs']).max():.1e}"]
            for name, values in scores.items()
        ]
        print_table(f"{title}: agreement", [["", "mean", "largest difference from rayjobs"], *rows])


if __name__ == "__main__":
    main()

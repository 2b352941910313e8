"""From poses to training: samples and drawings a second beside the peers, and a corpus of 40,000.

Samples: both sides read the same poses of one person from warm files, in one process, and normalise them by
the shoulders. Drawing: a signer at 720p; controlnet_aux is timed on inputs that are already in its form.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from pose_format import Pose

import rayjobs
from benchmarks.support.harness import RAYJOBS, in_turns, new_parser, report, run, say, seconds, work_folder
from tests.support import controlnet
from tests.support.poses import store
from tests.support.scenes import signer, signing

SAMPLES, SIZE = 200, (1280, 720)


def rate(work, items) -> float:
    return len(items) / seconds(lambda: [work(item).shape for item in items])


def samples(folder: Path, frames: int, rounds: int) -> None:
    dataset, scene = folder / f"samples{frames}", signer(frames)
    for number in range(SAMPLES):
        store(dataset, f"{number:03d}", scene, length=frames)
    for target in ("pose", "parquet"):
        run(*RAYJOBS, "export", dataset, "--to", target, "--local")

    def theirs(path: Path) -> np.ndarray:
        pose = Pose.read(path.read_bytes())
        body = pose.header.components[0]
        shoulders = [(body.name, body.points[point]) for point in (5, 6)]
        return pose.normalize(pose.header.normalization_info(*shoulders)).body.data

    def ours(path: str | Path, **options):
        corpus = rayjobs.Corpus(path, normalize="shoulders", **options)
        return partial(rate, lambda index: corpus[index]["pose"], range(SAMPLES))

    files = sorted(Path(f"{dataset}-pose").glob("*.pose"))
    own = rayjobs.Corpus(dataset, normalize="shoulders")[0]["pose"]
    np.testing.assert_allclose(own[..., :2], theirs(files[0])[:, 0], atol=1e-3)
    contenders = {
        "pose-format": partial(rate, theirs, files),
        "Corpus": ours(dataset),
        "Corpus, filling and smoothing too": ours(dataset, fill_gaps=3, smooth=5),
        "Corpus on Parquet": ours(f"{dataset}-parquet"),
    }
    title, figures = f"Samples of {frames} frames", in_turns(contenders, rounds)
    report(f"samples_{frames}", title, "samples/s", figures, baselines=["pose-format"])


def drawings(rounds: int) -> None:
    frames = [signing(k, (640, 380, 640)) for k in range(100)]
    prepared = [controlnet.arguments(people, SIZE) for people in frames]
    contenders = {
        "controlnet_aux": partial(rate, lambda own: controlnet.drawing(*own, SIZE), prepared),
        "rayjobs.draw": partial(rate, partial(rayjobs.draw, size=SIZE), frames),
    }
    controlnet.drawing(*prepared[0], SIZE)
    report("drawing", "Drawing", "frames/s", in_turns(contenders, rounds), baselines=["controlnet_aux"])


def export_peak_mb(dataset: Path, out: Path) -> float:
    """Of the command with all of its processes."""
    command, peak_mb = [*RAYJOBS, "export", dataset, "--to", "parquet", "--out", out, "--local"], 0.0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak_mb = max(peak_mb, sum(one.memory_full_info().pss for one in family) / 1e6)
        time.sleep(0.5)
    assert process.returncode == 0 and len(rayjobs.Corpus(out)) == len(rayjobs.Corpus(dataset))
    shutil.rmtree(out)
    return peak_mb


def large_corpus(folder: Path, count: int, rounds: int) -> None:
    dataset, scene, peaks = folder / "large", signer(48), {}
    for first, stop in ((0, count // 4), (count // 4, count)):
        say(f"making {stop:,} results")
        for number in range(first, stop):
            store(dataset, f"{number:06d}", scene, length=48)
        peaks[f"{stop:,} results"] = [export_peak_mb(dataset, folder / "shards")]
    report("export_memory", "Peak memory of an export to Parquet", "MB", peaks, lower_is_better=True)
    opening = partial(
        run, sys.executable, "-c", "import rayjobs, sys; rayjobs.Corpus(sys.argv[1])[0]", dataset
    )
    figures = in_turns({"Python, the corpus and a first sample": partial(seconds, opening)}, rounds)
    report("opening", f"Opening {count:,} results", "s", figures, lower_is_better=True)


def main() -> None:
    parser = new_parser(__doc__, rounds=5)
    parser.add_argument("--videos", type=int, default=40_000, help="in the large corpus; 0 leaves it out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=work_folder("training")) as temporary:
        for frames in (120, 240, 1200):
            samples(Path(temporary), frames, options.rounds)
        drawings(options.rounds)
        if options.videos:
            large_corpus(Path(temporary), options.videos, options.rounds)


if __name__ == "__main__":
    main()

"""From poses to training: samples and drawings a second beside the peers, and a corpus of 40,000.

Samples: both sides read the same poses of one person from warm files, in one process and in shuffled order,
and normalise them by the shoulders. Most of pose-format's time is its `normalize`, so it is also timed with
a few lines of NumPy in that one's place. Of an hour-long video, it is asked for just the clip's frames.
Drawing: a signer at 720p; controlnet_aux is timed on inputs that are already in its form.
"""

import random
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
from rayjobs.people import CONFIDENT, LEFT_SHOULDER, RIGHT_SHOULDER
from tests.support import controlnet
from tests.support.poses import store
from tests.support.scenes import signer, signing

SAMPLES = 200
SIZE = (1280, 720)
FPS = 24
HOUR_FRAMES = 3600 * FPS
CLIP_FRAMES = 120
PEERS = ("pose-format", "pose-format, normalised in NumPy")
# In a new process, since one that has exported holds freed memory. A first small corpus loads the modules.
PEAK_GROWTH = """
import sys, psutil, rayjobs
rayjobs.Corpus(sys.argv[1], normalize="shoulders")[0]
before = psutil.Process().memory_info().rss
rayjobs.Corpus(sys.argv[2], clips=sys.argv[3], normalize="shoulders")[0]
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print((int(peak.split()[1]) * 1024 - before) / 1e6)
"""


def rate(work, items) -> float:
    return len(items) / seconds(lambda: [work(item).shape for item in items])


def normalised_in_numpy(pose: Pose) -> np.ndarray:
    """Unlike `Corpus`, it does not set missing points to zero."""
    places = pose.body.data.data[:, 0].view(np.complex64)[..., 0]
    scores = pose.body.confidence[:, 0]
    both = (scores[:, LEFT_SHOULDER] > CONFIDENT) & (scores[:, RIGHT_SHOULDER] > CONFIDENT)
    left, right = places[both, LEFT_SHOULDER], places[both, RIGHT_SHOULDER]
    xy = (places - (left + right).mean() / 2).view(np.float32)
    xy *= 1 / np.abs(left - right).mean()
    return xy


def export(dataset: Path) -> list[Path]:
    """To both formats. Return the .pose files."""
    for target in ("pose", "parquet"):
        run(*RAYJOBS, "export", dataset, "--to", target, "--local")
    return sorted(Path(f"{dataset}-pose").glob("*.pose"))


def compare(key: str, title: str, read, dataset: Path, rounds: int, clips: Path | None = None) -> None:
    """`read` gives pose-format's Pose of the sample with an index."""
    header = read(0).header
    body = header.components[0]
    shoulders = header.normalization_info(
        *((body.name, body.points[point]) for point in (LEFT_SHOULDER, RIGHT_SHOULDER))
    )

    def ours(path: str | Path, **options):
        corpus = rayjobs.Corpus(path, clips=clips, normalize="shoulders", **options)
        return lambda index: corpus[index]["pose"]

    readers = {
        PEERS[0]: lambda index: read(index).normalize(shoulders).body.data,
        PEERS[1]: lambda index: normalised_in_numpy(read(index)),
        "Corpus": ours(dataset),
        "Corpus, filling and smoothing too": ours(dataset, fill_gaps=3, smooth=5),
        "Corpus on Parquet": ours(f"{dataset}-parquet"),
    }
    order = random.Random(0).sample(range(SAMPLES), SAMPLES)
    own = readers["Corpus"](order[0])
    np.testing.assert_array_equal(readers["Corpus on Parquet"](order[0]), own)
    for peer in PEERS:
        np.testing.assert_allclose(readers[peer](order[0]).reshape(len(own), -1, 2), own[..., :2], atol=1e-3)
    contenders = {name: partial(rate, reader, order) for name, reader in readers.items()}
    report(key, title, "samples/s", in_turns(contenders, rounds), baselines=PEERS)


def samples(folder: Path, frames: int, rounds: int) -> None:
    dataset = folder / f"samples{frames}"
    scene = signer(frames)
    for number in range(SAMPLES):
        store(dataset, f"{number:03d}", scene, length=frames)
    files = export(dataset)

    def read(index: int) -> Pose:
        return Pose.read(files[index].read_bytes())

    compare(f"samples_{frames}", f"Samples of {frames} frames", read, dataset, rounds)


def clips_of_hours(folder: Path, rounds: int) -> None:
    dataset = folder / "hours"
    videos = ("first", "second")
    for video in videos:
        store(dataset, video, signer(1200) * (HOUR_FRAMES // 1200), length=1200)
    files = export(dataset)
    starts = [number * (HOUR_FRAMES // SAMPLES) for number in range(SAMPLES)]
    rows = [f"{videos[n % 2]},{start / FPS},{(start + CLIP_FRAMES) / FPS}" for n, start in enumerate(starts)]
    table = folder / "clips.csv"
    table.write_text("\n".join(["video,start,end", *rows]))

    def read(index: int) -> Pose:
        with files[index % 2].open("rb") as file:
            return Pose.read(file, start_frame=starts[index], end_frame=starts[index] + CLIP_FRAMES)

    compare("samples_of_hours", f"Clips of {CLIP_FRAMES} frames from an hour", read, dataset, rounds, table)
    if sys.platform == "linux":
        small = folder / f"samples{CLIP_FRAMES}-parquet"
        growth = float(run(sys.executable, "-c", PEAK_GROWTH, small, f"{dataset}-parquet", table))
        title = "Peak memory added by opening those clips and reading one"
        report("memory_of_hours", title, "MB", {"Corpus on Parquet": [growth]}, lower_is_better=True)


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
        for frames in (CLIP_FRAMES, 240, 1200):
            samples(Path(temporary), frames, options.rounds)
        clips_of_hours(Path(temporary), options.rounds)
        drawings(options.rounds)
        if options.videos:
            large_corpus(Path(temporary), options.videos, options.rounds)


if __name__ == "__main__":
    main()

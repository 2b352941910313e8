"""Peak resident memory of the driver and of its one actor, on a video and on one ten times as long.

One pair is small, with three people, so that poses are most of the memory. The other is 1080p with --fast
and networks at no cost, so that frames are.
"""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import psutil

from benchmarks.scale.corpus_scale import peak_mb
from benchmarks.support.clips import FPS, signing_clip
from benchmarks.support.harness import RAYJOBS, new_parser, report
from benchmarks.support.networks import add_input_options, free_pair
from tests.support.corpora import QUICK
from tests.support.markers import walking_frames, write_marker_model
from tests.support.videos import make_video


def peaks_mb(video: Path, dataset: Path, *flags: object) -> dict[str, float]:
    command = [*RAYJOBS, "extract", video, "--local", "--workers", 1, "--out", dataset, "--force", *flags]
    peaks = {}
    with psutil.Popen([*map(str, command)], stdout=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            with suppress(psutil.Error, OSError, StopIteration):
                peaks["driver"] = peak_mb(driver)
                for process in driver.children(recursive=True):
                    if " ".join(process.cmdline()).startswith((f"ray::{video.stem}", "ray::idle")):
                        peaks["actor"] = peak_mb(process)
            time.sleep(0.05)
    assert driver.returncode == 0
    return peaks


def cases(
    folder: Path, count: int, standin: Path | None, clip: Path | None
) -> Iterator[tuple[str, Path, list]]:
    small = make_video(folder / f"video-{count}.mp4", islice(cycle(walking_frames(240, 3)), count))
    yield "small", small, ["--model", write_marker_model(folder / "model"), *QUICK]
    large = signing_clip(1920, 1080, count / FPS, clip)
    yield "1080p", large, ["--model", free_pair(standin, large).folder, "--provider", "cpu", "--fast"]


def main() -> None:
    parser = new_parser(__doc__, rounds=1)
    add_input_options(parser, provider=False)
    parser.add_argument("--frames", type=int, default=2400, help="of the short videos")
    options = parser.parse_args()
    samples: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as temporary:
        for count in (options.frames, 10 * options.frames):
            for name, video, flags in cases(Path(temporary), count, options.standin, options.clip):
                for _ in range(options.rounds):
                    for role, peak in peaks_mb(video, Path(temporary, f"{name}-{count}"), *flags).items():
                        samples.setdefault(f"{name}, {role}, {count:,} frames", []).append(peak)
    report("memory", "Peak memory", "MB", dict(sorted(samples.items())))


if __name__ == "__main__":
    main()

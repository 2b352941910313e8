"""Peak resident memory of the driver and of its one actor, on a video and on one ten times as long."""

import subprocess
import tempfile
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import psutil

from benchmarks.corpus_scale import peak_mb
from benchmarks.harness import RAYJOBS, new_parser, report
from tests.support.corpora import QUICK
from tests.support.markers import walking_frames, write_marker_model
from tests.support.videos import make_video


def peaks_mb(video: Path, model: Path, dataset: Path) -> dict[str, float]:
    command = [
        *RAYJOBS,
        "extract",
        video,
        "--local",
        "--workers",
        1,
        "--model",
        model,
        "--out",
        dataset,
        *QUICK,
    ]
    peaks = {}
    with psutil.Popen([*map(str, command), "--force"], stdout=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            with suppress(psutil.Error, OSError, StopIteration):
                peaks["driver"] = peak_mb(driver)
                for process in driver.children(recursive=True):
                    if " ".join(process.cmdline()).startswith((f"ray::{video.stem}", "ray::idle")):
                        peaks["actor"] = peak_mb(process)
            time.sleep(0.05)
    assert driver.returncode == 0
    return peaks


def main() -> None:
    parser = new_parser(__doc__, rounds=1)
    parser.add_argument("--frames", type=int, default=1000, help="of the short video, with three people")
    options = parser.parse_args()
    samples: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        model, walk = write_marker_model(folder / "model"), walking_frames(240, 3)
        for count in (options.frames, 10 * options.frames):
            video = make_video(folder / f"video-{count}.mp4", islice(cycle(walk), count))
            for _ in range(options.rounds):
                for role, peak in peaks_mb(video, model, folder / "dataset").items():
                    samples.setdefault(f"{role}, {count:,} frames", []).append(peak)
    report("memory", "Peak memory", "MB", samples)


if __name__ == "__main__":
    main()

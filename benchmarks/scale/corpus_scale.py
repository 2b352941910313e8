"""A corpus at full size: the start of a 400,000-line manifest, and a resume and `status` on 40,000 results.

The videos are hard links to a few tiny clips, and the results hard links to one real result, with a journal
of five segments a video. Every id is looked up, and every file examined, as it would be in a real corpus.
"""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.support.harness import RAYJOBS, in_turns, new_parser, report, run, seconds
from rayjobs.engine.state.journal import Journal
from tests.support.commands import wait_until
from tests.support.corpora import QUICK, events, make_clip
from tests.support.markers import write_marker_model

_LINKS_A_FILE = 50_000  # ext4 allows 65,000


def link_many(source: Path, targets: list[Path]) -> None:
    for number, target in enumerate(targets):
        target.parent.mkdir(parents=True, exist_ok=True)
        if number % _LINKS_A_FILE:
            os.link(targets[number - number % _LINKS_A_FILE], target)
        else:
            shutil.copy(source, target)


def peak_mb(process: psutil.Process) -> float:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def first_frame(command: list[object], dataset: Path, peaks: list[float]) -> float:
    """Seconds until the first whole segment is on record."""
    shutil.rmtree(dataset, ignore_errors=True)
    started = time.perf_counter()
    with subprocess.Popen([*map(str, command), "--out", str(dataset)], stderr=subprocess.DEVNULL) as driver:
        wait_until(lambda: events(dataset, "segment"), "a first segment", timeout_s=600)
        elapsed_s = time.perf_counter() - started
        peaks.append(peak_mb(psutil.Process(driver.pid)))
        driver.terminate()
    return elapsed_s


def fill_dataset(dataset: Path, video_ids: list[str]) -> None:
    """Give every video the first one's result."""
    for name in ("poses.npz", ".complete"):
        link_many(
            dataset / video_ids[0] / "npz" / name, [dataset / key / "npz" / name for key in video_ids[1:]]
        )
    journal, segment = Journal(dataset), {"frames": 1440, "seconds": 14.0, "host": "n1", "gpu": "0"}
    journal.append("started")
    for key in video_ids:
        for _ in range(5):
            journal.append("segment", video=key, **segment)
        journal.append("ok", video=key)
    journal.close()


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--lines", type=int, default=400_000)
    parser.add_argument("--finished", type=int, default=40_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        video_ids = [f"video-{number:06d}" for number in range(options.lines)]
        link_many(make_clip(folder / "clip.mp4", 8), [folder / "videos" / f"{key}.mp4" for key in video_ids])
        (folder / "all.txt").write_text("\n".join(video_ids))
        (folder / "finished.txt").write_text("\n".join(video_ids[: options.finished]))
        model = write_marker_model(folder / "model")
        extract = [*RAYJOBS, "extract", "--local", "--video-dir", folder / "videos", "--model", model, *QUICK]
        resume = [*extract, folder / "finished.txt", "--out", folder / "finished"]
        run(*resume, "--limit", 1)
        fill_dataset(folder / "finished", video_ids[: options.finished])

        peaks: list[float] = []
        measures = {
            f"first frame of {options.lines:,}": lambda: first_frame(
                [*extract, folder / "all.txt"], folder / "new", peaks
            ),
            f"resume over {options.finished:,}": lambda: seconds(lambda: run(*resume)),
            f"status of {options.finished:,}": lambda: seconds(
                lambda: run(*RAYJOBS, "status", folder / "finished")
            ),
        }
        report(
            "corpus_scale", "A large corpus", "s", in_turns(measures, options.rounds), lower_is_better=True
        )
        report("corpus_memory", "The driver's peak memory", "MB", {f"{options.lines:,} lines": peaks})


if __name__ == "__main__":
    main()

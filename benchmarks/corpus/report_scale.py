"""How long `rayjobs report` takes on a large dataset, and how long its page takes to open in Chromium.

The dataset has a journal of 16 GPUs, failures, and made-up results of 48 frames, hard-linked from a few
dozen different ones. A result that rayjobs wrote carries its own summary and timeline, so its length does not
matter. With --old, they are made to look like another tool's: the first report must read every pose.
"""

import os
import shutil
import tempfile
import time
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.support.harness import RAYJOBS, in_turns, new_parser, report, run, say, seconds, work_folder
from rayjobs.dataset.layout import MARKER, POSES, Format, result_folder
from rayjobs.engine.state.journal import Journal
from rayjobs.engine.state.plans import Plan
from rayjobs.people import People
from tests.support.poses import people_at, store

KINDS, FRAMES, GPUS = 80, 48, 16
CAUSES = ("the file is cut short", "no such file", "damaged: a frame cannot be decoded")


def scene(kind: int, random: np.random.Generator) -> list[People]:
    """Mostly sound; the first few kinds each have a fault."""
    places = [
        (random.uniform(70, 250), 120, random.uniform(120, 220)) for _ in range(random.choice([1, 1, 1, 2]))
    ]
    if kind == 0:
        return [People.nobody()] * (FRAMES - 2) + [people_at(*places)] * 2
    if kind == 1:
        return [people_at((40 + 60 * (k % 5), 120, 30)) for k in range(FRAMES)]
    frames = [people_at(*places, hand_score=0.2 if kind == 2 else random.beta(5, 2)) for _ in range(FRAMES)]
    for people in frames:
        people.scores[:] *= random.beta(9, 1)
    return frames


def make_dataset(folder: Path, count: int, old: bool) -> Path:
    random, dataset, format = (
        np.random.default_rng(0),
        folder / "corpus",
        Format.SIGNVERSE if old else Format.NATIVE,
    )
    kinds = [store(folder / "kinds", str(kind), scene(kind, random), format) / "npz" for kind in range(KINDS)]
    for kind in kinds if old else ():
        with ZipFile(kind / POSES, "a") as file:
            file.comment = b""
    ids = [f"video_{number:06d}" for number in range(count + count // 20)]
    for video_id in ids[:count]:
        target, kind = result_folder(dataset, video_id), kinds[random.integers(KINDS)]
        target.mkdir(parents=True)
        for name in (POSES, MARKER):
            os.link(kind / name, target / name)

    Plan(dataset, ids)
    journal, start = Journal(dataset), time.time() - count
    journal.append("started", time=start)
    clocks, segments = start + np.zeros(GPUS), []
    for video_id in ids[:count]:
        gpu = int(clocks.argmin())
        took_s = random.gamma(20, 0.6) * (2 if gpu == 5 else 1)
        clocks[gpu] += took_s + (random.random() < 0.002) * count / 25
        where = {"host": f"node{gpu // 4 + 1}", "gpu": str(gpu % 4)}
        segments.append({"time": clocks[gpu], "video": video_id, "frames": 2000, "seconds": took_s, **where})
    for segment in segments:
        journal.append("segment", **segment)
    for video_id in ids[:count]:
        journal.append("ok", video=video_id)
    for video_id in ids[count : count + count // 100]:
        journal.append("failed", video=video_id, cause=random.choice(CAUSES, p=[0.6, 0.3, 0.1]))
    journal.close()
    return dataset


def opening_s(page_path: Path, screenshot: Path | None) -> float:
    """In a new browser, from asking for the page to its first painted frame after loading."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 1200})
        start = time.perf_counter()
        page.goto(page_path.as_uri())
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        took_s = time.perf_counter() - start
        if screenshot:
            page.screenshot(path=screenshot)
        browser.close()
    return took_s


def main() -> None:
    parser = new_parser(__doc__, rounds=1)
    parser.add_argument("--videos", type=int, default=40_000, help="finished videos")
    parser.add_argument("--old", action="store_true", help="SignVerse results without summaries")
    parser.add_argument("--screenshot", type=Path, help="keep a picture of the page")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=work_folder("report_scale")) as folder:
        say(f"making {arguments.videos:,} results")
        dataset = make_dataset(Path(folder), arguments.videos, arguments.old)

        def writing_s() -> float:
            return seconds(lambda: run(*RAYJOBS, "report", dataset, "--local"))

        first = {"write, reading every pose": [writing_s()]} if arguments.old else {}
        steps = {"write": writing_s, "open": lambda: opening_s(dataset / "report.html", arguments.screenshot)}
        samples = first | in_turns(steps, arguments.rounds)
        size = f"{(dataset / 'report.html').stat().st_size / 1e6:.2f} MB"
    kind = "SignVerse" if arguments.old else "native"
    title = f"The report on {arguments.videos:,} {kind} videos, a page of {size}"
    report(f"report_scale_{kind.lower()}", title, "s", samples, lower_is_better=True)


if __name__ == "__main__":
    main()

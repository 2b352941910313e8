"""The rate with networks that cost nothing: all that the CPU provider spends around them.

`rayjobs` is the command on a folder of clips, timed by its journal from the first segment's start to the
last result. One actor with all the cores is shown too, as a GPU has one.
"""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.support.clips import FPS, copies, signing_clip
from benchmarks.support.contenders import (
    EASY_DWPOSE,
    RAYJOBS_DEFAULT,
    RAYJOBS_FAST,
    RTMLIB_TRACKER,
    Trial,
    extract,
)
from benchmarks.support.harness import cores, in_turns, new_parser, report
from benchmarks.support.networks import add_input_options, free_pair
from rayjobs.engine.state.journal import read_journals
from rayjobs.engine.state.status import read_state

ONE_A_CORE = f"{EASY_DWPOSE}, one a core"


def command_rate(trial: Trial, videos: int, *flags: str) -> float:
    with copies(trial.video, videos) as folder, tempfile.TemporaryDirectory() as name:
        dataset = Path(name)
        extract(folder, dataset, trial.pair, trial.provider, *flags)
        return journal_rate(dataset)


def journal_rate(dataset: Path) -> float:
    segments = read_state(dataset).segments
    end = max(event["time"] for _, event in read_journals(dataset) if event["event"] == "ok")
    return sum(one.frames for one in segments) / (end - min(one.time - one.seconds for one in segments))


def side_by_side_rate(trial: Trial) -> float:
    with ThreadPoolExecutor(cores()) as pool:
        return sum(pool.map(replace(trial, threads=1).rate, [EASY_DWPOSE] * cores()))


def contenders(whole: Trial, videos: int, peer_frames: int) -> dict[str, Callable[[], float]]:
    start = whole.first(peer_frames)
    return {
        EASY_DWPOSE: partial(start.rate, EASY_DWPOSE),
        RAYJOBS_DEFAULT: partial(command_rate, whole, videos),
        RAYJOBS_FAST: partial(command_rate, whole, 2 * videos, "--fast"),
        ONE_A_CORE: partial(side_by_side_rate, start),
        RTMLIB_TRACKER: partial(start.rate, RTMLIB_TRACKER),
        f"{RAYJOBS_DEFAULT}, one actor": partial(start.rate, RAYJOBS_DEFAULT),
        f"{RAYJOBS_FAST}, one actor": partial(whole.rate, RAYJOBS_FAST),
    }


def main() -> None:
    parser = new_parser(__doc__)
    add_input_options(parser)
    parser.add_argument("--seconds", type=int, default=20, help="the clip's length")
    parser.add_argument(
        "--videos", type=int, default=cores(), help="copies for the command; twice that for --fast"
    )
    parser.add_argument("--peer-frames", type=int, default=192, help="for the slower contenders; 0 is all")
    options = parser.parse_args()

    for width, height in ((1280, 720), (1920, 1080)):
        clip = signing_clip(width, height, options.seconds, options.clip)
        pair = free_pair(options.standin, clip)
        trial = Trial(pair, clip, options.seconds * FPS, options.provider, warm_up_frames=8)
        samples = in_turns(contenders(trial, options.videos, options.peer_frames), options.rounds)
        title = f"{height}p, {pair.label}, {options.provider}"
        report(f"host_ceiling_{height}p", title, "frames/s", samples, baselines=[EASY_DWPOSE, ONE_A_CORE])


if __name__ == "__main__":
    main()

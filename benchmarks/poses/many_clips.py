"""Many clips of 2 s, start-up included: warm actors against a process for each video.

The baseline is easy-dwpose, started for each video as the SignVerse pipeline starts it, but with as many
at once as there are cores. Every clip costs it the same, so it is given only the first few.
"""

from concurrent.futures import ThreadPoolExecutor

from benchmarks.support.clips import FPS, copies, signing_clip
from benchmarks.support.contenders import EASY_DWPOSE, RAYJOBS_DEFAULT, RAYJOBS_FAST, Trial, extract_seconds
from benchmarks.support.harness import cores, in_turns, new_parser, report, seconds
from benchmarks.support.networks import add_input_options, free_pair, trained_pair

CLIP_SECONDS = 2
BASELINE = "a process a video"


def main() -> None:
    parser = new_parser(__doc__, rounds=1)
    add_input_options(parser)
    parser.add_argument("--clips", type=int, default=200, help="for the product")
    parser.add_argument("--baseline-clips", type=int, default=3 * cores(), help="for the baseline")
    parser.add_argument("--networks", choices=["free", "trained"], default="free", help="the small model")
    options = parser.parse_args()

    clip = signing_clip(540, 720, CLIP_SECONDS, options.clip)
    pair = free_pair(options.standin, clip) if options.networks == "free" else trained_pair(options.standin)
    trial = Trial(pair, clip, CLIP_SECONDS * FPS, options.provider, threads=1, warm_up_frames=0)
    trial.first(1).rate(EASY_DWPOSE)  # Installs it and compiles its imports, off the clock.

    def a_process_each() -> float:
        with ThreadPoolExecutor(cores()) as pool:
            starts = [EASY_DWPOSE] * options.baseline_clips
            return 60 * len(starts) / seconds(lambda: list(pool.map(trial.rate, starts)))

    with copies(clip, options.clips) as videos:

        def warm_actors(*flags: str) -> float:
            return 60 * options.clips / extract_seconds(videos, pair, options.provider, *flags)

        contenders = {
            BASELINE: a_process_each,
            RAYJOBS_DEFAULT: warm_actors,
            RAYJOBS_FAST: lambda: warm_actors("--fast"),
        }
        samples = in_turns(contenders, options.rounds)
    title = f"{options.clips} clips of {CLIP_SECONDS} s with start-up, {pair.label}, {options.provider}"
    report("many_clips", title, "clips/min", samples, baselines=[BASELINE])


if __name__ == "__main__":
    main()

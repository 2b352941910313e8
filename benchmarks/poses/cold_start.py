"""`rayjobs extract --fast` on one 720p clip, with all its start-up counted, beside the bare networks."""

from benchmarks.support.clips import FPS, copies, signing_clip
from benchmarks.support.contenders import BARE, RAYJOBS_FAST, Trial, extract_seconds
from benchmarks.support.harness import in_turns, new_parser, report
from benchmarks.support.networks import add_input_options, real_size_pair


def main() -> None:
    parser = new_parser(__doc__, rounds=1)
    add_input_options(parser)
    parser.add_argument("--seconds", type=int, default=40, help="the clip's length")
    options = parser.parse_args()

    pair = real_size_pair(options.standin)
    clip = signing_clip(1280, 720, options.seconds, options.clip)
    trial = Trial(pair, clip, options.seconds * FPS, options.provider)
    trial.first(1).rate(RAYJOBS_FAST)  # The detector is rewritten once for a cache, not once a run.
    with copies(clip, 1) as videos:
        contenders = {
            BARE: lambda: trial.first(4 if options.provider == "cpu" else 0).rate(BARE),
            "rayjobs extract --fast": lambda: (
                trial.frames / extract_seconds(videos, pair, options.provider, "--fast")
            ),
        }
        samples = in_turns(contenders, options.rounds)
    title = f"{options.seconds} s of 720p with start-up, {pair.label}, {options.provider}"
    report("cold_start", title, "frames/s", samples, baselines=[BARE])


if __name__ == "__main__":
    main()

"""Networks of DWPose's size on a signing clip: the product, in each mode, beside the peers.

On a CPU, a contender that detects on every frame needs a second or so for each, so it reads only
the start of the clip. Every frame costs it the same.
"""

from functools import partial

from benchmarks.support import contenders as names
from benchmarks.support.clips import FPS, signing_clip
from benchmarks.support.contenders import Trial
from benchmarks.support.harness import in_turns, new_parser, report
from benchmarks.support.networks import add_input_options, real_size_pair


def main() -> None:
    parser = new_parser(__doc__)
    add_input_options(parser)
    parser.add_argument("--seconds", type=int, default=20, help="the clip's length")
    parser.add_argument("--slow-frames", type=int, default=16, help="for every-frame detection; 0 is all")
    parser.add_argument("--tracker-frames", type=int, default=96, help="for rtmlib's tracker; 0 is all")
    parser.add_argument("--fast-frames", type=int, default=0, help="for our presets; 0 is all")
    parser.add_argument("--targets", action="store_true", help="only our fastest, and its two baselines")
    parser.add_argument("--without-bf16", action="store_true", help="keep OpenVINO in fp32, for the peer too")
    options = parser.parse_args()

    pair = real_size_pair(options.standin)
    clip = signing_clip(540, 720, options.seconds, options.clip)
    whole = Trial(pair, clip, options.seconds * FPS, options.provider, may_use_bf16=not options.without_bf16)
    slow = options.slow_frames
    frames = {
        names.EASY_DWPOSE: slow,
        names.RAYJOBS_DEFAULT: slow,
        names.BARE: slow // 4,
        names.RTMLIB: slow,
        names.RTMLIB_TRACKER: options.tracker_frames,
        names.RAYJOBS_FAST: options.fast_frames,
        names.RAYJOBS_FASTEST: options.fast_frames,
    }
    fastest_peer = names.RTMLIB_TRACKER + (names.ON_OPENVINO if options.provider == "cpu" else "")
    if options.provider == "cpu":
        frames[fastest_peer] = options.tracker_frames
        frames[names.RAYJOBS_FASTEST + names.ON_OPENVINO] = options.fast_frames
    if options.targets:
        frames = {name: frames[name] for name in (names.EASY_DWPOSE, fastest_peer, list(frames)[-1])}
    trials = {name: whole.first(count if options.provider == "cpu" else 0) for name, count in frames.items()}
    samples = in_turns({name: partial(trial.rate, name) for name, trial in trials.items()}, options.rounds)
    title = f"A signer at 540x720, {pair.label}, {options.provider}"
    report(
        "real_size_fp32" if options.without_bf16 else "real_size",
        title,
        "frames/s",
        samples,
        baselines=[names.EASY_DWPOSE, fastest_peer],
    )
    print("\nFrames read:", ", ".join(f"{name} {trial.frames}" for name, trial in trials.items()))


if __name__ == "__main__":
    main()

"""How long the commands that people type most take, beside a Python that does nothing."""

import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.support.clips import copies, signing_clip
from benchmarks.support.contenders import extract
from benchmarks.support.harness import RAYJOBS, in_turns, new_parser, report, run, seconds
from benchmarks.support.networks import add_input_options, free_pair


def main() -> None:
    parser = new_parser(__doc__, rounds=7)
    add_input_options(parser)
    parser.add_argument("--videos", type=int, default=50, help="in the dataset that `status` reads")
    options = parser.parse_args()

    clip = signing_clip(540, 720, 0.1, options.clip)
    with copies(clip, options.videos) as videos, tempfile.TemporaryDirectory() as dataset:
        extract(videos, Path(dataset), free_pair(options.standin, clip), options.provider)
        commands = {
            "python -c pass": (sys.executable, "-c", "pass"),
            "rayjobs --help": (*RAYJOBS, "--help"),
            "rayjobs extract --help": (*RAYJOBS, "extract", "--help"),
            "rayjobs status": (*RAYJOBS, "status", dataset),
        }
        contenders = {name: partial(seconds, partial(run, *words)) for name, words in commands.items()}
        samples = in_turns(contenders, options.rounds)
    report("command_start", f"Commands, with {options.videos} videos in the dataset", "s", samples)


if __name__ == "__main__":
    main()

"""Run the benchmarks one after another, each in a process of its own.

`python -m benchmarks NAME [OPTION...]` runs one, and with --help gives its method and its options.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.support.harness import ROOT, say

NOT_BENCHMARKS = {"gpu_steps", "holistic_peer", "peers", "product", "simulated_step"}
ONLY_BY_NAME = {"chart"}
PASSED_ON = ("rounds", "provider", "standin", "clip")


def commands() -> dict[str, list[str]]:
    """By the benchmark's name, which is its file's."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("*/*.py")):
        if path.stem not in NOT_BENCHMARKS and '__name__ == "__main__"' in path.read_text():
            found[path.stem] = [sys.executable, "-m", f"benchmarks.{path.parent.name}.{path.stem}"]
    return found


def succeeds(command: list[str], options: argparse.Namespace) -> bool:
    accepted = subprocess.run([*command, "--help"], cwd=ROOT, capture_output=True, text=True).stdout.split()
    for option in PASSED_ON:
        value = getattr(options, option)
        if value is not None and f"--{option}" in accepted:
            command = [*command, f"--{option}", str(value)]
    say(f"\npython {' '.join(command[1:])}")
    return subprocess.run(command, cwd=ROOT).returncode == 0


def main() -> None:
    known = commands()
    words = sys.argv[1:]
    if words and words[0] in known and known.keys().isdisjoint(words[1:2]):
        sys.exit(subprocess.run([*known[words[0]], *words[1:]], cwd=ROOT).returncode)

    usual = [name for name in known if name not in ONLY_BY_NAME]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(usual)}")
    parser.add_argument("--rounds", type=int, help="turns that each contender takes")
    parser.add_argument("--provider", choices=["cpu", "cuda", "tensorrt"], help="where the networks run")
    parser.add_argument("--standin", type=Path, help="a folder with a small pair that has DWPose's tensors")
    parser.add_argument("--clip", type=Path, help="a video of one signer")
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(known)):
        parser.error(f"no benchmark is called {unknown[0]}; choose from {', '.join(known)}")

    failed = [name for name in options.names or usual if not succeeds(known[name], options)]
    if failed:
        sys.exit(f"Did not finish: {', '.join(failed)}")


if __name__ == "__main__":
    main()

"""Run the benchmarks one after another, each in a process of its own.

`python -m benchmarks.NAME --help` gives one benchmark's method and its own options.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import ROOT, say

NOT_BENCHMARKS = {"__main__", "chart", "gpu_steps", "holistic_peer", "peers", "product"}
PASSED_ON = ("rounds", "provider", "standin", "clip")


def benchmark_names() -> list[str]:
    scripts = (path for path in Path(__file__).parent.glob("*.py") if path.stem not in NOT_BENCHMARKS)
    return sorted(path.stem for path in scripts if '__name__ == "__main__"' in path.read_text())


def succeeds(name: str, options: argparse.Namespace) -> bool:
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    accepted = subprocess.run([*command, "--help"], cwd=ROOT, capture_output=True, text=True).stdout.split()
    for option in PASSED_ON:
        if (value := getattr(options, option)) is not None and f"--{option}" in accepted:
            command += [f"--{option}", str(value)]
    say(f"\npython {' '.join(command[1:])}")
    return subprocess.run(command, cwd=ROOT).returncode == 0


def main() -> None:
    known = benchmark_names()
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(known)}")
    parser.add_argument("--rounds", type=int, help="turns that each contender takes")
    parser.add_argument("--provider", choices=["cpu", "cuda", "tensorrt"], help="where the networks run")
    parser.add_argument("--standin", type=Path, help="a folder with a small pair that has DWPose's tensors")
    parser.add_argument("--clip", type=Path, help="a video of one signer")
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(known)):
        parser.error(f"no benchmark is called {unknown[0]}; choose from {', '.join(known)}")

    failed = [name for name in options.names or known if not succeeds(name, options)]
    if failed:
        sys.exit(f"Did not finish: {', '.join(failed)}")


if __name__ == "__main__":
    main()
